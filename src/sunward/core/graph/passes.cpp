#include "sunward/core/graph/passes.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "sunward/core/graph/text.h"
#include "sunward/error.h"

namespace sunward {
namespace {

SizeSymbol& find_symbol(Graph& graph, const std::string& name) {
  const auto found = std::ranges::find(graph.symbols, name, &SizeSymbol::name);
  if (found != graph.symbols.end()) return *found;
  std::vector<std::string> names;
  names.reserve(graph.symbols.size());
  for (const SizeSymbol& symbol : graph.symbols) names.push_back(quote(symbol.name));
  if (names.empty()) {
    throw InputError("the model has no dimension {}: all its sizes are fixed", quote(name));
  }
  throw InputError("the model has no dimension {}; it has {}", quote(name), fmt::join(names, ", "));
}

}  // namespace

Graph specialize(Graph graph, const std::map<std::string, int64_t>& sizes) {
  std::map<std::string, Range> ranges;
  for (const auto& [name, value] : sizes) ranges[name] = {value, value};
  return narrow(std::move(graph), ranges);
}

Graph narrow(Graph graph, const std::map<std::string, Range>& ranges) {
  if (ranges.empty()) return graph;
  Substitution values;
  for (const auto& [name, range] : ranges) {
    SizeSymbol& symbol = find_symbol(graph, name);
    for (const int64_t value : {range.min, range.max}) {
      if (value >= symbol.range.min && value <= symbol.range.max) continue;
      throw InputError("the dimension {} cannot be {}; choose a value from {} to {}", quote(name),
                       value, symbol.range.min, symbol.range.max);
    }
    symbol.range = range;
    values[symbol.variable] = Index::symbol(symbol.variable, range);
  }
  for (Tensor& tensor : graph.tensors) tensor.shape = substitute(tensor.shape, values);
  for (Node& node : graph.nodes) node = substitute(std::move(node), values);
  for (Control& control : graph.flow) {
    control.count = control.count.substitute(values);
    if (control.turns) control.turns = control.turns->substitute(values);
  }
  std::erase_if(graph.symbols, [](const SizeSymbol& s) { return s.range.min == s.range.max; });
  validate(graph);
  return graph;
}

Graph run_passes(Graph graph, const std::vector<Pass<Graph>>& passes) {
  const auto print = [](const Graph& own) { return print_graph(own, {.largest_constant = 64}); };
  return run_passes<Graph>(std::move(graph), {".graph", print, validate}, passes);
}

Graph remove_dead_nodes(Graph graph) {
  std::vector<bool> needed(graph.tensors.size());
  for (const TensorId id : graph.outputs) needed.at(id) = true;
  for (const Requirement& requirement : graph.requirements) needed.at(requirement.tensor) = true;
  for (const Control& control : graph.flow) {
    if (control.source) needed.at(*control.source) = true;
  }
  for (size_t place = graph.nodes.size(); place-- > 0;) {
    if (!needed[graph.nodes[place].output]) continue;
    for (const TensorId id : graph.nodes[place].inputs()) needed[id] = true;
  }
  std::erase_if(graph.nodes, [&](const Node& node) { return !needed[node.output]; });
  for (size_t id = 0; id < needed.size(); ++id) {
    if (!needed[id]) graph.tensors[id].data.reset();
  }
  return graph;
}

}  // namespace sunward
