#include "sunward/systems/tables/expressions/expression.h"

#include <unordered_set>

#include "sunward/systems/tables/expressions/kernels.h"

namespace sunward::tables {
namespace {

constexpr size_t kMostArguments = 3;
/// Evaluation recurses, on threads whose stacks may be small.
constexpr int kMostDepth = 2000;

template <class T>
Vector repeated(const Call& call, T value) {
  if constexpr (sizeof(T) == 8) {
    return call.map<T>([=](int64_t) { return value; });
  } else {
    return call.result(std::fill_n(call.arena.make<T>(call.n), call.n, value) - call.n);
  }
}

Vector literal_kernel(const Call& call) {
  const Scalar& value = call.expression.constants[0];
  if (const auto* text = std::get_if<std::string>(&value)) return repeated(call, Text::of(*text));
  if (const auto* real = std::get_if<double>(&value)) return repeated(call, *real);
  const Lane lane = lane_of(call.type());
  const Wide* exact = std::get_if<Wide>(&value);
  if (!exact) {
    const Mask zeros = filled_mask(false, call.n * width_of(lane), call.arena);
    return {lane, zeros, zeros};
  }
  if (lane == Lane::boolean) return {lane, filled_mask(*exact != 0, call.n, call.arena)};
  const auto narrow = static_cast<int64_t>(*exact);
  return narrow == *exact ? repeated(call, narrow) : repeated(call, *exact);
}

bool fits(const Scalar& value, const Type& type) {
  if (const Wide* exact = std::get_if<Wide>(&value))
    return (type.is_exact() || type.id == TypeId::boolean) && *exact >= type.lowest() &&
           *exact <= type.highest();
  if (std::holds_alternative<double>(value)) return type.is_float();
  return !std::holds_alternative<std::string>(value) || type.id == TypeId::text;
}

const Function& find_function(std::string_view name) {
  for (const auto family :
       {arithmetic_functions(), cast_functions(), logic_functions(), text_functions()})
    for (const Function& function : family)
      if (function.name == name) return function;
  throw InputError("tables have no function {}", quote(name));
}

bool are_same(const ExpressionPtr& a, const ExpressionPtr& b) {
  return a == b || (a->is_column() && a->column == b->column);
}

void add_terms(const ExpressionPtr& predicate, std::vector<ExpressionPtr>& terms) {
  if (predicate->function == "and") {
    for (const ExpressionPtr& argument : predicate->arguments) add_terms(argument, terms);
    return;
  }
  for (ExpressionPtr& term : terms) {
    if (term->function != "between" || predicate->function != "between" ||
        !are_same(term->arguments[0], predicate->arguments[0]))
      continue;
    term = call("between", term->type, term->arguments,
                {std::max(constant<Wide>(*term, 0), constant<Wide>(*predicate, 0)),
                 std::min(constant<Wide>(*term, 1), constant<Wide>(*predicate, 1))});
    return;
  }
  terms.push_back(predicate);
}

}  // namespace

ExpressionPtr column(int index, const Type& type) {
  if (index < 0) throw InputError("there is no column {}", index);
  // Reading a column is most of what a simple predicate costs.
  return std::make_shared<Expression>(
      Expression{.function = "column", .type = type, .column = index, .cost = type.bits() / 256.0});
}

ExpressionPtr literal(Scalar value, const Type& type) {
  if (!fits(value, type))
    throw InputError("a literal does not fit its type {}", quote(type.format));
  if (type.id == TypeId::float32 && std::holds_alternative<double>(value))
    value = double{static_cast<float>(std::get<double>(value))};
  return std::make_shared<Expression>(Expression{.function = "literal",
                                                 .type = type,
                                                 .constants = {std::move(value)},
                                                 .kernel = literal_kernel});
}

ExpressionPtr call(std::string_view name, const Type& result, std::vector<ExpressionPtr> arguments,
                   std::vector<Scalar> constants) {
  const Function& function = find_function(name);
  const auto made = std::make_shared<Expression>(
      Expression{function.name, result, std::move(arguments), std::move(constants)});
  std::string types;
  for (const ExpressionPtr& argument : made->arguments) {
    made->cost += argument->cost;
    made->may_fail |= argument->may_fail;
    made->depth = std::max(made->depth, argument->depth + 1);
    types += (types.empty() ? "" : ", ") + argument->type.format;
  }
  if (made->depth > kMostDepth)
    throw InputError("an expression is nested over {} deep", kMostDepth);
  if (made->arguments.size() != function.arguments || !function.bind(*made))
    throw InputError("{} does not make {} of Arrow's types ({})", name, quote(result.format),
                     printable(types));
  return made;
}

std::vector<ExpressionPtr> terms_of(const ExpressionPtr& predicate) {
  std::vector<ExpressionPtr> terms;
  add_terms(predicate, terms);
  return terms;
}

bool tests_column_for_null(const Expression& expression) {
  return expression.function == "is_null" && expression.arguments[0]->is_column();
}

void mark_columns(const Expression& expression, std::vector<bool>& columns) {
  std::unordered_set<const Expression*> seen;
  for (std::vector<const Expression*> open{&expression}; !open.empty();) {
    const Expression& next = *open.back();
    open.pop_back();
    if (next.is_column()) columns[next.column] = true;
    for (const ExpressionPtr& argument : next.arguments)
      if (seen.insert(argument.get()).second) open.push_back(argument.get());
  }
}

void Evaluator::learn(const Expression& expression, const Vector& values) {
  known_ = new (batch_.arena().make<Known>(1)) Known{&expression, values, known_};
}

Mask Evaluator::holds(const ExpressionPtr& predicate) {
  const Vector value = evaluate(*predicate, nullptr);
  return both(value.as<uint8_t>(), value.valid, batch_.size(), batch_.arena());
}

Vector Evaluator::evaluate(const Expression& expression, Mask live) {
  if (expression.is_column()) return batch_[expression.column];
  for (const Known* known = known_; known; known = known->next)
    if (known->expression == &expression) return known->vector;
  const int64_t n = batch_.size();
  Arena& arena = batch_.arena();
  if (tests_column_for_null(expression))
    return {Lane::boolean, inverse(batch_.validity_of(expression.arguments[0]->column), n, arena)};
  Vector arguments[kMostArguments];
  const size_t count = expression.arguments.size();
  const bool has_branches = expression.may_fail && expression.function == "choose";
  Mask valid = nullptr;
  for (size_t i = 0; i < count; ++i) {
    Mask wanted = live;
    if (has_branches && i > 0) {
      const Mask is_true = both(arguments[0].as<uint8_t>(), arguments[0].valid, n, arena);
      wanted = both(live, i == 1 ? is_true : inverse(is_true, n, arena), n, arena);
    }
    arguments[i] = evaluate(*expression.arguments[i], wanted);
    valid = both(valid, arguments[i].valid, n, arena);
  }
  const Vector result = expression.kernel(
      {expression, {arguments, count}, n, valid, live, arena, strings_, position_});
  // Under a branch, failures in the other rows went unnoticed, so another reader must look again.
  if (!live || !expression.may_fail) learn(expression, result);
  return result;
}

}  // namespace sunward::tables
