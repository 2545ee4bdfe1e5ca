#include "sunward/compiler/compile/arena.h"

#include <algorithm>
#include <numeric>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/core/base/integers.h"

namespace sunward {
namespace {

/// Finds when each buffer is in use. Time counts steps and controls alike, in the order of the
/// text.
class LifetimeFinder {
 public:
  LifetimeFinder(const Plan& plan, const Build& build) : graph_(plan.graph) {
    for (size_t step = 0; step < build.size(); ++step) {
      pass_controls_before(stage_of(graph_, plan.groups[step]));
      pass_step(plan.groups[step], build[step]);
    }
    pass_controls_before(graph_.flow.size());
    cover_loops();
  }

  std::map<TensorId, TensorId> owners;  ///< Of each temporary's memory: itself, or an earlier one.
  std::map<TensorId, Lifetime> lifetimes;  ///< By owner.

 private:
  int64_t bytes_of(TensorId id) const {
    return element_count(graph_.tensor(id)) * size_of(graph_.tensor(id).type);
  }

  void use(TensorId id, int64_t least_bytes = 0) {
    if (graph_.is_output(id) || std::ranges::count(graph_.inputs, id) > 0) return;
    const TensorId owner = owners.try_emplace(id, id).first->second;
    Lifetime& lifetime = lifetimes.try_emplace(owner, Lifetime{0, now_}).first->second;
    lifetime.bytes = std::max({lifetime.bytes, bytes_of(id), least_bytes});
    lifetime.last = now_;
  }

  void take_over(TensorId id, TensorId from) {
    use(from);
    owners[id] = owners.at(from);
  }

  void pass_step(const Group& group, const BuiltKernel& kernel) {
    if (group.in_place && !graph_.is_output(group.outputs[0]))
      take_over(group.outputs[0], std::get<Scatter>(group.stages[0].node.kind).base);
    for (const Argument& argument : kernel.arguments) {
      if (!is_weight(graph_, argument)) use(argument.tensor);
    }
    ++now_;
  }

  void pass_controls_before(size_t stage) {
    for (; control_times_.size() < stage; control_times_.push_back(now_++)) {
      const Control& control = graph_.flow[control_times_.size()];
      if (control.kind == Control::Kind::rename) take_over(*control.variable, *control.source);
      if (control.source) use(*control.source);
      if (control.variable) use(*control.variable, bytes_of(*control.source));
      // Verification reads a variable where nodes may start to, even if none does.
      for (const TensorId id : variables_of(graph_, control_times_.size() + 1)) use(id);
    }
  }

  /// What enters a loop is needed until its end, and what leaves one was written in any turn.
  void cover_loops() {
    const Nesting nesting(graph_.flow);
    for (size_t at = 0; at < graph_.flow.size(); ++at) {
      if (graph_.flow[at].kind != Control::Kind::loop) continue;
      const size_t begin = control_times_[at];
      const size_t end = control_times_[nesting.partner(at)];
      for (auto& [owner, lifetime] : lifetimes) {
        const bool is_apart = lifetime.last < begin || lifetime.first > end;
        if (is_apart || (lifetime.first > begin && lifetime.last < end)) continue;
        lifetime.first = std::min(lifetime.first, begin);
        lifetime.last = std::max(lifetime.last, end);
      }
    }
  }

  const Graph& graph_;
  size_t now_ = 0;
  std::vector<size_t> control_times_;
};

}  // namespace

Arena plan_arena(const std::vector<Lifetime>& buffers) {
  std::vector<size_t> largest_first(buffers.size());
  std::iota(largest_first.begin(), largest_first.end(), 0);
  std::ranges::stable_sort(largest_first, std::greater{},
                           [&](size_t i) { return buffers[i].bytes; });

  Arena arena{std::vector<int64_t>(buffers.size())};
  // Of those placed so far, by step. Looking at every step's live ones would be cubic for a loop.
  std::vector<std::vector<size_t>> live;
  std::vector<std::vector<size_t>> starting;
  for (const size_t current : largest_first) {
    const Lifetime& buffer = buffers[current];
    live.resize(std::max(live.size(), buffer.last + 1));
    starting.resize(live.size());
    std::vector<std::pair<int64_t, int64_t>> taken;
    for (size_t step = buffer.first; step <= buffer.last; ++step) {
      for (const size_t other : (step == buffer.first ? live : starting)[step])
        taken.emplace_back(arena.offsets[other], round_up(buffers[other].bytes, 64));
      live[step].push_back(current);
    }
    starting[buffer.first].push_back(current);
    std::ranges::sort(taken);
    int64_t offset = 0;
    for (const auto& [start, bytes] : taken) {
      if (offset + buffer.bytes <= start) break;
      offset = std::max(offset, start + bytes);
    }
    arena.offsets[current] = offset;
    arena.bytes = std::max(arena.bytes, offset + round_up(buffer.bytes, 64));
  }
  return arena;
}

bool is_weight(const Graph& graph, const Argument& argument) {
  return argument.packing || graph.tensor(argument.tensor).data;
}

std::map<TensorId, Slot> place_temporaries(const Plan& plan, const Build& build,
                                           int64_t& arena_bytes) {
  const LifetimeFinder found(plan, build);
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(found.lifetimes.size());
  for (const auto& [owner, lifetime] : found.lifetimes) lifetimes.push_back(lifetime);
  const Arena arena = plan_arena(lifetimes);
  arena_bytes = arena.bytes;
  std::map<TensorId, Slot> slots;
  for (const auto& [owner, lifetime] : found.lifetimes)
    slots.emplace(owner, Slot{Slot::Space::arena, arena.offsets[slots.size()]});
  for (const auto& [id, owner] : found.owners) slots[id] = slots.at(owner);
  return slots;
}

}  // namespace sunward
