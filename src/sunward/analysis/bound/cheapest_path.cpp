#include "sunward/analysis/bound/cheapest_path.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "sunward/core/graph/flow.h"
#include "sunward/core/graph/passes.h"
#include "sunward/error.h"

namespace sunward {
namespace {

/// Of the node that gives a control its source, or else of the first one after it.
std::string layer_near(const Graph& graph, size_t at) {
  const auto node = std::ranges::find_if(graph.nodes, [&](const Node& own) {
    return own.output == graph.flow[at].source || stage_of(graph, own.output) > at;
  });
  if (node == graph.nodes.end() || node->layers.empty()) return "the model";
  return quote(graph.layers[node->layers[0]].name);
}

Graph with_least_counts(Graph graph, const std::map<std::string, Range>& dims,
                        std::vector<std::string>& assumptions) {
  std::map<std::string, int64_t> values;
  for (size_t at = 0; at < graph.flow.size(); ++at) {
    const Control& control = graph.flow[at];
    if (control.count.is_constant()) continue;
    const SizeSymbol& count = graph.symbols[place_of_symbol(graph.symbols, control.count)];
    const auto given = dims.find(count.name);
    values[count.name] = given == dims.end()
                             ? count.range.min
                             : std::clamp(given->second.max, count.range.min, count.range.max);
    if (given != dims.end() || control.kind == Control::Kind::loop) continue;
    assumptions.push_back(fmt::format(
        "the data decides the size {0} at {1}, from {2} to {3}, and it is taken as {2}; give it "
        "with "
        "--dim {0}=N",
        printable(count.name), layer_near(graph, at), count.range.min, count.range.max));
  }
  return specialize(std::move(graph), values);
}

std::vector<double> points_by_stage(const Graph& graph) {
  std::vector<double> points(graph.flow.size() + 1);
  for (const Node& node : graph.nodes) {
    points[stage_of(graph, node.output)] +=
        static_cast<double>(product(extents_of(node.all_axes())).value());
  }
  return points;
}

}  // namespace

Graph on_cheapest_path(Graph graph, const std::map<std::string, Range>& dims,
                       std::vector<std::string>& assumptions) {
  if (graph.flow.empty()) return graph;
  graph = with_least_counts(std::move(graph), dims, assumptions);
  const Nesting nesting(graph.flow);
  std::vector<double> points = points_by_stage(graph);
  std::vector<int64_t> visits(points.size(), 1);
  const auto inside = [&](auto& by_stage, size_t opener) {
    return std::span(by_stage).subspan(opener + 1, nesting.partner(opener) - opener);
  };
  const auto work_of = [&](size_t opener) {
    return std::reduce(inside(points, opener).begin(), inside(points, opener).end());
  };
  const auto leave_out = [&](size_t opener) {
    std::ranges::fill(inside(points, opener), 0);
    std::ranges::fill(inside(visits, opener), 0);
  };
  // Inner regions come later, and must be decided first.
  for (size_t at = graph.flow.size(); at-- > 0;) {
    const Control& control = graph.flow[at];
    if (control.kind == Control::Kind::branch) {
      leave_out(work_of(at) > work_of(nesting.partner(at)) ? at : nesting.partner(at));
      assumptions.push_back(fmt::format("only the cheaper side of the branch at {} is counted",
                                        layer_near(graph, at)));
    } else if (control.kind == Control::Kind::loop) {
      const bool may_not_run = control.source || control.turns.value().value() <= 0;
      if (may_not_run) leave_out(at);
      assumptions.push_back(fmt::format("{} of the loop at {} is counted",
                                        may_not_run ? "no turn" : "one turn",
                                        layer_near(graph, at)));
    }
  }
  return remove_dead_nodes(without_flow(std::move(graph), visits));
}

}  // namespace sunward
