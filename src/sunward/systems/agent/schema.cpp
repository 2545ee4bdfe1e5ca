#include "sunward/systems/agent/schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "sunward/error.h"
#include "sunward/systems/agent/language/text.h"

namespace sunward::agent {
namespace {

using Misfit = std::optional<std::string>;

constexpr std::array kJsonTypes{"null",   "boolean", "integer", "number",
                                "string", "array",   "object"};

Value::List one_or_many(const Value& value) {
  if (value.is(Kind::none)) return {};
  return value.is(Kind::list) ? value.items() : Value::List{value};
}

Value referred_to(const Value& root, const std::string& reference) {
  const Value* at = reference.starts_with('#') ? &root : nullptr;
  for (size_t begin = 1; at != nullptr && begin < reference.size();) {
    const size_t end = std::min(reference.find('/', begin + 1), reference.size());
    const std::string step = reference.substr(begin + 1, end - begin - 1);
    const bool is_index = at->is(Kind::list) && !first_match(R"(^\d{1,6}$)", step).empty() &&
                          std::stoul(step) < at->items().size();
    at = is_index ? &at->items()[std::stoul(step)] : at->find(step);
    begin = end;
  }
  if (at == nullptr) throw InputError("the $ref {} names nothing in this schema", quote(reference));
  return *at;
}

Misfit out_of_bounds(const Schema& schema, const Value& amount, const char* least,
                     const char* most) {
  if (schema[least].is_number() && is_less(amount, schema[least]))
    return fmt::format("its {} is {}", least, shown(schema[least]));
  if (schema[most].is_number() && is_less(schema[most], amount))
    return fmt::format("its {} is {}", most, shown(schema[most]));
  return std::nullopt;
}

Misfit number_misfit(const Schema& schema, const Value& number) {
  for (const char* end : {"exclusiveMinimum", "exclusiveMaximum"})
    if (same(schema[end], number)) return fmt::format("its {} is {}", end, shown(number));
  if (const Value& step = schema["multipleOf"]; step.is_true()) {
    const double times = number.real() / step.real();
    if (std::abs(times - std::round(times)) > 1e-9)  // 0.07 is a multiple of 0.01.
      return "it must be a multiple of " + shown(step);
  }
  const Misfit open = out_of_bounds(schema, number, "exclusiveMinimum", "exclusiveMaximum");
  return open ? open : out_of_bounds(schema, number, "minimum", "maximum");
}

bool has_repeats(const Value::List& items) {
  Value seen = Value::dict();
  for (const Value& item : items) seen.set(json_of(item), {});
  return seen.entries().size() < items.size();
}

/// What is wrong with the value itself, whatever is inside it.
Misfit own_misfit(const Schema& schema, const Value& value) {
  if (same(schema.json(), false)) return "nothing is allowed there";
  const bool is_whole_real = value.is(Kind::real) && value.real() == std::floor(value.real());
  if (!schema.admits(value.kind()) && !(is_whole_real && schema.admits(Kind::integer)))
    return "its type must be " + text_of(schema["type"]);
  const auto members = schema.members();
  if (members && std::ranges::none_of(*members, [&](const Value& one) { return same(one, value); }))
    return "it must be one of " + shown(Value::list(*members));
  if (value.is(Kind::integer) || value.is(Kind::real)) return number_misfit(schema, value);
  if (value.is(Kind::text)) {
    if (schema["pattern"].is_true() && first_match(schema["pattern"].text(), value.text()).empty())
      return "it must match " + shown(schema["pattern"]);
    return out_of_bounds(schema, static_cast<int64_t>(length_of(value.text())), "minLength",
                         "maxLength");
  }
  if (value.is(Kind::list)) {
    if (schema["uniqueItems"].is_true() && has_repeats(value.items()))
      return "its items must differ";
    return out_of_bounds(schema, std::ssize(value.items()), "minItems", "maxItems");
  }
  if (!value.is(Kind::dict)) return std::nullopt;
  for (const Value& name : schema.required())
    if (value.find(name) == nullptr) return "it needs " + shown(name);
  return out_of_bounds(schema, std::ssize(value.entries()), "minProperties", "maxProperties");
}

Misfit inner_misfit(const Schema& schema, const Value& value, const std::string& where) {
  for (size_t i = 0; value.is(Kind::list) && i < value.items().size(); ++i)
    if (Misfit why = schema.item(i).misfit(value.items()[i], fmt::format("{}[{}]", where, i)))
      return why;
  if (!value.is(Kind::dict)) return std::nullopt;
  for (const auto& [name, item] : value.entries())
    if (Misfit why = schema.field(name).misfit(item, fmt::format("{}[{}]", where, shown(name))))
      return why;
  return std::nullopt;
}

void expect_form(const Schema& schema, const char* keyword, bool is_right, std::string_view form) {
  if (!schema[keyword].is(Kind::none) && !is_right)
    throw InputError("{} must be {}, and not {}", keyword, form, shown(schema[keyword]));
}

void validate_keywords(const Schema& schema) {
  const auto is_type = [](const Value& name) { return std::ranges::count(kJsonTypes, name) > 0; };
  expect_form(schema, "type", std::ranges::all_of(one_or_many(schema["type"]), is_type),
              fmt::format("among {}", fmt::join(kJsonTypes, ", ")));
  for (const char* keyword : {"enum", "required", "anyOf", "oneOf", "allOf", "prefixItems"})
    expect_form(schema, keyword, schema[keyword].is(Kind::list), "a list");
  for (const char* keyword : {"properties", "$defs", "definitions"})
    expect_form(schema, keyword, schema[keyword].is(Kind::dict), "an object");
  for (const char* keyword : {"pattern", "$ref"})
    expect_form(schema, keyword, schema[keyword].is(Kind::text), "text");
  for (const char* keyword :
       {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength",
        "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"})
    expect_form(schema, keyword, schema[keyword].is_number(), "a number");
  for (const Value& name : schema.required()) name.text();
  if (schema["pattern"].is_true()) first_match(schema["pattern"].text(), "");
}

/// Every schema that applies to the same value. A cycle among them could never be decided.
void count_combined(const Schema& schema, int& count) {
  constexpr int kMostCombined = 256;
  if (++count > kMostCombined)
    throw InputError("a schema refers to itself, or combines over {} others", kMostCombined);
  validate_keywords(schema);
  for (const auto& group : {schema.conjuncts(), schema.alternatives()})
    for (const Schema& other : group) count_combined(other, count);
  if (!schema["not"].is(Kind::none)) count_combined(schema.part(schema["not"]), count);
}

}  // namespace

Schema Schema::part(const Value& inner) const {
  Schema made = *this;
  made.own_ = inner;
  return made;
}

std::vector<Schema> Schema::conjuncts() const {
  std::vector<Schema> all;
  if (own_["$ref"].is(Kind::text)) all.push_back(part(referred_to(root_, own_["$ref"].text())));
  for (const Value& one : one_or_many(own_["allOf"])) all.push_back(part(one));
  return all;
}

std::vector<Schema> Schema::alternatives() const {
  std::vector<Schema> all;
  for (const Value& one : one_or_many(own_[own_["oneOf"].is_true() ? "oneOf" : "anyOf"]))
    all.push_back(part(one));
  return all;
}

bool Schema::admits(Kind kind) const {
  const Value::List names = one_or_many(own_["type"]);
  const auto has = [&](Kind own) {
    return std::ranges::count(names, Value(kJsonTypes.at(static_cast<size_t>(own)))) > 0;
  };
  if (names.empty()) return !same(own_, false);
  return has(kind) || (kind == Kind::integer && has(Kind::real)) ||
         (kind == Kind::none && own_["nullable"].is_true());
}

std::optional<Value::List> Schema::members() const {
  if (const Value* only = own_.find("const")) return Value::List{*only};
  return own_["enum"].is(Kind::list) ? std::optional(own_["enum"].items()) : std::nullopt;
}

Schema Schema::item(size_t index) const {
  // Before 2020, `items` held what `prefixItems` now does.
  const bool is_older = own_["items"].is(Kind::list);
  const Value& first = own_[is_older ? "items" : "prefixItems"];
  if (first.is(Kind::list) && index < first.items().size()) return part(first.items()[index]);
  return part(own_[is_older ? "additionalItems" : "items"]);
}

Schema Schema::field(const Value& name) const {
  if (const Value* declared = own_["properties"].find(name)) return part(*declared);
  return part(own_["patternProperties"].is_true() ? Value() : own_["additionalProperties"]);
}

Value::List Schema::required() const { return one_or_many(own_["required"]); }

Misfit Schema::misfit(const Value& value, const std::string& where) const {
  if (own_.is(Kind::none)) return std::nullopt;
  const auto because = [&](const std::string& reason) {
    return fmt::format("{} is {}, but {}", where, shown(value), reason);
  };
  if (const Misfit why = own_misfit(*this, value)) return because(*why);
  for (const Schema& other : conjuncts())
    if (Misfit why = other.misfit(value, where)) return why;
  const std::vector<Schema> choices = alternatives();
  const auto fitting =
      std::ranges::count_if(choices, [&](const Schema& one) { return !one.misfit(value, where); });
  if (!choices.empty() && fitting == 0) return choices[0].misfit(value, where);
  if (fitting > 1 && own_["oneOf"].is_true())
    return because("it may fit only one of its alternatives");
  if (!own_["not"].is(Kind::none) && !part(own_["not"]).misfit(value, where))
    return because("it may not be " + shown(own_["not"]));
  return inner_misfit(*this, value, where);
}

void Schema::validate() const {
  if (!own_.is(Kind::dict) && !own_.is(Kind::boolean) && !own_.is(Kind::none))
    throw InputError("a schema must be an object, and not {}", shown(own_));
  int count = 0;
  count_combined(*this, count);
  for (const char* keyword : {"items", "prefixItems", "additionalItems", "additionalProperties",
                              "anyOf", "oneOf", "allOf", "not"})
    for (const Value& inner : one_or_many(own_[keyword])) part(inner).validate();
  for (const char* keyword : {"properties", "$defs", "definitions"}) {
    if (!own_[keyword].is_true()) continue;
    for (const auto& [name, inner] : own_[keyword].entries()) part(inner).validate();
  }
}

}  // namespace sunward::agent
