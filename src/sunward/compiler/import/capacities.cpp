#include "sunward/compiler/import/capacities.h"

#include <algorithm>
#include <cmath>

#include "sunward/core/graph/flow.h"
#include "sunward/error.h"

namespace sunward {
namespace {

/// The workspace is laid out for the capacities, though a call touches only what it needs.
constexpr double kMostCountedElements = 1 << 26;
constexpr int64_t kLeastOpenCapacity = 64;

double largest_counted_tensor(const Graph& graph) {
  double most = 0;
  for (const Node& node : graph.nodes) {
    const Shape& shape = graph.tensor(node.output).shape;
    double elements = uses_counts(graph.symbols, shape) ? 1 : 0;
    for (const Size& size : shape) elements *= static_cast<double>(largest(size));
    most = std::max(most, elements);
  }
  return most;
}

void check_names(const Graph& graph, const FlowOptions& flow) {
  for (const auto& [name, range] : flow.capacities) {
    if (std::ranges::count(graph.symbols, name, &SizeSymbol::name) > 0) continue;
    throw InputError("the model has no dimension {}; it has {} counts, from count0 on", quote(name),
                     graph.symbols.size() - given_sizes(graph));
  }
}

/// A product of several open capacities may overflow, so a failure gets one more try.
Graph first_import(FlowOptions& flow, const std::function<Graph(const FlowOptions&)>& import) {
  constexpr int64_t kModestCapacity = 1 << 10;
  try {
    return import(flow);
  } catch (const InputError& error) {
    if (std::string_view(error.what()).find("overflow") == std::string_view::npos) throw;
  }
  flow.open_capacity = kModestCapacity;
  return import(flow);
}

}  // namespace

bool names_a_count(std::string_view name) {
  constexpr std::string_view kStart = "count";
  return name.starts_with(kStart) && name.size() > kStart.size() &&
         name.find_first_not_of("0123456789", kStart.size()) == std::string_view::npos;
}

Graph with_fitting_capacities(const ImportOptions& options,
                              const std::function<Graph(const FlowOptions&)>& import) {
  FlowOptions flow;
  if (options.unrolls_loops || options.only_counted) flow.most_unrolled = kMostUnrolled;
  for (const auto& [name, range] : options.dims) {
    if (names_a_count(name)) flow.capacities[name] = range;
  }
  Graph graph = first_import(flow, import);
  check_names(graph, flow);
  double most = largest_counted_tensor(graph);
  while (most > kMostCountedElements && flow.open_capacity > kLeastOpenCapacity) {
    // The tensor may grow with the square of the capacity.
    const double excess = std::ceil(std::log2(most / kMostCountedElements) / 2);
    flow.open_capacity =
        std::max(flow.open_capacity >> std::min(static_cast<int>(excess), 5), kLeastOpenCapacity);
    Graph smaller = import(flow);
    const double now = largest_counted_tensor(smaller);
    if (now >= most) break;  // Its size has nothing to do with the open capacity.
    graph = std::move(smaller);
    most = now;
  }
  return graph;
}

}  // namespace sunward
