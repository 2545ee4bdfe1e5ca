#include <fmt/format.h>

#include <set>
#include <unordered_map>

#include "sunward/systems/tables/data/arrow.h"
#include "sunward/systems/tables/execute.h"

// The installed interface, which names the columns that a plan numbers.

namespace sunward::tables {
namespace {

int place_of_name(const std::vector<std::string>& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    throw InputError("there is no column {}; choose from {}", quote(name),
                     printable(fmt::to_string(fmt::join(names, ", "))));
  return static_cast<int>(found - names.begin());
}

}  // namespace

struct Value::Recipe {
  std::string function;  ///< Or the column's name, if it has no type.
  std::optional<Type> type;
  std::vector<Value> arguments;
  std::vector<Scalar> constants;
};

Value::Value(Recipe recipe) : recipe_(std::make_shared<Recipe>(std::move(recipe))) {}
Value::Value(std::string name) : Value(Recipe{std::move(name)}) {}

Value Value::literal(Scalar value, std::string type) {
  return call("literal", std::move(type), {}, {std::move(value)});
}

Value Value::call(std::string function, std::string type, std::vector<Value> arguments,
                  std::vector<Scalar> constants) {
  return Value(Recipe{std::move(function), Type(type), std::move(arguments), std::move(constants)});
}

/// Turns values into expressions over one input. A value that is used twice is computed once.
class ValueBinder {
 public:
  ValueBinder(const std::vector<std::string>& names, const std::vector<Type>& types)
      : names_(names), types_(types) {}

  ExpressionPtr operator()(const Value& value) {
    ExpressionPtr& bound = bound_[value.recipe_];
    if (!bound) bound = bind(*value.recipe_);
    return bound;
  }

 private:
  ExpressionPtr bind(const Value::Recipe& recipe) {
    if (!recipe.type) {
      const int place = place_of_name(names_, recipe.function);
      return column(place, types_[place]);
    }
    if (recipe.function == "literal" && recipe.constants.size() == 1)
      return literal(recipe.constants[0], *recipe.type);
    std::vector<ExpressionPtr> arguments;
    for (const Value& argument : recipe.arguments) arguments.push_back((*this)(argument));
    return call(recipe.function, *recipe.type, std::move(arguments), recipe.constants);
  }

  const std::vector<std::string>& names_;
  const std::vector<Type>& types_;
  std::unordered_map<std::shared_ptr<const Value::Recipe>, ExpressionPtr> bound_;
};

Query::Query(Plan plan, std::vector<std::string> names)
    : plan_(std::move(plan)), names_(std::move(names)) {
  std::set<std::string_view> seen;
  for (const std::string& name : names_)
    if (!seen.insert(name).second) throw InputError("two columns are named {}", quote(name));
}

Query Query::scan(ArrowArrayStream* stream) {
  std::vector<std::string> names;
  Table table = import_table(stream, &names);
  return {tables::scan(std::move(table), fmt::to_string(fmt::join(names, ", "))), names};
}

Query Query::concatenate(const std::vector<Query>& parts) {
  std::vector<Plan> plans;
  for (const Query& part : parts) {
    if (part.names_ != parts[0].names_)
      throw InputError("the inputs of a union must have the same columns, in the same order");
    plans.push_back(part.plan_);
  }
  const Plan all = tables::concatenate(std::move(plans));  // It refuses an empty list.
  return {all, parts[0].names_};
}

Query Query::filter(const Value& predicate) const {
  return {tables::filter(plan_, ValueBinder(names_, plan_->types)(predicate)), names_};
}

Query Query::select(const std::vector<Named>& outputs) const {
  ValueBinder bind(names_, plan_->types);
  std::vector<ExpressionPtr> expressions;
  std::vector<std::string> names;
  for (const auto& [name, value] : outputs) {
    names.push_back(name);
    expressions.push_back(bind(value));
  }
  return {project(plan_, std::move(expressions)), std::move(names)};
}

Query Query::join(const Query& right, const std::vector<Match>& keys, JoinType type,
                  const std::optional<Value>& predicate) const {
  Join how{type};
  for (const Match& key : keys) {
    how.left_keys.push_back(place_of_name(names_, key.left));
    how.right_keys.push_back(place_of_name(right.names_, key.right));
  }
  std::vector<std::string> names = names_;
  for (const std::string& name : right.names_)
    names.push_back(std::ranges::count(names_, name) > 0 ? name + "_right" : name);
  std::vector<Type> types = plan_->types;
  types.insert(types.end(), right.plan_->types.begin(), right.plan_->types.end());
  if (predicate) how.predicate = ValueBinder(names, types)(*predicate);
  if (!how.gives_pairs()) names = names_;
  return {tables::join(plan_, right.plan_, std::move(how)), std::move(names)};
}

Query Query::group_by(const std::vector<std::string>& keys,
                      const std::vector<Total>& totals) const {
  ValueBinder bind(names_, plan_->types);
  std::vector<ExpressionPtr> columns;
  for (const std::string& key : keys) columns.push_back(bind(key));
  std::vector<std::string> names = keys;
  std::vector<Aggregate> aggregates;
  for (const auto& [name, function, argument, parameter] : totals) {
    names.push_back(name);
    aggregates.push_back({function, argument ? bind(*argument) : nullptr, parameter});
  }
  return {tables::group_by(plan_, std::move(columns), aggregates), std::move(names)};
}

Query Query::sort(const std::vector<Order>& keys, int64_t limit) const {
  Sort how{.limit = limit};
  for (const auto& [name, is_descending, has_nulls_last] : keys)
    how.keys.push_back({place_of_name(names_, name), is_descending, has_nulls_last});
  return {tables::sort(plan_, std::move(how)), names_};
}

Query Query::slice(int64_t offset, int64_t length) const {
  return {tables::slice(plan_, {offset, length}), names_};
}

std::vector<OperatorReport> Query::run(Pool& pool, ArrowArrayStream* out,
                                       const Options& options) const {
  Result result = execute(plan_, pool, options);
  export_table(std::move(result.table), names_, out);
  return std::move(result.operators);
}

}  // namespace sunward::tables
