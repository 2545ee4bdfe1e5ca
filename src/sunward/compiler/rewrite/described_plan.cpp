#include <algorithm>

#include "sunward/compiler/gemm/description.h"
#include "sunward/compiler/rewrite/plan.h"

namespace sunward {

Plan make_described_plan(const gemm::Description& description) {
  Plan plan{description.graph};
  for (const Tensor& tensor : plan.graph.tensors)
    plan.layouts.push_back(Layout::row_major(tensor.shape.size()));
  for (size_t next = 0; next < plan.graph.nodes.size();) {
    Group& group = plan.groups.emplace_back();
    const auto call = std::ranges::find(description.calls, next, &gemm::Call::first_node);
    if (call != description.calls.end()) {
      group.family = Family::contraction;
      group.described = std::make_shared<gemm::Call>(*call);
    }
    const size_t end = next + (group.described ? call->node_count : 1);
    for (; next < end; ++next) group.stages.push_back({plan.graph.nodes[next]});
    group.outputs = {group.stages.back().node.output};
  }
  return plan;
}

}  // namespace sunward
