#include "sunward/analysis/bound/mapping/mapping.h"

#include "sunward/analysis/bound/resources.h"

namespace sunward::mapping {

Architecture architecture_of(const Machine& machine, DType type) {
  Architecture architecture{.main_memory = machine.memories.back().name,
                            .bytes_per_second = machine.memories.back().bytes_per_second,
                            .flops_per_second = bound::peak_flops(machine, type)};
  for (size_t level = machine.memories.size() - 1; level-- > 0;) {
    const Memory& memory = machine.memories[level];
    architecture.buffers.push_back(
        {memory.name, memory.bytes, memory.count, memory.bytes_per_second});
  }
  return architecture;
}

AxisSet shared_loops(const Workload& workload, const Level& outermost) {
  const AxisSet shareable = workload.shareable_axes();
  AxisSet shared;
  for (const int axis : outermost.order) {
    if (!shareable[axis] && outermost.tiles[axis] < workload.sizes[axis]) break;
    shared[axis] = shareable[axis];
  }
  return shared;
}

bool spreads_only_shared_loops(const Workload& workload, const Level& outermost) {
  if (workload.statements.size() == 1 || outermost.spatial == Level::ones()) return true;
  const AxisSet shared = shared_loops(workload, outermost);
  for (int axis = 0; axis < workload.axis_count(); ++axis) {
    if (outermost.spatial[axis] > 1 && !shared[axis]) return false;
  }
  return true;
}

}  // namespace sunward::mapping
