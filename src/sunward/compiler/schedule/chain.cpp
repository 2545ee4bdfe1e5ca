// The chain family: each task takes one slab through the kernels of its groups, with what passes
// between them in local memory. The knobs are those of the interior slabs' groups, as `p2_rows`.

#include "sunward/compiler/rewrite/chain.h"

#include <fmt/format.h>

#include <algorithm>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/schedule/families.h"
#include "sunward/compiler/schedule/kernel_builder.h"

namespace sunward::chain_family {
namespace {

using tile::Block;

std::vector<Problem> parts_of(const Problem& problem, const Chain::Run& run) {
  Hardware alone = problem.hardware;
  alone.threads = 1;
  std::vector<Problem> parts;
  for (const Group& group : run.plan.groups) parts.push_back({run.plan, group, alone});
  return parts;
}

std::vector<Problem> interior_parts(const Problem& problem) {
  return parts_of(problem, problem.group.chain->runs[0]);
}

std::string prefix_of(size_t part) { return fmt::format("p{}_", part); }

Schedule with_part(Schedule whole, size_t part, const Schedule& own) {
  for (const auto& [knob, value] : own.knobs) whole.knobs[prefix_of(part) + knob] = value;
  return whole;
}

Schedule part_of(const Schedule& whole, size_t part) {
  const std::string prefix = prefix_of(part);
  Schedule own;
  for (const auto& [knob, value] : whole.knobs) {
    if (knob.starts_with(prefix)) own.knobs[knob.substr(prefix.size())] = value;
  }
  return own;
}

Schedule initial(const Problem& problem) {
  const std::vector<Problem> parts = interior_parts(problem);
  Schedule schedule;
  for (size_t part = 0; part < parts.size(); ++part)
    schedule = with_part(schedule, part, default_schedule(parts[part]));
  return schedule;
}

std::vector<Schedule> vary(const Problem& problem, const Schedule& current) {
  const std::vector<Problem> parts = interior_parts(problem);
  std::multimap<size_t, Schedule> by_promise;
  for (size_t part = 0; part < parts.size(); ++part) {
    size_t rank = 0;
    for (const Schedule& own : neighbours(parts[part], part_of(current, part)))
      by_promise.emplace(rank++, with_part(current, part, own));
  }
  std::vector<Schedule> found;
  for (const auto& [rank, schedule] : by_promise) found.push_back(schedule);
  return found;
}

/// Room for each tensor that passes between groups, in any slab.
std::map<TensorId, tile::BufferId> allocate_passed(KernelBuilder& builder, const Group& whole,
                                                   Block& body) {
  std::map<TensorId, int64_t> sizes;
  for (const Chain::Run& run : whole.chain->runs) {
    for (const Group& group : run.plan.groups) {
      for (const TensorId id : group.outputs)
        sizes[id] = std::max(sizes[id], element_count(run.plan.graph.tensor(id)));
    }
  }
  std::map<TensorId, tile::BufferId> buffers;
  for (const auto& [id, size] : sizes) {
    if (std::ranges::count(whole.outputs, id) > 0) continue;
    const DType type = whole.chain->runs[0].plan.graph.tensor(id).type;
    buffers[id] = builder.allocate(body, "passed", type, {size}, tile::Scope::local);
  }
  return buffers;
}

ScheduledKernel build(const Problem& problem, const Schedule& schedule) {
  const Chain& chain = *problem.group.chain;
  const Index slab = chain.slab.index();
  KernelBuilder builder(problem);
  Block body;
  const auto passed = allocate_passed(builder, problem.group, body);
  for (const Chain::Run& run : chain.runs) {
    const std::vector<Problem> parts = parts_of(problem, run);
    Block code;
    for (size_t part = 0; part < parts.size(); ++part) {
      const Schedule own =
          &run == chain.runs.data() ? part_of(schedule, part) : default_schedule(parts[part]);
      append(code, builder.embed(build_kernel(parts[part], own), passed));
    }
    append(body, only_if(Predicate::at_least(slab, run.slabs.min) &
                             Predicate::at_least(run.slabs.max, slab),
                         substitute(code, {{chain.slab.name, slab}})));
  }
  return builder.finish({chain.slab}, body);
}

}  // namespace

FamilySchedules schedules() { return {initial, vary, build}; }

}  // namespace sunward::chain_family
