#include "sunward/rewrite/winograd.h"

#include <algorithm>

#include "sunward/rewrite/access.h"

namespace sunward {
namespace {

/// Fetching a weight from memory takes about as long as using it this many times.
constexpr int64_t kUsesPerFetch = 10;
/// With fewer channels the transforms cost more than the multiplies that they save.
constexpr int64_t kFewestChannels = 16;

/// The time for one pair of channels, in multiplies.
int64_t cost(int64_t weights, const Size& uses) {
  // Of a range, the smallest size has the most to lose, and a large image the most to gain.
  return weights * std::max({uses.range().min, largest(uses) / 64, kUsesPerFetch});
}

int64_t cost(const WinogradShape& shape, int64_t side) {
  return cost((side + 2) * (side + 2), shape.tile_count(side));
}

}  // namespace

Size WinogradShape::tile_count(int64_t side) const {
  return batch * ceil_quotient(height, side) * ceil_quotient(width, side);
}

Size WinogradShape::multiply_adds(int64_t side) const {
  return (side + 2) * (side + 2) * tile_count(side) * inputs * outputs;
}

int64_t WinogradShape::best_side() const { return cost(*this, 4) < cost(*this, 2) ? 4 : 2; }

bool WinogradShape::is_profitable() const {
  return std::min(inputs, outputs) >= kFewestChannels &&
         4 * cost(*this, best_side()) < 3 * cost(9, batch * height * width);
}

std::optional<WinogradShape> find_winograd(const Graph& graph, const Node& node) {
  const auto product = find_contraction(graph, node);
  if (!product || node.body.type() != DType::f32 || node.axes.size() != 4) return std::nullopt;
  const auto& [image, weights, column_dim] = *product;
  const Axes& over = node.reduce()->axes;
  if (over.size() != 3 || over[1].extent != 3 || over[2].extent != 3 || !is_plain_load(image) ||
      !is_plain_load(weights) || !inside_tensor(graph, weights).always() ||
      uses(image, node.axes[1].name)) {
    return std::nullopt;
  }
  for (const size_t dim : {0, 2, 3}) {
    if (uses(weights, node.axes[dim].name)) return std::nullopt;
  }
  // The image, and where it counts, must depend on an output and a tap only through their sum.
  Indices indices = image->indices;
  std::ranges::copy(node.reduce()->domain.non_negatives(), std::back_inserter(indices));
  for (const Index& index : indices) {
    for (const size_t dim : {2, 3}) {
      const auto step = index.stride_of(node.axes[dim].name);
      if (!step || step != index.stride_of(over[dim - 1].name)) return std::nullopt;
    }
  }
  const Shape shape = extents_of(node.axes);
  if (depends_on_sizes(weights)) return std::nullopt;
  return WinogradShape{shape[0], shape[2], shape[3], over[0].extent.value(), shape[1].value()};
}

bool suits_winograd(const Graph& graph, const Node& node) {
  const auto shape = find_winograd(graph, node);
  return shape && shape->is_profitable();
}

}  // namespace sunward
