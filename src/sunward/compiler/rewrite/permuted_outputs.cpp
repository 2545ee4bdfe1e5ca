#include "sunward/compiler/rewrite/permuted_outputs.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/core/graph/flow.h"

namespace sunward {
namespace {

/// Where a map that only permutes its source has an element of that.
std::optional<Indices> permuted_place(const Node& map, const Indices& element) {
  Indices place;
  const Indices& read = map.body->indices;
  for (const Axis& axis : map.axes) {
    const auto dim = std::ranges::find(read, axis.index());
    if (dim == read.end() && axis.extent != 1) return std::nullopt;
    place.push_back(axis.extent == 1 ? 0 : element[dim - read.begin()]);
  }
  return place;
}

bool only_permutes(const Graph& graph, const Node& node) {
  if (!node.is_map() || !is_plain_load(node.body)) return false;
  const Shape& shape = graph.tensor(node.body->source).shape;
  return shape.size() == node.axes.size() && product(shape) == product(extents_of(node.axes)) &&
         permuted_place(node, node.body->indices);
}

/// By tensor: the node of an output that is a permutation of it.
std::map<TensorId, Node> find_permuted_outputs(const Graph& graph) {
  const std::vector<int> producers = producers_of(graph);
  const auto consumers = consumers_of(graph);
  std::map<TensorId, Node> found;
  for (const TensorId id : graph.outputs) {
    const Node& map = graph.nodes[producers[id]];
    if (!only_permutes(graph, map) || std::ranges::count(graph.states, id, &State::output) > 0)
      continue;
    const TensorId source = map.body->source;
    if (producers[source] >= 0 && consumers[source].size() > 1 && !is_result(graph, source) &&
        stage_of(graph, source) == stage_of(graph, id))
      found.emplace(source, map);
  }
  return found;
}

}  // namespace

Graph read_permuted_outputs(Graph graph) {
  const std::map<TensorId, Node> outputs = find_permuted_outputs(graph);
  const auto redirect = [&](const Expr& read) {
    const auto found = outputs.find(read->source);
    if (found == outputs.end() || !read->operands.empty()) return read;
    const Node& map = found->second;
    return graph.at(map.output, permuted_place(map, read->indices).value(), read->guard);
  };
  for (const Node& node : std::exchange(graph.nodes, {})) {
    const auto is_it = [&](const auto& entry) { return entry.second.output == node.output; };
    if (std::ranges::any_of(outputs, is_it)) continue;
    graph.nodes.push_back(
        map_expressions(node, [&](const Expr& expr) { return replace_loads(expr, redirect); }));
    if (outputs.contains(node.output)) graph.nodes.push_back(outputs.at(node.output));
  }
  return graph;
}

std::optional<StridedTensor> tensor_behind_output(const Graph& graph, TensorId output) {
  if (!graph.is_output(output)) return std::nullopt;
  const std::vector<int> producers = producers_of(graph);
  Node map = graph.nodes[producers[output]];
  while (is_view(map) && map.body->is_load() && producers[map.body->source] >= 0) {
    const Node& source = graph.nodes[producers[map.body->source]];
    if (is_view(source)) {
      map.body = substitute(source.body, assign(source.axes, map.body->indices));
      continue;
    }
    if (!only_permutes(graph, map)) break;
    const Axes axes = make_axes("i", graph.tensor(source.output).shape);
    const Index offset =
        flatten(permuted_place(map, indices_of(axes)).value(), extents_of(map.axes));
    StridedTensor behind{source.output, {}};
    for (const Axis& axis : axes) behind.strides.push_back(offset.stride_of(axis.name).value());
    return behind;
  }
  return std::nullopt;
}

}  // namespace sunward
