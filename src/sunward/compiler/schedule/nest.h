#pragma once

#include <array>

#include "sunward/compiler/schedule/kernel_builder.h"

namespace sunward {

/// The loops of one node and its epilogue, over a kernel's buffers:
///
///     target = result(the reducer over `term`)      or, without reduce axes,      target =
///     result(term)
///
/// Axes are split and merged until addresses are as simple as they get, and are sorted as memory
/// is: the last of each list is the most contiguous. None has an extent of one.
struct Nest {
  Axes axes;
  Axes reduce_axes;
  Reducer reducer = Reducer::sum;
  Predicate domain;
  Expr term;  ///< 16-bit floats are reduced in f32.
  Expr target;
  Expr epilogue;  ///< Read it through `result`.

  /// What stands for the reduced value in an epilogue.
  static Expr reduced(DType type);
  Expr result(const Expr& reduced) const;
  Expr identity() const { return constant(term.type(), identity_of(reducer, term.type())); }
  Nest substitute(const Substitution& values) const;
  /// If the data limits its one reduce axis: a nest that visits only those terms.
  Nest within_span() const;
  /// Replaces `joined`, some of the parallel axes, by one axis that counts through them.
  Axis flatten_axes(const Axes& joined, const std::string& name);
  /// For a contraction: flattens the parallel axes into a batch, rows and columns.
  std::array<Axis, 3> as_product();
  /// Packs constants that vectors along the last parallel axis would have to gather.
  void pack_scattered(KernelBuilder& builder);
};

/// For a group of the map, contraction or window family. A contraction's term is
/// `broadcast * panel`, in that order.
Nest make_nest(KernelBuilder& builder, const Problem& problem);

/// The same with the axes left as the node has them.
Nest make_plain_nest(KernelBuilder& builder, const Problem& problem);

/// For one stage of a row group, within the row `row`.
Nest make_nest(KernelBuilder& builder, const Problem& problem, const Stage& stage,
               const Index& row);

/// A rough count of the vector operations in one evaluation.
int64_t operation_count(const Expr& expr);

}  // namespace sunward
