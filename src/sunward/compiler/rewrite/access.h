#pragma once

#include <optional>

#include "sunward/core/graph/graph.h"

// What a node's loads say about it. Counts are for the largest sizes.

namespace sunward {

int64_t point_count(const Axes& axes);
int64_t element_count(const Tensor& tensor);

/// Whether the tensor must be computed when the model runs, though no node may read it.
bool is_result(const Graph& graph, TensorId id);

/// Reads no tensor but constants, and is the same whatever the sizes are.
bool is_constant(const Graph& graph, const Expr& expr);
bool depends_on_sizes(const Expr& expr);
bool depends_on_sizes(const Indices& indices);
/// A load with no guard and no indirect index.
bool is_plain_load(const Expr& expr);
/// A short float as f32, which kernels compute it in, and the inverse. Others stay as they are.
Expr widened(const Expr& value);
Expr unwidened(const Expr& value);
/// Where a direct load lies inside its tensor.
Predicate inside_tensor(const Graph& graph, const Expr& read);
/// A reduction whose domain the data decides.
bool is_ragged(const Node& node);
/// A map that only renames elements or repeats one number.
bool is_view(const Node& node);

/// If the map `reader` reads each element of `tensor` for exactly one of its points, as it does
/// through reshapes and transposes: its axes in terms of `position`, an element of that tensor.
std::optional<Indices> invert_access(const Graph& graph, const Node& reader, TensorId tensor,
                                     const Indices& position);
bool reads_one_to_one(const Graph& graph, const Node& reader, TensorId tensor);

/// The load that moves the most elements of a tensor that is not a constant.
std::optional<Expr> main_load(const Graph& graph, const Node& node);

/// How far `index` moves on average with each step of `axis`.
double mean_stride(const Index& index, const Axis& axis);

/// An axis that some index divides: axis = factor * outer + inner.
struct AxisSplit {
  Axis whole;
  Axis outer;
  Axis inner;

  Substitution substitution() const;
  /// Puts the two parts in the place of the whole, if it is there.
  void apply(Axes& axes) const;
};

/// A split that would remove a division or remainder from one of `indices`.
std::optional<AxisSplit> find_split(const Axes& axes, const Indices& indices);

/// Those of `axes` that the expression or the domain uses.
Axes used_by(Axes axes, const Expr& expr, const Predicate& domain = {});
/// What `expr` is wherever `live` does not hold.
Expr where_not(const Predicate& live, const Expr& expr);

/// A sum of `broadcast * panel` that is worth a register tile. `broadcast` is the same along the
/// output dimension `column_dim`, or along its inner part in a grouped convolution.
struct Contraction {
  Expr broadcast;
  Expr panel;
  size_t column_dim = 0;
};

std::optional<Contraction> find_contraction(const Graph& graph, const Node& node);

/// A reduction in which some index mixes a parallel axis with a reduced one: pooling, convolution.
bool slides(const Node& node);

}  // namespace sunward
