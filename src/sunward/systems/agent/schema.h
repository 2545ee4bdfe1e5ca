#pragma once

#include <optional>
#include <string>

#include "sunward/systems/agent/language/value.h"

namespace sunward::agent {

/// A JSON Schema, or a part of one. None and `true` allow everything.
class Schema {
 public:
  Schema() = default;
  explicit Schema(const Value& whole) : own_(whole), root_(whole) {}

  const Value& json() const { return own_; }
  const Value& operator[](const char* keyword) const { return own_[keyword]; }
  Schema part(const Value& inner) const;

  /// What `$ref` and `allOf` name, each of which a value must fit too.
  std::vector<Schema> conjuncts() const;
  /// Those of `anyOf` or `oneOf`.
  std::vector<Schema> alternatives() const;
  /// Whether `type` admits the kind. A number admits an int.
  bool admits(Kind kind) const;
  /// Of `enum` or `const`.
  std::optional<Value::List> members() const;
  Schema item(size_t index) const;
  /// That of the property, or else that of additional ones.
  Schema field(const Value& name) const;
  Value::List required() const;

  /// Why the value does not fit, if it does not. `where` names it.
  std::optional<std::string> misfit(const Value& value, const std::string& where) const;

  /// Throws InputError for a keyword that is malformed, or a reference that leads nowhere.
  void validate() const;

 private:
  Value own_;
  Value root_;
};

}  // namespace sunward::agent
