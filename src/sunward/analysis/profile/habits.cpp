#include "sunward/analysis/profile/habits.h"

#include <algorithm>
#include <cmath>

namespace sunward::profile {
namespace {

constexpr int64_t kLine = 64;
/// A smaller tensor stays in a near cache, where the order matters little.
constexpr int64_t kLargeTensor = 1 << 20;
constexpr int kMostViews = 32;

Expr through_views(const bound::Roles& roles, Expr load) {
  for (int step = 0; step < kMostViews && roles.is_view(load->source) && load->operands.empty();
       ++step) {
    const std::vector<Expr> behind = roles.loads_behind(load);
    if (behind.size() != 1) break;
    load = behind[0];
  }
  return load;
}

/// With `inner` as the innermost loop.
double unused_bytes(const Graph& graph, const Expr& load, const Axes& axes, const Axis& inner) {
  const Shape& shape = graph.tensor(load->source).shape;
  const int64_t size = size_of(load.type());
  if (product(shape).value() * size < kLargeTensor) return 0;
  const int64_t stride = std::abs(flatten(load->indices, shape).stride_of(inner.name).value_or(1));
  double count = 1;
  for (const Axis& axis : axes)
    count *= uses(load, axis.name) ? static_cast<double>(axis.extent.value()) : 1;
  return count * static_cast<double>(std::clamp(stride * size, size, kLine) - size);
}

/// In the best order of its loops.
double unused_bytes(const bound::Roles& roles, const Node& node, Layouts known) {
  std::vector<Expr> loads;
  for (const Expr& load : loads_in(node.body)) {
    const Expr origin = through_views(roles, load);
    if (known == Layouts::all || std::ranges::count(roles.graph().inputs, origin->source) > 0)
      loads.push_back(origin);
  }
  const Axes axes = node.all_axes();
  std::optional<double> least;
  for (const Axis& inner : axes) {
    if (inner.extent == 1) continue;
    double bytes = 0;
    for (const Expr& load : loads) bytes += unused_bytes(roles.graph(), load, axes, inner);
    least = std::min(least.value_or(bytes), bytes);
  }
  return least.value_or(0);
}

bool gathers_elements(const Graph& graph, const Expr& load) {
  if (load->indirect_dims.empty()) return false;
  const Shape& shape = graph.tensor(load->source).shape;
  const Shape row(shape.begin() + static_cast<int64_t>(load->indirect_dims.back()) + 1,
                  shape.end());
  return product(row).value() * size_of(load.type()) <= kLine;
}

}  // namespace

void note_habits(const bound::Roles& roles, const std::vector<TensorId>& tensors, Layouts known,
                 Observation& kernel) {
  const Work& work = kernel.demand.value().work;
  if (work.contraction_flops > 0) return;
  bool looks_up = false;
  for (const TensorId id : tensors) {
    const Node* node = id < std::ssize(roles.graph().tensors) ? roles.producer(id) : nullptr;
    if (node == nullptr || roles.is_constant(id) || roles.is_view(id)) continue;
    kernel.habits.is_serial |= !node->is_map() && node->reduce() == nullptr;
    for (const Expr& load : loads_in(node->body)) {
      looks_up |= !load->indirect_dims.empty();
      kernel.habits.gathers |= gathers_elements(roles.graph(), load);
    }
    if (const double bytes = unused_bytes(roles, *node, known); bytes > 0)
      kernel.readings[Reading::unused_line_bytes] += bytes;
  }
  kernel.habits.only_copies |=
      work.other_flops == 0 && work.bytes_read > 0 && !looks_up && !kernel.habits.is_serial;
}

}  // namespace sunward::profile
