#include "sunward/systems/agent/language/value.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include "sunward/systems/agent/language/fault.h"
#include "sunward/systems/agent/language/text.h"

namespace sunward::agent {
namespace {

constexpr int kDeepestValue = 64;

/// Equal for keys that Python takes for one, such as 1, 1.0 and True.
std::string key_text(const Value& key) {
  if (key.is(Kind::text)) return "'" + key.text();
  if (key.is(Kind::list) || key.is(Kind::dict))
    throw TypeFault("a {} cannot be a key", name_of(key.kind()));
  if (key.is_whole()) return std::to_string(key.integer());
  if (key.is(Kind::real) && key.real() == std::floor(key.real()))
    return fmt::format("{:.0f}", key.real() + 0.0);
  return source_of(key);
}

template <class Contents>
Contents& unshared(std::shared_ptr<Contents>& contents) {
  if (contents.use_count() > 1) contents = std::make_shared<Contents>(*contents);
  return *contents;
}

/// Wide enough for every int64 and every double.
long double exactly(const Value& number) {
  return number.is_whole() ? static_cast<long double>(number.integer()) : number.real();
}

template <class Equal>
bool equal_by(const Value& left, const Value& right, Equal equal) {
  if (left.is_number() && right.is_number()) return exactly(left) == exactly(right);
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::text)) return left.text() == right.text();
  if (left.is(Kind::list)) return std::ranges::equal(left.items(), right.items(), equal);
  if (left.is(Kind::none)) return true;
  return left.entries().size() == right.entries().size() &&
         std::ranges::all_of(left.entries(), [&](const auto& entry) {
           const Value* other = right.find(entry.first);
           return other != nullptr && equal(entry.second, *other);
         });
}

std::string quoted_text(const std::string& text) {
  const bool has_only_single = text.find('\'') != text.npos && text.find('"') == text.npos;
  const char mark = has_only_single ? '"' : '\'';
  std::string source(1, mark);
  for (const char c : text) {
    if (const size_t at = std::string_view("\n\r\t").find(c); at != text.npos) {
      source += {'\\', "nrt"[at]};
    } else if (c == mark || c == '\\') {
      source += {'\\', c};
    } else if (static_cast<unsigned char>(c) < ' ' || c == '\x7f') {
      source += fmt::format("\\x{:02x}", static_cast<int>(c));
    } else {
      source += c;
    }
  }
  return source + mark;
}

}  // namespace

/// Kept as a container changes, so that no limit needs a walk over it.
struct Value::Extent {
  size_t weight = 0;
  int depth = 1;

  void add(size_t item_weight, int item_depth) {
    weight += kItemWeight + item_weight;
    depth = std::max(depth, item_depth + 1);
    check_weight(static_cast<double>(weight));
    if (depth > kDeepestValue) throw PlanFault("a value is nested over {} deep", kDeepestValue);
  }
};

struct Value::Sequence : Extent {
  List items;
};

struct Value::Mapping : Extent {
  Entries entries;
  std::unordered_map<std::string, size_t> places;
};

std::string_view name_of(Kind kind) {
  constexpr std::array kNames = {"None", "bool", "int", "float", "str", "list", "dict"};
  return kNames.at(static_cast<size_t>(kind));
}

void check_weight(double weight) {
  if (weight > kHeaviestValue)
    throw PlanFault("a value would pass the limit of {} MiB of text, or {} items",
                    kHeaviestValue >> 20, kHeaviestValue / kItemWeight);
}

Value::Value(double real) : data_(real) {
  if (std::isnan(real)) throw PlanFault("this gives NaN");
}

Value::Value(std::string text) : data_(std::make_shared<const std::string>(std::move(text))) {
  check_weight(static_cast<double>(weight()));
}

Value Value::list(List items) {
  auto contents = std::make_shared<Sequence>();
  for (const Value& item : items) contents->add(item.weight(), item.depth());
  contents->items = std::move(items);
  Value made;
  made.data_ = std::move(contents);
  return made;
}

Value Value::dict(const Entries& entries) {
  Value made;
  made.data_ = std::make_shared<Mapping>();
  for (const auto& [key, item] : entries) made.set(key, item);
  return made;
}

bool Value::is_true() const {
  if (is_number()) return real() != 0;
  return weight() > 0;
}

void Value::refuse_as(std::string_view wanted) const {
  throw TypeFault("expected {}, but found {}", wanted, name_of(kind()));
}

int64_t Value::integer() const {
  if (!is_whole()) refuse_as("int");
  return is(Kind::boolean) ? static_cast<int64_t>(std::get<bool>(data_)) : std::get<int64_t>(data_);
}

double Value::real() const {
  if (!is_number()) refuse_as("a number");
  return is_whole() ? static_cast<double>(integer()) : std::get<double>(data_);
}

const std::string& Value::text() const {
  if (!is(Kind::text)) refuse_as("str");
  return *std::get<std::shared_ptr<const std::string>>(data_);
}

const Value::List& Value::items() const {
  if (!is(Kind::list)) refuse_as("list");
  return std::get<std::shared_ptr<Sequence>>(data_)->items;
}

const Value::Entries& Value::entries() const {
  if (!is(Kind::dict)) refuse_as("dict");
  return std::get<std::shared_ptr<Mapping>>(data_)->entries;
}

const Value* Value::find(const Value& key) const {
  if (!is(Kind::dict)) return nullptr;
  const Mapping& own = *std::get<std::shared_ptr<Mapping>>(data_);
  const auto place = own.places.find(key_text(key));
  return place == own.places.end() ? nullptr : &own.entries[place->second].second;
}

const Value& Value::operator[](const char* key) const {
  static const Value none;
  const Value* found = find(key);
  return found == nullptr ? none : *found;
}

void Value::append(Value item) {
  if (!is(Kind::list)) refuse_as("list");
  Sequence& own = unshared(std::get<std::shared_ptr<Sequence>>(data_));
  own.add(item.weight(), item.depth());
  own.items.push_back(std::move(item));
}

void Value::set_item(size_t index, Value item) {
  Sequence& own = unshared(std::get<std::shared_ptr<Sequence>>(data_));
  own.weight -= kItemWeight + own.items.at(index).weight();
  own.add(item.weight(), item.depth());
  own.items[index] = std::move(item);
}

void Value::set(const Value& key, Value item) {
  if (!is(Kind::dict)) refuse_as("dict");
  Mapping& own = unshared(std::get<std::shared_ptr<Mapping>>(data_));
  const auto [place, is_new] = own.places.emplace(key_text(key), own.entries.size());
  if (is_new) own.entries.emplace_back(key, Value());
  auto& [kept_key, kept] = own.entries[place->second];
  if (!is_new) own.weight -= kItemWeight + kept_key.weight() + kept.weight();
  own.add(kept_key.weight() + item.weight(), item.depth());
  kept = std::move(item);
}

size_t Value::weight() const {
  if (is(Kind::list)) return std::get<std::shared_ptr<Sequence>>(data_)->weight;
  if (is(Kind::dict)) return std::get<std::shared_ptr<Mapping>>(data_)->weight;
  return is(Kind::text) ? text().size() : 0;
}

int Value::depth() const {
  if (is(Kind::list)) return std::get<std::shared_ptr<Sequence>>(data_)->depth;
  return is(Kind::dict) ? std::get<std::shared_ptr<Mapping>>(data_)->depth : 0;
}

bool operator==(const Value& left, const Value& right) {
  return equal_by(left, right, std::equal_to<Value>());
}

bool same(const Value& left, const Value& right) {
  return left.is(Kind::boolean) == right.is(Kind::boolean) && equal_by(left, right, same);
}

bool is_less(const Value& left, const Value& right) {
  if (left.is_number() && right.is_number()) return exactly(left) < exactly(right);
  // UTF-8 sorts as its code points do.
  if (left.is(Kind::text) && right.is(Kind::text)) return left.text() < right.text();
  if (!left.is(Kind::list) || !right.is(Kind::list))
    throw TypeFault("{} and {} have no order", name_of(left.kind()), name_of(right.kind()));
  const auto [ours, theirs] = std::ranges::mismatch(left.items(), right.items());
  if (theirs == right.items().end()) return false;
  return ours == left.items().end() || is_less(*ours, *theirs);
}

std::string source_of(const Value& value) {
  std::vector<std::string> parts;
  switch (value.kind()) {
    case Kind::none: return "None";
    case Kind::boolean: return value.is_true() ? "True" : "False";
    case Kind::integer: return std::to_string(value.integer());
    case Kind::real: {
      const std::string digits = fmt::format("{}", value.real());
      return digits.find_first_of(".en") == digits.npos ? digits + ".0" : digits;
    }
    case Kind::text: return quoted_text(value.text());
    case Kind::list:
      for (const Value& item : value.items()) parts.push_back(source_of(item));
      return fmt::format("[{}]", fmt::join(parts, ", "));
    case Kind::dict: break;
  }
  for (const auto& [key, item] : value.entries())
    parts.push_back(source_of(key) + ": " + source_of(item));
  return fmt::format("{{{}}}", fmt::join(parts, ", "));
}

std::string text_of(const Value& value) {
  return value.is(Kind::text) ? value.text() : source_of(value);
}

std::string shown(const Value& value) {
  constexpr size_t kLongest = 200;
  return abridged(source_of(value), kLongest);
}

}  // namespace sunward::agent
