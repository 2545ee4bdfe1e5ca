#include "sunward/core/base/quantity.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

namespace sunward {

std::optional<double> parse_number(std::string_view text) {
  double value = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (failure != std::errc() || end != text.data() + text.size() || !std::isfinite(value))
    return std::nullopt;
  return value;
}

std::optional<double> scale_of(std::string_view unit, std::string_view base) {
  static const std::map<std::string_view, double> large{
      {"", 1},     {"k", 1e3},     {"K", 1e3},     {"M", 1e6},     {"G", 1e9},    {"T", 1e12},
      {"P", 1e15}, {"Ki", 0x1p10}, {"Mi", 0x1p20}, {"Gi", 0x1p30}, {"Ti", 0x1p40}};
  // Only times have these, so that "mB" is an error and not a thousandth of a byte.
  static const std::map<std::string_view, double> small{
      {"", 1}, {"m", 1e-3}, {"u", 1e-6}, {"\u00b5", 1e-6}, {"\u03bc", 1e-6}, {"n", 1e-9}};
  if (!unit.ends_with(base)) return std::nullopt;
  const auto& prefixes = base == "s" || base == "second" ? small : large;
  const auto found = prefixes.find(unit.substr(0, unit.size() - base.size()));
  return found == prefixes.end() ? std::nullopt : std::optional(found->second);
}

std::optional<double> parse_quantity(std::string_view text, std::string_view base) {
  text = trimmed(text);
  const size_t end = std::min(text.find_first_not_of("0123456789.eE+-"), text.size());
  const std::optional<double> number = parse_number(text.substr(0, end));
  const std::optional<double> scale = scale_of(trimmed(text.substr(end)), base);
  return number && scale ? std::optional(*number * *scale) : std::nullopt;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

}  // namespace sunward
