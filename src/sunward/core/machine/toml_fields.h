#pragma once

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cmath>
#include <sstream>
#include <string>
#include <vector>

#include "sunward/core/base/quantity.h"
#include "sunward/error.h"

// Reading the TOML files that users write. Each refusal is an InputError with its line.

namespace sunward::toml_file {

constexpr int64_t kMaxCount = 1 << 20;
constexpr int64_t kMaxBytes = int64_t{1} << 60;
/// The TOML parser recurses on dotted keys, so the size also limits its depth.
constexpr int64_t kMaxFileBytes = 16 << 10;

[[noreturn]] inline void refuse(const toml::source_region& where, std::string_view cause) {
  throw InputError("line {}: {}", where.begin.line, cause);
}

inline toml::table parse(std::string_view text, std::string_view kind) {
  if (std::ssize(text) > kMaxFileBytes) {
    throw InputError("is past the limit of {} bytes for {}", kMaxFileBytes, kind);
  }
  try {
    return toml::parse(text.empty() ? "\n" : text);
  } catch (const toml::parse_error& error) {
    refuse(error.source(), fmt::format("this is not TOML: {}", printable(error.description())));
  }
}

inline std::string quoted(const std::string& text) {
  std::ostringstream out;
  out << toml::toml_formatter(toml::value(text), toml::format_flags::allow_unicode_strings);
  return out.str();
}

/// The values of one table, each checked as it is read.
class Fields {
 public:
  explicit Fields(const toml::table& table) : table_(table) {}

  void allow_only(std::initializer_list<std::string_view> keys) const {
    for (const auto& [key, value] : table_) {
      if (std::ranges::count(keys, key.str()) > 0) continue;
      refuse(key.source(), fmt::format("{} is not a known key; here they are {}", quote(key.str()),
                                       fmt::join(keys, ", ")));
    }
  }

  bool has(std::string_view key) const { return table_.contains(key); }

  void require(bool holds, std::string_view key, std::string_view expected) const {
    if (!holds) refuse(at(key).source(), fmt::format("{} must be {}", printable(key), expected));
  }

  std::string text(std::string_view key) const {
    require(at(key).is_string(), key, "text in quotes");
    return at(key).value_or(std::string());
  }

  bool flag(std::string_view key) const {
    require(!has(key) || at(key).is_boolean(), key, "true or false");
    return table_[key].value_or(false);
  }

  int64_t whole(std::string_view key, int64_t most) const {
    const int64_t value = at(key).is_number() ? at(key).value_or(int64_t{0}) : 0;
    require(value >= 1 && value <= most, key, fmt::format("a whole number from 1 to {}", most));
    return value;
  }

  int count(std::string_view key) const {
    return has(key) ? static_cast<int>(whole(key, kMaxCount)) : 1;
  }

  std::string source() const { return has("source") ? text("source") : ""; }

  /// A number, or text with a multiple of `unit`.
  double quantity(std::string_view key, std::string_view unit, std::string_view example) const {
    if (!at(key).is_string()) return at(key).value_or(0.0);
    const std::optional<double> value = parse_quantity(text(key), unit);
    require(value.has_value(), key,
            fmt::format("in {}, such as \"{}\", not {}", unit, example, quote(text(key))));
    return value.value_or(0);
  }

  /// 0 if it is absent.
  double rate(std::string_view key, std::string_view unit) const {
    if (!has(key)) return 0;
    const double value = quantity(key, unit, fmt::format("2.5 G{}", unit));
    require(std::isfinite(value) && value >= 1, key, "a finite number, at least 1");
    return value;
  }

  int64_t bytes(std::string_view key) const {
    if (!at(key).is_string()) return whole(key, kMaxBytes);
    const double value = quantity(key, "B", "50 MiB");
    require(value >= 1 && value <= static_cast<double>(kMaxBytes), key, "from 1 B to 2^60 B");
    return std::llround(value);
  }

  template <class T>
  std::vector<T> list(std::string_view key, T (*read)(const Fields&)) const {
    require(at(key).is_array_of_tables(), key, "one or more sections in double brackets");
    std::vector<T> items;
    for (const toml::node& item : *at(key).as_array()) {
      items.push_back(read(Fields(*item.as_table())));
    }
    return items;
  }

  const toml::table& table() const { return table_; }

  Fields section(std::string_view key) const {
    require(at(key).is_table(), key, "a table");
    return Fields(*at(key).as_table());
  }

  /// Each text of a list, with its place. One text alone is a list of one.
  std::vector<const toml::value<std::string>*> texts(std::string_view key) const {
    if (at(key).is_string()) return {at(key).as_string()};
    require(at(key).is_array(), key, "a list of texts in quotes");
    std::vector<const toml::value<std::string>*> items;
    for (const toml::node& item : *at(key).as_array()) {
      require(item.is_string(), key, "a list of texts in quotes");
      items.push_back(item.as_string());
    }
    return items;
  }

  void require_version(int64_t version) const {
    require(whole("version", kMaxCount) == version, "version",
            fmt::format("{}; a later one needs a newer Sunward", version));
  }

  const toml::node& at(std::string_view key) const {
    const toml::node* value = table_.get(key);
    if (value == nullptr) refuse(table_.source(), fmt::format("{} is missing; add it", key));
    return *value;
  }

 private:
  const toml::table& table_;
};

}  // namespace sunward::toml_file
