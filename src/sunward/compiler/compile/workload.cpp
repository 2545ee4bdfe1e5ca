#include "sunward/compiler/compile/workload.h"

#include <algorithm>
#include <set>

#include "sunward/compiler/compile/example_inputs.h"
#include "sunward/core/graph/passes.h"
#include "sunward/core/graph/tables.h"

namespace sunward {
namespace {

Dims with_guessed_counts(const Graph& graph, Dims sizes) {
  constexpr int64_t kGuess = 64;
  for (size_t i = sizes.size(); i < graph.symbols.size(); ++i)
    sizes.push_back(std::clamp(kGuess, graph.symbols[i].range.min, graph.symbols[i].range.max));
  return sizes;
}

}  // namespace

Graph at_sizes(const Graph& graph, const Dims& sizes) {
  std::map<std::string, int64_t> named;
  for (size_t i = 0; i < sizes.size(); ++i) named[graph.symbols.at(i).name] = sizes[i];
  return specialize(graph, named);
}

Graph Workload::with_own_tables(Graph graph) const {
  std::map<std::string, Array> named;
  for (size_t i = 0; i < inputs.size(); ++i)
    named[reference.tensor(reference.inputs[i]).name] = inputs[i];
  return with_known_tables(without_flow(std::move(graph), visits), named);
}

Workload make_workload(const Graph& graph, const Dims& sizes,
                       const std::map<std::string, Array>& given) {
  const Dims all = with_guessed_counts(graph, sizes);
  Graph reference = at_sizes(graph, all);
  std::vector<Array> inputs =
      example_inputs(ports_of(reference, reference.inputs), example_limits(reference), given);
  return {all, std::move(reference), std::move(inputs), Dims(graph.flow.size() + 1, 1)};
}

Dims sizes_of_given(const std::vector<SizeRange>& ranges, const std::vector<std::string>& names,
                    const std::map<std::string, Array>& given) {
  std::map<size_t, Dims> shapes;
  for (size_t i = 0; i < names.size(); ++i) {
    if (given.contains(names[i])) shapes[i] = given.at(names[i]).dims();
  }
  return sizes_for(ranges, shapes);
}

Dims sizes_of_given(const Graph& graph, const std::map<std::string, Array>& given) {
  std::vector<std::string> names;
  for (const TensorId id : graph.inputs) names.push_back(graph.tensor(id).name);
  return sizes_of_given(ranges_of(graph), names, given);
}

Graph at_sizes_of(const Graph& graph, const std::vector<Array>& inputs) {
  std::map<size_t, Dims> shapes;
  for (const Array& input : inputs) shapes.emplace(shapes.size(), input.dims());
  return at_sizes(graph, with_guessed_counts(graph, sizes_for(ranges_of(graph), shapes)));
}

std::vector<Dims> other_sizes(const std::vector<SizeRange>& ranges, const Dims& checked) {
  std::vector<Dims> all(3);
  for (const SizeRange& size : ranges) {
    all[0].push_back(size.range.min);
    all[1].push_back(std::min((size.typical / 2) | 1, size.range.max));
    all[1].back() = std::max(all[1].back(), size.range.min);
    all[2].push_back(size.range.max);
  }
  // One size at its least while the others are not, as for one query and many keys.
  for (size_t i = 0; i < ranges.size() && ranges.size() > 1; ++i)
    all.emplace_back(checked)[i] = ranges[i].range.min;
  std::set<Dims> distinct(all.begin(), all.end());
  distinct.erase(checked);
  return {distinct.begin(), distinct.end()};
}

}  // namespace sunward
