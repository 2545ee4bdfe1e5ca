#include "sunward/analysis/bound/roles.h"

#include <algorithm>

#include "sunward/core/graph/left_out.h"

namespace sunward::bound {
namespace {

bool only_moves_values(const Expr& expr) {
  switch (expr->kind) {
    case ExprNode::Kind::constant: return true;
    case ExprNode::Kind::load: return expr->operands.empty();
    case ExprNode::Kind::select:
      return expr->operands[0]->kind == ExprNode::Kind::test &&
             only_moves_values(expr->operands[1]) && only_moves_values(expr->operands[2]);
    default: return false;
  }
}

}  // namespace

Roles::Roles(const Graph& graph)
    : graph_(&graph),
      producers_(producers_of(graph)),
      readers_(graph.tensors.size()),
      needed_(graph.tensors.size()),
      constant_(graph.tensors.size()),
      view_(graph.tensors.size()),
      stand_in_(graph.tensors.size()) {
  for (size_t id = 0; id < constant_.size(); ++id)
    constant_[id] = graph.tensors[id].data.has_value();
  std::vector<std::vector<TensorId>> inputs;
  inputs.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    inputs.push_back(node.inputs());
    constant_[node.output] =
        std::ranges::all_of(inputs.back(), [&](TensorId id) { return is_constant(id); });
    view_[node.output] = node.is_map() && only_moves_values(node.body);
    stand_in_[node.output] = std::ranges::any_of(
        inputs.back(), [&](TensorId id) { return graph.tensor(id).name == kStandInSource; });
    if (stand_in_[node.output]) view_[node.output] = false;
  }
  for (const TensorId id : graph.outputs) needed_[id] = true;
  for (size_t place = graph.nodes.size(); place-- > 0;) {
    if (!needed_[graph.nodes[place].output]) continue;
    for (const TensorId id : inputs[place]) {
      needed_[id] = true;
      readers_[id].push_back(static_cast<int>(place));
    }
  }
}

const Node* Roles::producer(TensorId id) const {
  return producers_[id] < 0 ? nullptr : &graph_->nodes[producers_[id]];
}

const Node* Roles::only_reader(TensorId id) const {
  if (readers_[id].size() != 1 || graph_->is_output(id)) return nullptr;
  const Node& reader = graph_->nodes[readers_[id][0]];
  const auto reads_it = [&](const Expr& load) { return load->source == id; };
  return std::ranges::count_if(loads_in(reader.body), reads_it) == 1 ? &reader : nullptr;
}

std::vector<Expr> Roles::loads_behind(const Expr& load) const {
  const Node& node = *producer(load->source);
  const Substitution values = assign(node.axes, load->indices);
  std::vector<Expr> loads;
  for (const Expr& inner : live_loads(node.body)) {
    const Predicate guard = load->guard & inner->guard.substitute(values);
    if (guard.never()) continue;
    loads.push_back(graph_->at(inner->source, substitute(inner->indices, values), guard));
  }
  return loads;
}

std::vector<Expr> live_loads(const Expr& expr) {
  return loads_in(transform(expr, [](const Expr& part) {
    if (part->kind != ExprNode::Kind::select || part->operands[0]->kind != ExprNode::Kind::test)
      return part;
    const Predicate& holds = part->operands[0]->guard;
    Expr otherwise = part->operands[2];
    // Only a single condition has an opposite that is a predicate.
    if (holds.non_negatives().size() == 1)
      otherwise = guarded(Predicate::below(holds.non_negatives()[0], 0), otherwise,
                          constant(otherwise.type(), 0.0));
    return guarded(holds, part->operands[1], otherwise);
  }));
}

}  // namespace sunward::bound
