#include "sunward/compiler/rewrite/winograd.h"

#include <algorithm>

#include "sunward/compiler/rewrite/access.h"

namespace sunward {
namespace {

/// Fetching a weight from memory takes about as long as using it this many times.
constexpr int64_t kUsesPerFetch = 10;
/// With fewer channels the transforms cost more than the multiplies that they save. A window of
/// under nine taps saves less, and needs more.
constexpr int64_t kFewestChannels = 16;
constexpr int64_t kMostTaps = 5;

/// The time for one pair of channels, in multiplies.
int64_t cost(int64_t weights, const Size& uses) {
  // Of a range, the smallest size has the most to lose, and a large image the most to gain.
  return weights * std::max({uses.range().min, largest(uses) / 64, kUsesPerFetch});
}

int64_t cost(const WinogradShape& shape, int64_t side) {
  return cost(shape.points(side), shape.patch_count(side));
}

/// The image, and where it counts, must depend on an output and a tap only through their sum.
bool slides_by_one(const Node& node, const Expr& image, size_t dim) {
  const Axis& tap = node.reduce()->axes[dim - 1];
  Indices indices = image->indices;
  std::ranges::copy(node.reduce()->domain.non_negatives(), std::back_inserter(indices));
  return std::ranges::all_of(indices, [&](const Index& index) {
    const auto step = index.stride_of(node.axes[dim].name);
    return step && std::abs(*step) <= 1 && step == index.stride_of(tap.name);
  });
}

}  // namespace

Shape WinogradShape::patch_grid(int64_t side) const {
  Shape grid = extents;
  grid[1] = 1;
  for (const WinogradLine& line : lines)
    grid[line.dim] = ceil_quotient(grid[line.dim], line.outputs(side));
  return grid;
}

Size WinogradShape::multiply_adds(int64_t side) const {
  return points(side) * patch_count(side) * inputs() * outputs();
}

int64_t WinogradShape::best_side() const { return cost(*this, 4) < cost(*this, 2) ? 4 : 2; }

bool WinogradShape::is_profitable() const {
  Shape pixels = extents;
  pixels[1] = 1;
  const int64_t taps = lines[0].taps * lines[1].taps;
  // One side's transforms hardly count when it has few channels and the other has many.
  const bool is_lopsided =
      taps * inputs() * outputs() >= 7 * kFewestChannels * (inputs() + outputs());
  return std::min(depth.back().extent.value(), outputs()) >= kFewestChannels &&
         (taps * std::min(inputs(), outputs()) >= 9 * kFewestChannels || is_lopsided) &&
         4 * cost(*this, best_side()) < 3 * cost(taps, product(pixels));
}

std::optional<WinogradShape> find_winograd(const Graph& graph, const Node& node) {
  const auto product = find_contraction(graph, node);
  if (!product || node.body.type() != DType::f32 || node.axes.size() < 4) return std::nullopt;
  const auto& [image, weights, column_dim] = *product;
  const Axes& over = node.reduce()->axes;
  if (over.size() + 1 != node.axes.size() || !is_plain_load(image) || !is_plain_load(weights) ||
      !inside_tensor(graph, weights).always() || uses(image, node.axes[1].name) ||
      depends_on_sizes(weights) || depends_on_sizes(extents_of(over))) {
    return std::nullopt;
  }
  for (size_t dim = 0; dim < node.axes.size(); ++dim) {
    if (dim != 1 && uses(weights, node.axes[dim].name)) return std::nullopt;
  }
  WinogradShape shape{extents_of(node.axes)};
  for (size_t i = 0; i < 2; ++i) {
    const size_t dim = node.axes.size() - 2 + i;
    const int64_t taps = over[dim - 1].extent.value();
    if (taps < 2 || taps > kMostTaps || !slides_by_one(node, image, dim)) return std::nullopt;
    shape.lines.at(i) = {dim, taps};
  }
  for (size_t dim = 2; dim < node.axes.size(); ++dim) {
    if (std::ranges::count(shape.lines, dim, &WinogradLine::dim) == 0)
      shape.depth.push_back(over[dim - 1]);
  }
  shape.depth.push_back(over[0]);
  return shape;
}

bool has_bare_corners(const Graph& graph, const Node& node) {
  const std::optional<WinogradShape> shape = find_winograd(graph, node);
  if (!shape) return false;
  const Expr image = find_contraction(graph, node)->broadcast;
  int64_t inside = 1;
  for (const WinogradLine& line : shape->lines) {
    int64_t padding = 0;
    for (size_t dim = 0; dim < image->indices.size(); ++dim) {
      const Index& index = image->indices[dim];
      if (!index.uses(node.axes[line.dim].name)) continue;
      const Index past_the_end = index.highest() + 1 - graph.tensor(image->source).shape[dim];
      padding = std::max({padding, largest(-index.lowest()), largest(past_the_end)});
    }
    inside *= std::max<int64_t>(line.taps - padding, 0);
  }
  return 4 * inside < shape->lines[0].taps * shape->lines[1].taps;
}

bool suits_winograd(const Graph& graph, const Node& node) {
  const auto shape = find_winograd(graph, node);
  if (!shape || !shape->is_profitable()) return false;
  return !is_constant(graph, find_contraction(graph, node)->panel) || channel_shares(graph, node);
}

}  // namespace sunward
