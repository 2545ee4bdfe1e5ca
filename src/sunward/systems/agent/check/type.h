#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sunward/systems/agent/language/value.h"

namespace sunward::agent {

struct Type;
using TypePtr = std::shared_ptr<const Type>;

/// The values that something may have. A null TypePtr has none, as the items of an empty list do.
struct Type {
  struct Field {
    std::string name;
    TypePtr type;
    bool is_certain = false;
  };

  uint8_t kinds = 0;
  /// No schema says what it is. Anything may be tried with it, and is checked as the plan runs.
  bool is_unknown = false;
  std::optional<Value::List> values;  ///< All of them, if they are few.

  TypePtr item;                 ///< Of a list.
  std::vector<TypePtr> places;  ///< Of each item, if the list is short and its length is known.
  bool has_items = false;       ///< The list is not empty.

  std::vector<Field> fields;  ///< Of a dict.
  TypePtr other_key;          ///< Of a dict's further entries.
  TypePtr other_item;

  int depth = 0;

  bool may_be(Kind kind) const { return (kinds >> static_cast<int>(kind) & 1) != 0; }
  bool is_only(Kind kind) const { return kinds == 1 << static_cast<int>(kind); }
  const Value* constant() const { return values && values->size() == 1 ? values->data() : nullptr; }
  const Field* field(const std::string& name) const;
};

constexpr size_t kMostValues = 256;
constexpr size_t kMostPlaces = 32;

/// Fills in `depth`. A type that is nested very deeply becomes unknown.
TypePtr finished(Type type);

TypePtr unknown_type();
/// Of the answer of a tool that has no schema for it. It is unknown, but promises no field.
TypePtr undeclared_type();
/// Any value of that kind.
TypePtr type_of(Kind kind);
TypePtr type_of(const Value& value);
TypePtr type_among(const Value::List& values);
TypePtr list_of(TypePtr item, bool has_items = false);
TypePtr tuple_of(std::vector<TypePtr> places);

TypePtr either(const TypePtr& left, const TypePtr& right);
bool includes(const TypePtr& wide, const TypePtr& narrow);
/// Without its lists of values, so that a loop cannot make it grow for ever.
TypePtr widened(const TypePtr& type);

/// The part of the type that has one of these kinds.
TypePtr restricted(const TypePtr& type, uint8_t kinds);
constexpr uint8_t bit_of(Kind kind) { return 1 << static_cast<int>(kind); }
/// The part that is true, or false.
TypePtr with_truth(const TypePtr& type, bool truth);

/// Of what `for` gets from it, of a dict's keys, and of its values.
TypePtr element_of(const TypePtr& type);
TypePtr key_of(const Type& type);
TypePtr entry_of(const Type& type);

/// Such as "'a' or 'b'", or "str or None".
std::string description_of(const TypePtr& type);

}  // namespace sunward::agent
