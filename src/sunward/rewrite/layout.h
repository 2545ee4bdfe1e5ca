#pragma once

#include <vector>

#include "sunward/graph/graph.h"

namespace sunward {

/// Where a tensor's elements lie in its buffer.
struct Layout {
  std::vector<size_t> order;  ///< Its dimensions, outermost first.

  static Layout row_major(size_t rank);

  /// A shape or a position, in that order.
  Indices arrange(const Indices& by_dimension) const;
  Index offset(const Indices& position, const Shape& shape) const;
  /// By dimension.
  Dims strides(const Shape& shape) const;
};

/// A layout for every tensor. Inputs, outputs and constants are row-major. A contraction puts its
/// columns innermost, as channels after a convolution, and other nodes keep the order they read.
std::vector<Layout> choose_layouts(const Graph& graph);

/// The offset that a direct load reads.
Index address_of(const Graph& graph, const std::vector<Layout>& layouts, const Expr& read);

}  // namespace sunward
