#include "sunward/systems/agent/check/type.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "sunward/systems/agent/language/text.h"

namespace sunward::agent {
namespace {

constexpr int kDeepestType = 12;
constexpr size_t kMostFields = 1024;
/// A larger constant is known only by its shape, which keeps every step of the checker short.
constexpr size_t kHeaviestConstant = 8192;

bool has_value(const Value::List& values, const Value& value) {
  return std::ranges::any_of(
      values, [&](const Value& one) { return one.kind() == value.kind() && same(one, value); });
}

/// What a dict's entry of that name may be.
TypePtr entry_named(const Type& type, const std::string& name) {
  const Type::Field* field = type.field(name);
  return field != nullptr ? field->type : type.other_item;
}

void unite_lists(Type& into, const Type& other) {
  into.item = either(into.item, other.item);
  into.has_items &= other.has_items;
  if (into.places.size() != other.places.size()) into.places.clear();
  for (size_t i = 0; i < into.places.size(); ++i)
    into.places[i] = either(into.places[i], other.places[i]);
}

void unite_dicts(Type& into, const Type& other) {
  for (Type::Field& field : into.fields) {
    const Type::Field* theirs = other.field(field.name);
    field.type = either(field.type, entry_named(other, field.name));
    field.is_certain &= theirs != nullptr && theirs->is_certain;
  }
  for (const Type::Field& field : other.fields)
    if (into.field(field.name) == nullptr)
      into.fields.push_back({field.name, either(field.type, into.other_item)});
  into.other_key = either(into.other_key, other.other_key);
  into.other_item = either(into.other_item, other.other_item);
}

bool includes_list(const Type& wide, const Type& narrow) {
  if (wide.has_items && !narrow.has_items) return false;
  if (wide.places.empty()) return includes(wide.item, narrow.item);
  return std::ranges::equal(wide.places, narrow.places, includes);
}

bool includes_dict(const Type& wide, const Type& narrow) {
  for (const Type::Field& field : wide.fields) {
    const Type::Field* theirs = narrow.field(field.name);
    if (field.is_certain && (theirs == nullptr || !theirs->is_certain)) return false;
    if (!includes(field.type, entry_named(narrow, field.name))) return false;
  }
  const auto is_covered = [&](const Type::Field& field) {
    return wide.field(field.name) != nullptr;
  };
  return std::ranges::all_of(narrow.fields, is_covered) &&
         includes(wide.other_key, narrow.other_key) && includes(wide.other_item, narrow.other_item);
}

void describe_dict(Type& type, const Value& value) {
  for (const auto& [key, item] : value.entries()) {
    if (key.is(Kind::text) && type.fields.size() < kMostFields) {
      type.fields.push_back({key.text(), type_of(item), true});
    } else {
      type.other_key = either(type.other_key, type_of(key));
      type.other_item = either(type.other_item, type_of(item));
    }
  }
}

}  // namespace

const Type::Field* Type::field(const std::string& name) const {
  const auto found = std::ranges::find(fields, name, &Field::name);
  return found == fields.end() ? nullptr : &*found;
}

TypePtr finished(Type type) {
  if (type.kinds == 0) return nullptr;
  const auto hold = [&](const TypePtr& inner) {
    type.depth = std::max(type.depth, inner ? inner->depth + 1 : 0);
  };
  type.depth = 0;
  hold(type.item);
  hold(type.other_item);
  for (const Type::Field& field : type.fields) hold(field.type);
  return type.depth > kDeepestType ? unknown_type() : std::make_shared<const Type>(std::move(type));
}

TypePtr unknown_type() {
  static const TypePtr type = std::make_shared<const Type>(Type{(1 << kKinds) - 1, true});
  return type;
}

TypePtr undeclared_type() {
  static const TypePtr type = std::make_shared<const Type>(*unknown_type());
  return type;
}

TypePtr type_of(Kind kind) {
  static const auto all = [] {
    std::array<TypePtr, kKinds> types;
    for (int i = 0; i < kKinds; ++i) {
      Type type{bit_of(static_cast<Kind>(i))};
      if (type.is_only(Kind::none)) type.values = Value::List{Value()};
      if (type.is_only(Kind::boolean)) type.values = Value::List{false, true};
      if (type.is_only(Kind::list)) type.item = unknown_type();
      if (type.is_only(Kind::dict)) type.other_key = type.other_item = unknown_type();
      types.at(i) = finished(type);
    }
    return types;
  }();
  return all.at(static_cast<size_t>(kind));
}

TypePtr type_of(const Value& value) {
  Type type{bit_of(value.kind())};
  if (value.weight() <= kHeaviestConstant) type.values = Value::List{value};
  if (value.is(Kind::dict)) describe_dict(type, value);
  if (value.is(Kind::list)) {
    type.has_items = value.is_true();
    for (const Value& item : value.items()) {
      const TypePtr own = type_of(item);
      type.item = either(type.item, own);
      if (value.items().size() <= kMostPlaces) type.places.push_back(own);
    }
  }
  return finished(std::move(type));
}

TypePtr type_among(const Value::List& values) {
  TypePtr all;
  for (const Value& value : values) all = either(all, type_of(value));
  return all;
}

TypePtr list_of(TypePtr item, bool has_items) {
  if (!item) return type_of(Value::list());
  return finished({.kinds = bit_of(Kind::list), .item = std::move(item), .has_items = has_items});
}

TypePtr tuple_of(std::vector<TypePtr> places) {
  Type type{.kinds = bit_of(Kind::list), .has_items = true};
  for (const TypePtr& place : places) type.item = either(type.item, place);
  if (!type.item) return list_of(nullptr);
  if (places.size() <= kMostPlaces) type.places = std::move(places);
  return finished(std::move(type));
}

TypePtr either(const TypePtr& left, const TypePtr& right) {
  if (includes(left, right)) return left;
  if (!left || right->is_unknown) return right;
  Type both = *left;
  both.kinds |= right->kinds;
  if (!right->values) both.values.reset();
  for (size_t i = 0; both.values && i < right->values->size(); ++i) {
    if (!has_value(*both.values, (*right->values)[i])) both.values->push_back((*right->values)[i]);
    if (both.values->size() > kMostValues) both.values.reset();
  }
  if (right->may_be(Kind::list) && left->may_be(Kind::list)) {
    unite_lists(both, *right);
  } else if (right->may_be(Kind::list)) {
    std::tie(both.item, both.places, both.has_items) =
        std::tie(right->item, right->places, right->has_items);
  }
  if (right->may_be(Kind::dict) && left->may_be(Kind::dict)) {
    unite_dicts(both, *right);
  } else if (right->may_be(Kind::dict)) {
    std::tie(both.fields, both.other_key, both.other_item) =
        std::tie(right->fields, right->other_key, right->other_item);
  }
  return finished(std::move(both));
}

bool includes(const TypePtr& wide, const TypePtr& narrow) {
  if (!narrow || wide == narrow) return true;
  if (!wide) return false;
  if (wide->is_unknown || narrow->is_unknown) return wide->is_unknown;
  if ((narrow->kinds & ~wide->kinds) != 0) return false;
  if (wide->values) {
    const auto is_there = [&](const Value& one) { return has_value(*wide->values, one); };
    return narrow->values && std::ranges::all_of(*narrow->values, is_there);
  }
  return (!narrow->may_be(Kind::list) || includes_list(*wide, *narrow)) &&
         (!narrow->may_be(Kind::dict) || includes_dict(*wide, *narrow));
}

TypePtr widened(const TypePtr& type) {
  if (!type || type->is_unknown || type->kinds <= (bit_of(Kind::none) | bit_of(Kind::boolean)))
    return type;
  Type wide = *type;
  wide.values.reset();
  for (TypePtr* inner : {&wide.item, &wide.other_key, &wide.other_item}) *inner = widened(*inner);
  for (TypePtr& place : wide.places) place = widened(place);
  for (Type::Field& field : wide.fields) field.type = widened(field.type);
  return finished(std::move(wide));
}

TypePtr restricted(const TypePtr& type, uint8_t kinds) {
  if (!type || type->is_unknown || (type->kinds & ~kinds) == 0) return type;
  Type part = *type;
  part.kinds &= kinds;
  if (part.is_only(Kind::none)) return type_of(Kind::none);
  if (part.values)
    std::erase_if(*part.values, [&](const Value& one) { return !part.may_be(one.kind()); });
  return finished(std::move(part));
}

TypePtr with_truth(const TypePtr& type, bool truth) {
  if (type->is_unknown) return type;
  if (type->values) {
    Value::List kept = *type->values;
    return std::erase_if(kept, [&](const Value& one) { return one.is_true() != truth; }) == 0
               ? type
               : type_among(kept);
  }
  if (truth) {
    Type part = *type;
    part.kinds &= ~bit_of(Kind::none) & ~(part.item ? 0 : bit_of(Kind::list));
    part.has_items = true;
    return finished(std::move(part));
  }
  Value::List kept;
  const bool has_entries = std::ranges::any_of(type->fields, &Type::Field::is_certain);
  for (const Value& one : Value::List{{}, false, 0, 0.0, "", Value::list(), Value::dict()}) {
    const bool is_ruled_out =
        one.is(Kind::list) ? type->has_items : one.is(Kind::dict) && has_entries;
    if (type->may_be(one.kind()) && !is_ruled_out) kept.push_back(one);
  }
  return type_among(kept);
}

TypePtr key_of(const Type& type) {
  if (type.is_unknown) return unknown_type();
  TypePtr all = type.other_key;
  for (const Type::Field& field : type.fields) all = either(all, type_of(Value(field.name)));
  return all;
}

TypePtr entry_of(const Type& type) {
  if (type.is_unknown) return unknown_type();
  TypePtr all = type.other_item;
  for (const Type::Field& field : type.fields) all = either(all, field.type);
  return all;
}

TypePtr element_of(const TypePtr& type) {
  if (type->is_unknown) return type;
  TypePtr all = type->may_be(Kind::list) ? type->item : nullptr;
  if (type->may_be(Kind::dict)) all = either(all, key_of(*type));
  return type->may_be(Kind::text) ? either(all, type_of(Kind::text)) : all;
}

std::string description_of(const TypePtr& type) {
  if (!type || type->is_unknown) return type ? "anything" : "nothing";
  std::vector<std::string> parts;
  if (type->values) {
    for (const Value& value : *type->values) parts.push_back(shown(value));
  } else {
    for (int kind = kKinds - 1; kind >= 0; --kind)
      if (type->may_be(static_cast<Kind>(kind)))
        parts.emplace_back(name_of(static_cast<Kind>(kind)));
    parts[0].insert(0, "any ");
  }
  constexpr size_t kLongest = 300;
  return abridged(fmt::format("{}", fmt::join(parts, " or ")), kLongest);
}

}  // namespace sunward::agent
