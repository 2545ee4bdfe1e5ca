#include "sunward/compiler/rewrite/permuted_outputs.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "sunward/compiler/rewrite/access.h"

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

/// By tensor: the node of an output that is a permutation of it.
std::map<TensorId, Node> find_permuted_outputs(const Graph& graph) {
  const std::vector<int> producers = producers_of(graph);
  const auto consumers = consumers_of(graph);
  std::map<TensorId, Node> found;
  for (const TensorId id : graph.outputs) {
    const Node& map = graph.nodes[producers[id]];
    if (!map.is_map() || !is_plain_load(map.body) ||
        std::ranges::count(graph.states, id, &State::output) > 0)
      continue;
    const TensorId source = map.body->source;
    const Shape& shape = graph.tensor(source).shape;
    if (producers[source] >= 0 && consumers[source].size() > 1 && !is_result(graph, source) &&
        shape.size() == map.axes.size() && product(shape) == product(extents_of(map.axes)) &&
        permuted_place(map, map.body->indices)) {
      found.emplace(source, map);
    }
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

}  // namespace sunward
