#include "sunward/compiler/import/traced/call.h"

#include <algorithm>

#include "sunward/core/graph/ops/counts.h"

namespace sunward::traced {
namespace {

void add_leaves(const Argument& argument, std::vector<Argument>& leaves) {
  if (const auto* list = std::get_if<std::vector<Argument>>(&argument)) {
    for (const Argument& item : *list) add_leaves(item, leaves);
  } else {
    leaves.push_back(argument);
  }
}

void add_tensors(Argument& argument, std::vector<TensorId*>& tensors) {
  if (auto* tensor = std::get_if<TensorArgument>(&argument)) tensors.push_back(&tensor->id);
  if (auto* list = std::get_if<std::vector<Argument>>(&argument)) {
    for (Argument& item : *list) add_tensors(item, tensors);
  }
}

}  // namespace

std::vector<TensorId*> Call::operands() {
  std::vector<TensorId*> all;
  for (auto& [name, argument] : arguments_) add_tensors(argument, all);
  return all;
}

Size Call::as_size(const Argument& argument, Key key) const {
  const auto* number = std::get_if<TensorArgument>(&argument);
  if (number == nullptr) return as<Size>(argument, key);
  if (!is_integer(builder_->type(number->id)) || !builder_->shape(number->id).empty()) refuse(key);
  return ops::element_as_size(*builder_, number->id, 0);
}

const Argument& Call::find(Key key) const {
  static const Argument kNone;
  if (const int* position = std::get_if<int>(&key)) {
    return *position < std::ssize(arguments_) ? arguments_[*position].second : kNone;
  }
  const auto found =
      std::ranges::find(arguments_, std::get<std::string_view>(key), &Arguments::value_type::first);
  return found == arguments_.end() ? kNone : found->second;
}

void Call::refuse(Key key) {
  const std::string name = std::visit([](auto own) { return fmt::format("{}", own); }, key);
  throw InputError("its argument {} is missing, or is of a kind that is not supported", name);
}

std::vector<Argument> Call::leaves(Key key) const {
  std::vector<Argument> all;
  if (has(key)) add_leaves(find(key), all);
  return all;
}

Call Call::with(Arguments arguments) const {
  Call other = *this;
  other.arguments_ = std::move(arguments);
  return other;
}

ops::Draw Call::next_draw() {
  if (requirements_->only_counted()) return {};
  return {ops::seed_of_turn(*builder_, ops::seed_input(*builder_)), (*draws_)++};
}

bool Call::has(Key key) const { return !std::holds_alternative<std::monostate>(find(key)); }

std::optional<TensorId> Call::optional_tensor(Key key) const {
  return has(key) ? std::optional(tensor(key)) : std::nullopt;
}

std::vector<std::optional<TensorId>> Call::optional_tensors(Key key) const {
  std::vector<std::optional<TensorId>> ids;
  for (const Argument& leaf : leaves(key)) {
    ids.emplace_back();
    if (!std::holds_alternative<std::monostate>(leaf))
      ids.back() = as<TensorArgument>(leaf, key).id;
  }
  return ids;
}

std::vector<TensorId> Call::tensors(Key key) const {
  std::vector<TensorId> ids;
  for (const Argument& leaf : leaves(key)) ids.push_back(as<TensorArgument>(leaf, key).id);
  return ids;
}

TensorId Call::operand(Key key, DType type) const {
  if (is_tensor(key)) {
    return folded(ops::cast_to(*builder_, tensor(key), type));
  }
  const Expr number = scalar(key, type);
  if (number->kind != ExprNode::Kind::constant) return ops::full(*builder_, {}, number);
  const Array array(type, {});
  array.set(0, number->value);
  return builder_->constant(array);
}

Expr Call::scalar(Key key, DType type) const {
  const Argument& argument = find(key);
  if (const auto* size = std::get_if<Size>(&argument)) return ops::number(type, *size);
  if (const auto* number = std::get_if<double>(&argument)) return constant(type, *number);
  if (product(shape_of(key)) != 1) refuse(key);
  return cast(ops::broadcast_at(*builder_, tensor(key), Indices(rank_of(key))), type);
}

TensorId Call::folded(TensorId id) const { return known_->simplified(id); }

double Call::real(Key key) const {
  const auto* number = std::get_if<double>(&find(key));
  return number != nullptr ? *number : static_cast<double>(integer(key));
}

Shape Call::sizes(Key key) const {
  Shape all;
  for (const Argument& leaf : leaves(key)) all.push_back(as_size(leaf, key));
  return all;
}

std::vector<double> Call::reals(Key key) const {
  std::vector<double> all;
  for (const Argument& leaf : leaves(key)) {
    all.push_back(std::holds_alternative<std::monostate>(leaf) ? 0 : as<double>(leaf, key));
  }
  return all;
}

ops::DimList Call::dims(Key key) const {
  return rank_of(0) == 0 ? ops::DimList() : ops::dims_of(integers(key), rank_of(0));
}

}  // namespace sunward::traced
