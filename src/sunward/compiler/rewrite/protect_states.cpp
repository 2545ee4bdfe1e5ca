#include <algorithm>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/plan.h"
#include "sunward/core/graph/flow.h"

namespace sunward {
namespace {

bool group_reads(const Group& group, TensorId id) {
  return std::ranges::any_of(group.stages, [&](const Stage& stage) {
    return std::ranges::count(stage.node.inputs(), id) > 0;
  });
}

bool reads_its_base(const Node& scatter) {
  const TensorId base = std::get<Scatter>(scatter.kind).base;
  return std::ranges::any_of(scatter.expressions(), [&](const Expr& expr) {
    return std::ranges::count(loads_in(expr), base, [](const Expr& read) { return read->source; }) >
           0;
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
  const bool suits = scatter != nullptr && scatter->base == state.input &&
                     node.output == state.output && !reads_its_base(node);
  return suits ? &*last : nullptr;
}

/// Whether a control copies the scatter's result back to its base before anything reads that.
bool is_copied_back(const Plan& plan, size_t place, TensorId base) {
  const Graph& graph = plan.graph;
  const size_t stage = stage_of(graph, plan.groups[place]);
  for (size_t later = place + 1; later < plan.groups.size(); ++later) {
    if (stage_of(graph, plan.groups[later]) == stage && group_reads(plan.groups[later], base))
      return false;
  }
  const std::vector<Control>& flow = graph.flow;
  for (size_t at = stage; at < flow.size() && flow[at].kind == Control::Kind::copy; ++at) {
    if (flow[at].variable == base) return flow[at].source == plan.groups[place].outputs[0];
    const auto is_next = [&](const Group& group) { return stage_of(graph, group) == at + 1; };
    if (std::ranges::any_of(plan.groups, is_next)) return false;
  }
  return false;
}

void copy_at_the_end(Plan& plan, State& state) {
  Graph& graph = plan.graph;
  Tensor tensor = graph.tensor(state.output);
  tensor.stage = graph.flow.size();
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

void scatter_in_place(Plan& plan) {
  const Graph& graph = plan.graph;
  const Nesting nesting(graph.flow);
  const std::vector<int> producers = producers_of(graph);
  std::vector<size_t> last_reader(graph.tensors.size());
  for (size_t place = 0; place < plan.groups.size(); ++place) {
    for (const Stage& stage : plan.groups[place].stages) {
      for (const TensorId id : stage.node.inputs()) last_reader[id] = place;
    }
  }
  for (size_t place = 0; place < plan.groups.size(); ++place) {
    Group& group = plan.groups[place];
    const Node& node = group.stages[0].node;
    const auto* scatter = std::get_if<Scatter>(&node.kind);
    if (scatter == nullptr || graph.is_output(node.output) || reads_its_base(node)) continue;
    const TensorId base = scatter->base;
    if (is_variable(graph, base)) {
      group.in_place = is_copied_back(plan, place, base);
      continue;
    }
    group.in_place =
        producers[base] >= 0 && last_reader[base] == place && !is_result(graph, base) &&
        plan.layouts[base].order == plan.layouts[node.output].order &&
        nesting.loops_around(stage_of(graph, base)) == nesting.loops_around(stage_of(graph, group));
  }
}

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
