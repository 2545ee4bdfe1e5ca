#include "sunward/bound/graph_work.h"

#include "sunward/base/error.h"

namespace sunward {
namespace {

std::string label_of(const Graph& graph, const Node& node) {
  if (node.layers.empty()) return fmt::format("the node of tensor {}", node.output);
  const Layer& layer = graph.layers.at(node.layers.front());
  return fmt::format("layer {} ({})", quote(layer.name), printable(layer.operation));
}

void require_fixed_sizes(const Graph& graph) {
  const auto check = [&](const Atom& atom) {
    for (const SizeSymbol& symbol : graph.symbols) {
      if (symbol.variable != atom.text) continue;
      throw InputError("the dimension {} has no value; fix it with --dim {}=VALUE",
                       quote(symbol.name), printable(symbol.name));
    }
  };
  for (const Tensor& tensor : graph.tensors) {
    for (const Size& size : tensor.shape) size.for_each_atom(check);
  }
}

}  // namespace

GraphWork::GraphWork(const Graph& graph)
    : tensors(graph.tensors.size()), layers(graph.layers), layer_tensors(layers.size() + 1) {
  require_fixed_sizes(graph);
  for (size_t id = 0; id < tensors.size(); ++id) {
    tensors[id].elements = element_count(to_dims(graph.tensors[id].shape));
    tensors[id].element_bits = bits_of(graph.tensors[id].type);
  }
  for (const TensorId id : graph.outputs) tensors[id].is_output = true;

  const bound::Roles roles(graph);
  bound::PointCounter points;
  bound::ReadFinder finder(roles, points);
  bound::ArithmeticCounter counter(roles, points);
  for (const Node& node : graph.nodes) {
    const TensorId id = node.output;
    if (!roles.is_needed(id)) continue;
    Entry& entry = tensors[id];
    entry.is_folded = roles.is_constant(id);
    entry.runs = entry.is_output || !(entry.is_folded || roles.is_view(id));
    try {
      entry.arithmetic = counter.count(node);
      if (entry.runs || !roles.is_view(id)) entry.reads = finder.reads_of(node);
    } catch (const InputError& error) {
      throw InputError("{} cannot be counted: {}", label_of(graph, node), error.what());
    }
    if (!entry.runs) continue;
    layer_tensors[node.layers.empty() ? layers.size() : node.layers.front()].push_back(id);
    for (size_t place = 0; place < entry.reads.size(); ++place) {
      tensors[entry.reads[place].tensor].uses.push_back({id, place});
    }
  }
}

}  // namespace sunward
