#include "sunward/systems/agent/check/schema_types.h"

#include <fmt/format.h>

#include <algorithm>

namespace sunward::agent {
namespace {

/// Schemas may be recursive, or refer to the same parts again and again. Past these limits a part
/// is unknown.
class SchemaTyper {
 public:
  TypePtr type(const Schema& schema, int depth = 0) {
    constexpr int kDeepest = 16;
    constexpr int kMostParts = 4096;
    if (depth > kDeepest || ++parts_ > kMostParts || !schema.json().is(Kind::dict))
      return unknown_type();
    if (const auto members = schema.members(); members && !members->empty())
      return type_among(*members);
    const std::vector<Schema> conjuncts = schema.conjuncts();
    const bool has_shape = schema["properties"].is_true() || !schema["items"].is(Kind::none);
    if (!conjuncts.empty())
      return conjuncts.size() == 1 && !has_shape ? type(conjuncts[0], depth + 1) : unknown_type();
    TypePtr all;
    if (!has_shape)
      for (const Schema& one : schema.alternatives()) all = either(all, type(one, depth + 1));
    if (all) return all;
    if (!schema["type"].is_true())
      return schema["properties"].is_true() ? dict_type(schema, depth) : unknown_type();
    for (int i = 0; i < kKinds; ++i) {
      const auto kind = static_cast<Kind>(i);
      if (!schema.admits(kind)) continue;
      all = either(all, kind == Kind::list   ? list_type(schema, depth)
                        : kind == Kind::dict ? dict_type(schema, depth)
                                             : type_of(kind));
    }
    return all;
  }

 private:
  TypePtr list_type(const Schema& schema, int depth) {
    const Value& first = schema["items"].is(Kind::list) ? schema["items"] : schema["prefixItems"];
    if (!first.is_true())
      return list_of(type(schema.item(0), depth + 1), schema["minItems"].is_true());
    if (schema["minItems"] != std::ssize(first.items()) || schema["maxItems"] != schema["minItems"])
      return type_of(Kind::list);
    std::vector<TypePtr> places;
    for (const Value& place : first.items()) places.push_back(type(schema.part(place), depth + 1));
    return tuple_of(places);
  }

  TypePtr dict_type(const Schema& schema, int depth) {
    Type dict{bit_of(Kind::dict)};
    const Value::List required = schema.required();
    if (schema["properties"].is_true())
      for (const auto& [name, inner] : schema["properties"].entries())
        dict.fields.push_back({name.text(), type(schema.part(inner), depth + 1),
                               std::ranges::count(required, name) > 0});
    const Value& others = schema["additionalProperties"];
    if (others.is(Kind::dict) || others.is_true() || schema["patternProperties"].is_true() ||
        dict.fields.empty()) {
      dict.other_key = type_of(Kind::text);
      dict.other_item = type(schema.field(Value()), depth + 1);
    }
    return finished(std::move(dict));
  }

  int parts_ = 0;
};

std::optional<std::string> contents_misfit(const Schema& schema, const Type& type,
                                           const std::string& where) {
  if (type.may_be(Kind::list)) {
    for (size_t i = 0; i < type.places.size(); ++i)
      if (auto why = misfit(schema.item(i), type.places[i], fmt::format("{}[{}]", where, i)))
        return why;
    if (type.places.empty())
      if (auto why = misfit(schema.item(SIZE_MAX), type.item, "an item of " + where)) return why;
  }
  if (!type.may_be(Kind::dict)) return std::nullopt;
  for (const Value& name : schema.required())
    if (type.field(name.text()) == nullptr && !type.other_item)
      return fmt::format("{} lacks {}", where, shown(name));
  for (const Type::Field& field : type.fields)
    if (auto why = misfit(schema.field(field.name), field.type,
                          fmt::format("{}[{}]", where, quote(field.name))))
      return why;
  return std::nullopt;
}

/// For a type of one kind.
std::optional<std::string> kind_misfit(const Schema& schema, const TypePtr& type, Kind kind,
                                       const std::string& where) {
  if (!schema.admits(kind) && !schema["type"].is_true()) return where + " is not allowed";
  if (!schema.admits(kind))
    return fmt::format("{} may be {}, but its type must be {}", where, description_of(type),
                       text_of(schema["type"]));
  if (const auto members = schema.members())
    return fmt::format("{} may be {}, but it must be one of {}; test it with `in` first", where,
                       description_of(type), shown(Value::list(*members)));
  for (const Schema& other : schema.conjuncts())
    if (auto why = misfit(other, type, where)) return why;
  const std::vector<Schema> choices = schema.alternatives();
  if (!choices.empty() && std::ranges::all_of(choices, [&](const Schema& one) {
        return misfit(one, type, where).has_value();
      }))
    return misfit(choices[0], type, where);
  return contents_misfit(schema, *type, where);
}

}  // namespace

TypePtr type_of(const Schema& schema) { return SchemaTyper().type(schema); }

std::optional<std::string> misfit(const Schema& schema, const TypePtr& type,
                                  const std::string& where) {
  if (!type || type->is_unknown || schema.json().is(Kind::none)) return std::nullopt;
  if (type->values) {
    for (const Value& value : *type->values)
      if (auto why = schema.misfit(value, where)) return why;
    return std::nullopt;
  }
  for (int i = 0; i < kKinds; ++i) {
    const auto kind = static_cast<Kind>(i);
    if (!type->may_be(kind)) continue;
    if (auto why = kind_misfit(schema, restricted(type, bit_of(kind)), kind, where)) return why;
  }
  return std::nullopt;
}

}  // namespace sunward::agent
