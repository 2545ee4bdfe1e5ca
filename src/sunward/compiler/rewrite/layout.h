#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "sunward/core/graph/graph.h"

namespace sunward {

/// Where a tensor's elements lie in its buffer.
struct Layout {
  std::vector<size_t> order;  ///< Its dimensions, outermost first.

  /// Set if the tensor is a box inside a larger one, which is what its buffer holds.
  struct Whole {
    Shape shape;
    Indices corner;
  };
  std::optional<Whole> whole;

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

/// The same for a CPU. There a convolution that no other product follows keeps the order that it
/// reads, if that suits it, and a map that feeds Winograd's algorithm puts channels innermost.
std::vector<Layout> choose_layouts(const Graph& graph,
                                   const std::function<bool(const Node&)>& takes_winograd);

/// Whether it is a convolution whose last dimension is contiguous in its image, and long enough for
/// vectors, and whose weights stay in a cache.
bool suits_planar(const Graph& graph, const std::vector<Layout>& layouts, const Node& node);

/// The offset that a direct load reads.
Index address_of(const Graph& graph, const std::vector<Layout>& layouts, const Expr& read);

}  // namespace sunward
