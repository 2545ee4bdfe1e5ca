#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Text that a tool printed for people, in their own locale.

namespace sunward::profile {

/// Without their ends, of any system. The first is line 1.
std::vector<std::string_view> lines_of(std::string_view text);

/// One line of CSV.
std::vector<std::string> fields_of(std::string_view line, char separator);

/// Whether one file's numbers have a decimal point or a decimal comma.
class NumberStyle {
 public:
  /// Show it every number first, since "1.234" can be either.
  void notice(std::string_view number);
  /// Groups may be of any length, and set apart by the other sign or by any space.
  std::optional<double> read(std::string_view number) const;

 private:
  bool has_decimal_comma_ = false;
};

}  // namespace sunward::profile
