// The functions themselves are the type rules: they are run on every value where values are few,
// and otherwise on a sample of each kind. Only the contents of containers need rules of their own.

#include "sunward/systems/agent/check/result_type.h"

#include <fmt/format.h>

#include <algorithm>

#include "sunward/systems/agent/language/fault.h"

namespace sunward::agent {
namespace {

using Operands = std::span<const TypePtr>;

constexpr size_t kMostTrials = 256;

/// Calls `visit` with each way to take one of every operand's values, unless there are too many.
bool for_each_choice(const std::vector<Value::List>& choices,
                     const std::function<void(Value::List&)>& visit) {
  size_t count = 1;
  for (const Value::List& own : choices)
    if ((count *= own.size()) > kMostTrials) return false;
  for (size_t trial = 0; trial < count; ++trial) {
    Value::List operands;
    for (size_t rest = trial; const Value::List& own : choices) {
      operands.push_back(own[rest % own.size()]);
      rest /= own.size();
    }
    visit(operands);
  }
  return true;
}

Value::List samples_of(const TypePtr& type, int depth = 0) {
  if (type->constant() != nullptr) return *type->values;
  Value::List samples;
  // "1" converts to a number, and 1 indexes a list of two.
  for (const Value& one : Value::List{{}, true, 1, 1.5, "1", Value::dict()})
    if (type->may_be(one.kind())) samples.push_back(one);
  if (!type->may_be(Kind::list)) return samples;
  if (!type->item || type->item->is_unknown || depth > 1) {
    samples.push_back(Value::list());
    return samples;
  }
  for (const Value& item : samples_of(type->item, depth + 1))
    samples.push_back(Value::list(Value::List(item.weight() < kHeaviestValue / 8 ? 2 : 0, item)));
  return samples;
}

/// Null unless every operand has few values.
TypePtr exact_result(const Function& function, Operands operands, size_t& weight) {
  std::vector<Value::List> choices;
  for (const TypePtr& operand : operands) {
    if (!operand->values) return nullptr;
    choices.push_back(*operand->values);
  }
  TypePtr all;
  std::exception_ptr failure;
  bool is_cut_short = false;
  for_each_choice(choices, [&](Value::List& values) {
    try {
      if (weight > kHeaviestValue) return void(is_cut_short = true);
      const Value result = function.run(values);
      weight += result.weight();
      all = either(all, type_of(result));
    } catch (const TypeFault&) {
      throw;
    } catch (const PlanFault&) {
      failure = std::current_exception();
    }
  });
  if (is_cut_short) return nullptr;
  if (!all && failure) std::rethrow_exception(failure);
  return all;
}

/// Only the kinds of the result are right.
TypePtr sampled_result(const Function& function, Operands operands) {
  const bool has_unknown =
      std::ranges::any_of(operands, [](const TypePtr& own) { return own->is_unknown; });
  std::vector<Value::List> choices;
  for (const TypePtr& operand : operands) choices.push_back(samples_of(operand));
  TypePtr all;
  for_each_choice(choices, [&](Value::List& values) {
    try {
      all = either(all, type_of(function.run(values).kind()));
    } catch (const TypeFault&) {
      if (!has_unknown) throw;
    } catch (const PlanFault&) {  // Another value of the same kinds may do.
    }
  });
  const bool is_open = !all || (has_unknown && (all->kinds & (all->kinds - 1)) != 0);
  return is_open ? unknown_type() : all;
}

/// Null if the dict can have no such entry.
TypePtr entry_at(const Type& dict, const Type& key) {
  if (dict.is_unknown || !key.values) return entry_of(dict);
  TypePtr all;
  for (const Value& name : *key.values) {
    const Type::Field* field = name.is(Kind::text) ? dict.field(name.text()) : nullptr;
    all = either(all, field != nullptr ? field->type : dict.other_item);
  }
  return all;
}

[[noreturn]] void refuse_key(const Type& dict, const TypePtr& key) {
  std::vector<std::string> names;
  for (const Type::Field& field : dict.fields) names.push_back(quote(field.name));
  throw TypeFault("there is no field {}; the fields are: {}", description_of(key),
                  names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", ")));
}

TypePtr indexed_type(const Type& container, const TypePtr& key) {
  if (container.is_unknown) return unknown_type();
  TypePtr all = container.may_be(Kind::text) ? type_of(Kind::text) : nullptr;
  if (container.may_be(Kind::dict)) {
    const TypePtr entry = entry_at(container, *key);
    if (!entry && key->values) refuse_key(container, key);
    all = either(all, entry);
  }
  if (!container.may_be(Kind::list)) return all;
  const Value* index = key->constant();
  const int64_t size = std::ssize(container.places);
  if (size == 0 || index == nullptr || !index->is_whole()) return either(all, container.item);
  if (index->integer() >= size || index->integer() < -size)
    throw PlanFault("a list of length {} has no item {}", size, index->integer());
  return either(all, container.places[(index->integer() + size) % size]);
}

void store_entry(Type& dict, const TypePtr& key, const TypePtr& item) {
  const Value* name = key->constant();
  if (name != nullptr && name->is(Kind::text)) {
    std::erase_if(dict.fields,
                  [&](const Type::Field& field) { return field.name == name->text(); });
    return dict.fields.push_back({name->text(), item, true});
  }
  for (Type::Field& field : dict.fields) field.type = either(field.type, item);
  dict.other_key = either(dict.other_key, key);
  dict.other_item = either(dict.other_item, item);
}

TypePtr type_with_item(const TypePtr& container, const TypePtr& key, const TypePtr& item) {
  if (container->is_unknown) return container;
  Type changed = *container;
  changed.values.reset();
  changed.places.clear();
  if (changed.may_be(Kind::list)) changed.item = either(changed.item, item);
  if (changed.may_be(Kind::dict)) store_entry(changed, key, item);
  return finished(std::move(changed));
}

TypePtr dict_result(const TypePtr& source) {
  if (!source->is_only(Kind::list))
    return source->is_only(Kind::dict) ? source : type_of(Kind::dict);
  Type dict{bit_of(Kind::dict)};
  if (const TypePtr& pair = source->item) {
    dict.other_key = pair->places.size() == 2 ? pair->places[0] : element_of(pair);
    dict.other_item = pair->places.size() == 2 ? pair->places[1] : element_of(pair);
  }
  return finished(std::move(dict));
}

bool is_filled(const TypePtr& type) { return type->is_only(Kind::list) && type->has_items; }

TypePtr rows_of(std::vector<TypePtr> columns, bool has_items) {
  if (std::ranges::count(columns, nullptr) > 0) return list_of(nullptr);
  return list_of(tuple_of(std::move(columns)), has_items);
}

/// For the functions that make a list. Null for the others.
TypePtr list_result(std::string_view name, Operands in, const TypePtr& sampled) {
  const bool is_filled_first = is_filled(in[0]);
  if (name == "list" || name == "a, b =")
    return in[0]->is_only(Kind::list) ? in[0] : list_of(element_of(in[0]));
  if (name == "sorted()" || name == "reversed" || name == "set()")
    return list_of(element_of(in[0]), is_filled_first);
  if (name == ".append") return list_of(either(element_of(in[0]), in[1]), true);
  if (name == ".extend" || (name == "+" && sampled->is_only(Kind::list)))
    return list_of(either(element_of(in[0]), element_of(in[1])),
                   is_filled_first || is_filled(in[1]));
  if ((name == "*" || name == "[:]") && sampled->is_only(Kind::list))
    return list_of(element_of(in[0]->may_be(Kind::list) ? in[0] : in[1]));
  if (name == "range") return list_of(type_of(Kind::integer));
  if (name == ".split") return list_of(type_of(Kind::text));
  if (name == ".keys") return list_of(key_of(*in[0]));
  if (name == ".values") return list_of(entry_of(*in[0]));
  if (name == ".items") return rows_of({key_of(*in[0]), entry_of(*in[0])}, false);
  if (name == "enumerate")
    return rows_of({type_of(Kind::integer), element_of(in[0])}, is_filled_first);
  if (name != "zip") return nullptr;
  std::vector<TypePtr> columns;
  for (const TypePtr& column : in) columns.push_back(element_of(column));
  return rows_of(columns, std::ranges::all_of(in, is_filled));
}

/// A container that holds nothing yet fails only if the plan comes here so, which it may not.
TypePtr or_unknown(const TypePtr& type) { return type ? type : unknown_type(); }

TypePtr looked_up_type(Operands in) {
  const Value* name = in[1]->constant();
  const Type::Field* field =
      name != nullptr && name->is(Kind::text) ? in[0]->field(name->text()) : nullptr;
  if (field != nullptr && field->is_certain) return field->type;
  const TypePtr entry = entry_at(*in[0], *in[1]);
  // A tool's answer never has a field that its schema lacks, so that is a slip.
  if (!entry && name != nullptr && !in[0]->values && in.size() == 2) refuse_key(*in[0], in[1]);
  return either(entry, in.size() > 2 ? in[2] : type_of(Kind::none));
}

TypePtr item_or_default(const TypePtr& list, Operands otherwise) {
  return or_unknown(otherwise.empty() || is_filled(list) ? element_of(list)
                                                         : either(element_of(list), otherwise[0]));
}

/// A test for a kind that the other side cannot have.
bool never_equal(const Type& left, const Type& right) {
  constexpr uint8_t kNumbers = bit_of(Kind::boolean) | bit_of(Kind::integer) | bit_of(Kind::real);
  return (left.kinds & right.kinds) == 0 &&
         ((left.kinds & kNumbers) == 0 || (right.kinds & kNumbers) == 0);
}

}  // namespace

TypePtr result_type(const Function& function, Operands in, size_t& weight) {
  const std::string_view name = function.name;
  if (TypePtr exact = exact_result(function, in, weight)) return exact;
  if (name == "[...]") return tuple_of({in.begin(), in.end()});
  if (name == "f'...'") return type_of(Kind::text);
  if (name == "{...}") {
    Type dict{bit_of(Kind::dict)};
    for (size_t i = 0; i + 1 < in.size(); i += 2) {
      sampled_result(function, std::array{in[i], type_of(Kind::none)});
      store_entry(dict, in[i], in[i + 1]);
    }
    return finished(std::move(dict));
  }
  if ((name == "[]" || name == ".get") && in[0] == undeclared_type())
    throw TypeFault("this answer has no fields or items, since its tool has no outputSchema");
  const TypePtr sampled = sampled_result(function, in);
  if (TypePtr list = list_result(name, in, sampled)) return list;
  if (name == "[]") return or_unknown(indexed_type(*in[0], in[1]));
  if (name == "[]=") return type_with_item(in[0], in[1], in[2]);
  if (name == ".get") return looked_up_type(in);
  if (name == "dict") return dict_result(in[0]);
  if (name == "min()") return item_or_default(in[0], in.subspan(3));
  if (name == "next()") return item_or_default(in[0], in.subspan(1));
  if (name == "sum" && or_unknown(element_of(in[0]))->is_unknown) return unknown_type();
  if ((name == "==" || name == "is") && never_equal(*in[0], *in[1])) return type_of(Value(false));
  return sampled;
}

}  // namespace sunward::agent
