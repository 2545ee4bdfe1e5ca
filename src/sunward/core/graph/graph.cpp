#include "sunward/core/graph/graph.h"

#include <algorithm>

#include "sunward/core/graph/tables.h"

namespace sunward {

Axes Node::all_axes() const {
  Axes all = axes;
  if (const Reduce* over = reduce()) all.insert(all.end(), over->axes.begin(), over->axes.end());
  return all;
}

std::vector<Expr> Node::expressions() const {
  std::vector<Expr> all{body};
  if (const auto* scatter = std::get_if<Scatter>(&kind)) {
    all.insert(all.end(), scatter->position.begin(), scatter->position.end());
  }
  return all;
}

std::vector<TensorId> Node::inputs() const {
  std::vector<TensorId> ids;
  if (const auto* scatter = std::get_if<Scatter>(&kind)) ids.push_back(scatter->base);
  for (const Expr& expr : expressions()) {
    for (const Expr& read : loads_in(expr)) {
      if (std::ranges::find(ids, read->source) == ids.end()) ids.push_back(read->source);
    }
  }
  for (const TensorId id : tables()) {
    if (std::ranges::find(ids, id) == ids.end()) ids.push_back(id);
  }
  return ids;
}

Indices Node::lookups() const {
  Indices all = reduce() != nullptr ? reduce()->domain.non_negatives() : Indices();
  for (const Expr& expr : expressions()) {
    if (expr->reads_tables) std::ranges::copy(indices_in(expr), std::back_inserter(all));
  }
  return lookups_in(all);
}

std::vector<TensorId> Node::tables() const {
  std::vector<TensorId> ids;
  for (const Index& lookup : lookups()) {
    const TensorId id = tensor_of(lookup.terms()[0].factors[0]->table);
    if (std::ranges::find(ids, id) == ids.end()) ids.push_back(id);
  }
  return ids;
}

TensorId Graph::add_tensor(Tensor tensor) {
  tensors.push_back(std::move(tensor));
  return static_cast<TensorId>(tensors.size() - 1);
}

bool Graph::is_output(TensorId id) const { return std::ranges::find(outputs, id) != outputs.end(); }

Expr Graph::at(TensorId id, Indices indices, const Predicate& guard) const {
  return load(id, tensor(id).type, std::move(indices), guard);
}

void add_requirement(Graph& graph, const Axes& axes, const Expr& condition, std::string message,
                     const std::vector<LayerId>& layers) {
  const TensorId broken = graph.add_tensor({"", DType::i32});
  graph.nodes.push_back({broken,
                         {},
                         cast(apply(Op::bit_not, condition), DType::i32),
                         Reduce{Reducer::max, axes},
                         layers});
  // Every target already fails on an index outside its tensor, so a tensor of one entry does it.
  const TensorId entry = graph.add_tensor({"", DType::i32, {1}, Array(DType::i32, {1})});
  const Expr position = apply(Op::max, graph.at(broken, {}), constant(DType::i32, 0.0));
  const TensorId probe = graph.add_tensor({"", DType::i32});
  graph.nodes.push_back({probe,
                         {},
                         indirect_load(entry, DType::i32, {0}, {0}, {cast(position, DType::i64)}),
                         Map{},
                         layers});
  graph.requirements.push_back({probe, std::move(message)});
}

std::vector<int> producers_of(const Graph& graph) {
  std::vector<int> producers(graph.tensors.size(), -1);
  for (int i = 0; i < std::ssize(graph.nodes); ++i) producers.at(graph.nodes[i].output) = i;
  return producers;
}

std::vector<std::vector<int>> consumers_of(const Graph& graph) {
  std::vector<std::vector<int>> consumers(graph.tensors.size());
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const TensorId input : graph.nodes[i].inputs()) consumers.at(input).push_back(i);
  }
  return consumers;
}

Node map_expressions(Node node, const std::function<Expr(const Expr&)>& change) {
  node.body = change(node.body);
  if (auto* scatter = std::get_if<Scatter>(&node.kind)) {
    for (Expr& position : scatter->position) position = change(position);
  }
  return node;
}

Node substitute(Node node, const Substitution& values) {
  for (Axis& axis : node.axes) axis.extent = axis.extent.substitute(values);
  if (auto* reduce = std::get_if<Reduce>(&node.kind)) {
    for (Axis& axis : reduce->axes) axis.extent = axis.extent.substitute(values);
    reduce->domain = reduce->domain.substitute(values);
  }
  return map_expressions(std::move(node), [&](const Expr& old) { return substitute(old, values); });
}

}  // namespace sunward
