#include "sunward/core/graph/builder.h"

#include <algorithm>

#include "sunward/core/graph/tables.h"

namespace sunward {

void Builder::begin_layer(std::string name, std::string operation) {
  layers_ = {static_cast<LayerId>(graph_.layers.size())};
  graph_.layers.push_back({std::move(name), std::move(operation)});
}

Size Builder::symbol(const std::string& name, Range range) {
  auto found = std::ranges::find(graph_.symbols, name, &SizeSymbol::name);
  if (found == graph_.symbols.end()) {
    const std::string variable = "size" + std::to_string(graph_.symbols.size());
    found = graph_.symbols.insert(found, {name, variable, range});
  }
  return Index::symbol(found->variable, found->range);
}

TensorId Builder::input(std::string name, DType type, Shape shape) {
  return graph_.inputs.emplace_back(graph_.add_tensor({std::move(name), type, std::move(shape)}));
}

TensorId Builder::constant(Array data, std::string name) {
  return graph_.add_tensor({std::move(name), data.type(), to_shape(data.dims()), data});
}

bool Builder::is_fresh_result(TensorId id) const {
  return !graph_.tensor(id).data && std::ranges::count(graph_.inputs, id) == 0 &&
         !graph_.is_output(id);
}

void Builder::output(TensorId id, std::string name) {
  if (!is_fresh_result(id)) {
    id = map(shape(id), [&](const Indices& indices) { return at(id, indices); });
  }
  graph_.tensors[id].name = std::move(name);
  graph_.outputs.push_back(id);
}

void Builder::require(TensorId condition, std::string message) {
  const Axes axes = make_axes("r", shape(condition));
  add_requirement(graph_, axes, at(condition, indices_of(axes)), std::move(message), layers_);
}

TensorId Builder::declare_range(TensorId id, const ValueRange& values) {
  graph_.tensors.at(id).values = values;
  return id;
}

Index Builder::lookup(TensorId table, const Indices& indices) const {
  return sunward::lookup(graph_, table, indices);
}

TensorId Builder::map(const Shape& shape, const Element& element) {
  const Axes axes = make_axes("i", shape);
  const Expr body = element(indices_of(axes));
  return add({.axes = axes, .body = body, .kind = Map{}}, body.type(), shape);
}

TensorId Builder::reduce(Reducer reducer, const Shape& shape, const Shape& over,
                         const Terms& terms) {
  const Axes axes = make_axes("i", shape);
  const Axes reduced = make_axes("r", over);
  const Term term = terms(indices_of(axes), indices_of(reduced));
  return add({.axes = axes, .body = term.value, .kind = Reduce{reducer, reduced, term.domain}},
             finds_position(reducer) ? DType::i64 : term.value.type(), shape);
}

TensorId Builder::add(Node node, DType type, Shape shape) {
  node.output = graph_.add_tensor({"", type, std::move(shape)});
  node.layers = layers_;
  return graph_.nodes.emplace_back(std::move(node)).output;
}

}  // namespace sunward
