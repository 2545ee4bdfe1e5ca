#include "sunward/analysis/profile/readers/printed_text.h"

#include <csv.h>

#include <algorithm>

#include "sunward/core/base/quantity.h"

namespace sunward::profile {
namespace {

/// Without the spaces and apostrophes that some locales group digits with.
std::string ungrouped(std::string_view number) {
  std::string text(number);
  for (const std::string_view gap : {" ", "'", "\u00a0", "\u202f", "\u2019"}) {
    for (size_t at = 0; (at = text.find(gap, at)) != std::string::npos;) text.erase(at, gap.size());
  }
  return text;
}

constexpr size_t kLongestNumber = 64;

}  // namespace

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    lines.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size()));
  }
  return lines;
}

std::vector<std::string> fields_of(std::string_view line, char separator) {
  std::vector<std::string> fields;
  const auto keep = [](void* field, size_t size, void* all) {
    static_cast<std::vector<std::string>*>(all)->emplace_back(
        size == 0 ? "" : static_cast<const char*>(field), size);
  };
  csv_parser parser{};
  csv_init(&parser, 0);
  csv_set_delim(&parser, separator);
  csv_set_space_func(&parser, [](unsigned char c) { return int{c == ' '}; });
  csv_parse(&parser, line.data(), line.size(), keep, nullptr, &fields);
  csv_fini(&parser, keep, nullptr, &fields);
  csv_free(&parser);
  return fields;
}

void NumberStyle::notice(std::string_view number) {
  if (number.size() > kLongestNumber) return;
  const std::string text = ungrouped(number);
  const size_t last = text.find_last_of(".,");
  if (last == std::string::npos || text.find_first_not_of("0123456789.,") != std::string::npos)
    return;
  const bool ends_as_a_group = text.size() - last == 4;
  // A version, such as 12.4.1, has neither the groups nor the fraction.
  has_decimal_comma_ |= text[last] == ','
                            ? text.find('.') < last || (text.find(',') == last && !ends_as_a_group)
                            : text.find('.') < last && ends_as_a_group;
}

std::optional<double> NumberStyle::read(std::string_view number) const {
  if (number.size() > kLongestNumber) return std::nullopt;
  std::string text = ungrouped(number);
  std::erase(text, has_decimal_comma_ ? '.' : ',');
  std::ranges::replace(text, ',', '.');
  return parse_number(text);
}

}  // namespace sunward::profile
