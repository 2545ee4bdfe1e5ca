#pragma once

#include <optional>
#include <string_view>

// Numbers with units, as data sheets and profilers write them.

namespace sunward {

/// The whole of `text` as a finite number, with a point and perhaps an exponent.
std::optional<double> parse_number(std::string_view text);

/// How many `base` one `unit` is: 1e12 for "TB/s" and "B/s", 1024 for "KiB" and "B", 1e-3 for "ms"
/// and "s".
std::optional<double> scale_of(std::string_view unit, std::string_view base);

/// Such as "3.35 TB/s" or "10ms", in `base`.
std::optional<double> parse_quantity(std::string_view text, std::string_view base);

std::string_view trimmed(std::string_view text);

}  // namespace sunward
