#include "sunward/core/graph/tables.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "sunward/core/graph/interpreter.h"
#include "sunward/core/graph/text/identifiers.h"
#include "sunward/error.h"

namespace sunward {
namespace {

std::string table_label(const Graph& graph, TensorId id) {
  if (const std::string& name = graph.tensor(id).name; !name.empty()) return quote(name);
  const auto node = std::ranges::find(graph.nodes, id, &Node::output);
  if (node == graph.nodes.end() || node->layers.empty()) return fmt::format("tensor {}", id);
  return "an index of the layer " + quote(graph.layers.at(node->layers[0]).name);
}

/// Those that can be computed without any other input.
std::set<TensorId> decided_by(const Graph& graph, const std::map<TensorId, StridedValues>& known) {
  std::set<TensorId> decided;
  for (TensorId id = 0; id < std::ssize(graph.tensors); ++id) {
    if (graph.tensor(id).data || known.contains(id)) decided.insert(id);
  }
  for (const Node& node : graph.nodes) {
    if (std::ranges::all_of(node.inputs(), [&](TensorId id) { return decided.contains(id); }))
      decided.insert(node.output);
  }
  return decided;
}

Dims computed_table(const Graph& graph, TensorId id,
                    const std::map<TensorId, StridedValues>& known) {
  Dims values(element_count(to_dims(graph.tensor(id).shape)));
  std::iota(values.begin(), values.end(), 0);
  std::ranges::transform(interpret_elements(graph, id, values, known), values.begin(),
                         &Scalar::integer);
  return values;
}

}  // namespace

IndexTable table_of(TensorId id) { return {syntax::numbered_identifier(id)}; }
TensorId tensor_of(const IndexTable& table) { return std::stoi(table.name.substr(1)); }

Index lookup(const Graph& graph, TensorId id, const Indices& indices) {
  const Tensor& tensor = graph.tensor(id);
  if (!tensor.values)
    throw InputError("{} is used as an index, and has no range; declare one",
                     table_label(graph, id));
  if (indices.size() != tensor.shape.size()) {
    throw InputError("{} has {} dimensions, but is read with {} indices", table_label(graph, id),
                     tensor.shape.size(), indices.size());
  }
  return Index::lookup(table_of(id), flatten(indices, tensor.shape), product(tensor.shape),
                       tensor.values->range);
}

Indices lookups_in(const Indices& indices) {
  Indices found;
  std::set<std::string> seen;
  for (const Index& index : indices) {
    if (!index.reads_tables()) continue;
    index.for_each_atom([&](const Atom& atom) {
      if (atom.kind == Atom::Kind::lookup && seen.insert(atom.text).second)
        found.push_back(Index::of({1, {std::make_shared<const Atom>(atom)}}));
    });
  }
  return found;
}

std::string range_message(const Graph& graph, TensorId id) {
  const Range range = graph.tensor(id).values.value().range;
  return fmt::format("{} has a value outside its range {}..{}", table_label(graph, id), range.min,
                     range.max);
}

Substitution::value_type known_table(const Graph& graph, TensorId id, Dims values) {
  const Range range = graph.tensor(id).values.value().range;
  for (const int64_t value : values) {
    if (value < range.min || value > range.max)
      throw InputError("{}: {}{}", range_message(graph, id), value,
                       std::ranges::count(graph.inputs, id) > 0
                           ? ""
                           : "; if the inputs were made up, declare an `example` for them, or give "
                             "them with --input");
  }
  IndexTable table = table_of(id);
  table.values = std::make_shared<const Dims>(std::move(values));
  return replacing_table(table.name, table);
}

bool has_unknown_tables(const Graph& graph) {
  const auto is_unknown = [](const Index& lookup) {
    return !lookup.terms()[0].factors[0]->table.values;
  };
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return std::ranges::any_of(node.lookups(), is_unknown);
  });
}

Graph with_known_tables(Graph graph, const std::map<std::string, Array>& inputs) {
  if (!has_unknown_tables(graph)) return graph;
  std::map<TensorId, StridedValues> known;
  const auto know = [&](TensorId id, const Array& array) {
    known[id] = {array, row_major_strides(array.dims())};
  };
  for (const TensorId id : graph.inputs) {
    if (inputs.contains(graph.tensor(id).name)) know(id, inputs.at(graph.tensor(id).name));
  }
  Substitution tables;
  for (TensorId id = 0; id < std::ssize(graph.tensors); ++id) {
    const Tensor& tensor = graph.tensor(id);
    if (!tensor.values) continue;
    if (!decided_by(graph, known).contains(id))
      know(id, example_values(tensor.type, to_dims(tensor.shape), *tensor.values, id));
    tables.insert(known_table(graph, id, computed_table(graph, id, known)));
  }
  for (Node& node : graph.nodes) {
    if (!node.tables().empty()) node = substitute(std::move(node), tables);
  }
  return graph;
}

std::optional<LiveSpan> span_of(const Axis& axis, const Predicate& predicate) {
  LiveSpan span{0, axis.extent};
  for (const Index& margin : predicate.non_negatives()) {
    const std::optional<int64_t> stride = margin.stride_of(axis.name);
    if (!stride || std::abs(*stride) > 1) return std::nullopt;
    const Index at_zero = margin.substitute({{axis.name, 0}});
    if (*stride == 1) span.begin = max(span.begin, -at_zero);
    // A condition that is free of the axis allows all of it or none.
    if (*stride != 1)
      span.end = min(span.end, (at_zero + 1) * (*stride == 0 ? largest(axis.extent) : 1));
  }
  return span;
}

}  // namespace sunward
