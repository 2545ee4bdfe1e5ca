#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace sunward::agent {

enum class Kind : uint8_t { none, boolean, integer, real, text, list, dict };
constexpr int kKinds = 7;

/// As Python names it.
std::string_view name_of(Kind kind);

/// The most that one value may hold, where a byte of text counts 1 and an item 8.
constexpr size_t kHeaviestValue = size_t{8} << 20;
constexpr size_t kItemWeight = 8;

/// What a plan computes with: JSON's values, with Python's meaning. Copies share their contents
/// until one changes. Making one that is too large or too deep throws PlanFault.
class Value {
 public:
  using List = std::vector<Value>;
  using Entries = std::vector<std::pair<Value, Value>>;

  Value() = default;
  Value(bool boolean) : data_(boolean) {}
  Value(int integer) : data_(int64_t{integer}) {}
  Value(int64_t integer) : data_(integer) {}
  Value(double real);
  Value(std::string text);
  Value(const char* text) : Value(std::string(text)) {}
  static Value list(List items = {});
  static Value dict(const Entries& entries = {});

  Kind kind() const { return static_cast<Kind>(data_.index()); }
  bool is(Kind own) const { return kind() == own; }
  bool is_whole() const { return is(Kind::integer) || is(Kind::boolean); }
  bool is_number() const { return is_whole() || is(Kind::real); }
  bool is_true() const;

  // These throw TypeFault for another kind.
  int64_t integer() const;
  double real() const;
  const std::string& text() const;
  const List& items() const;
  const Entries& entries() const;

  /// Null if this is no dict, or lacks the key.
  const Value* find(const Value& key) const;
  /// None where `find` gives null.
  const Value& operator[](const char* key) const;

  void append(Value item);
  void set_item(size_t index, Value item);
  void set(const Value& key, Value item);

  size_t weight() const;

 private:
  struct Extent;
  struct Sequence;
  struct Mapping;

  int depth() const;
  [[noreturn]] void refuse_as(std::string_view wanted) const;

  std::variant<std::monostate, bool, int64_t, double, std::shared_ptr<const std::string>,
               std::shared_ptr<Sequence>, std::shared_ptr<Mapping>>
      data_;
};

void check_weight(double weight);

/// Python's `==`, by which True is 1.
bool operator==(const Value& left, const Value& right);
/// JSON's equality, by which it is not.
bool same(const Value& left, const Value& right);
/// Python's `<`. Throws TypeFault.
bool is_less(const Value& left, const Value& right);

/// Python's `repr` and `str`.
std::string source_of(const Value& value);
std::string text_of(const Value& value);
/// For a message: its source, shortened.
std::string shown(const Value& value);

/// Both throw InputError, the second for an infinity.
Value parse_json(std::string_view text);
std::string json_of(const Value& value);

}  // namespace sunward::agent
