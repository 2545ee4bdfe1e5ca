#include <algorithm>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/plan.h"

namespace sunward {
namespace {

bool group_reads(const Group& group, TensorId id) {
  return std::ranges::any_of(group.stages, [&](const Stage& stage) {
    return std::ranges::count(stage.node.inputs(), id) > 0;
  });
}

/// The scatter that makes the state's output of its input, if it is the input's last reader.
Group* final_scatter(Plan& plan, const State& state) {
  const auto last = std::find_if(plan.groups.rbegin(), plan.groups.rend(), [&](const Group& group) {
    return group_reads(group, state.input);
  });
  if (last == plan.groups.rend()) return nullptr;
  const Node& node = last->stages[0].node;
  const auto* scatter = std::get_if<Scatter>(&node.kind);
  if (scatter == nullptr || scatter->base != state.input || node.output != state.output)
    return nullptr;
  for (const Expr& expr : node.expressions()) {
    if (std::ranges::count(loads_in(expr), state.input,
                           [](const Expr& read) { return read->source; }) > 0)
      return nullptr;
  }
  return &*last;
}

void copy_at_the_end(Plan& plan, State& state) {
  Graph& graph = plan.graph;
  const Tensor tensor = graph.tensor(state.output);
  const Axes axes = make_axes("i", tensor.shape);
  const auto producer = std::ranges::find(graph.nodes, state.output, &Node::output);
  const Node copy{graph.add_tensor(tensor), axes, graph.at(state.output, indices_of(axes)), Map{},
                  producer->layers};
  graph.nodes.push_back(copy);
  plan.layouts.push_back(Layout::row_major(axes.size()));
  plan.groups.push_back({Family::map, {{copy}}, {copy.output}});
  std::ranges::replace(graph.outputs, TensorId{state.output}, copy.output);
  state.output = copy.output;
}

}  // namespace

void protect_states(Plan& plan) {
  for (State& state : plan.graph.states) {
    if (Group* scatter = final_scatter(plan, state)) {
      scatter->in_place = true;
    } else if (element_count(plan.graph.tensor(state.output)) > 0) {
      copy_at_the_end(plan, state);
    }
  }
}

}  // namespace sunward
