#include "sunward/core/base/units.h"

#include <fmt/core.h>

#include <cmath>
#include <initializer_list>

namespace sunward {
namespace {

std::string three_digits(double value) {
  return fmt::format("{:.{}f}", value, value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2);
}

struct Scaled {
  double value;
  const char* unit;
};

/// `value` is in the first of `units`, each of which is `step` times the one before.
Scaled scaled(double value, double step, std::initializer_list<const char*> units) {
  const auto* unit = units.begin();
  for (; value >= 999.5 && unit + 1 != units.end(); ++unit) value /= step;
  return {value, *unit};
}

}  // namespace

std::string seconds_text(double seconds) {
  if (seconds == 0) return "0";
  const auto [value, unit] = scaled(seconds * 1e9, 1000, {"ns", "us", "ms", "s"});
  return fmt::format("{} {}", three_digits(value), unit);
}

std::string bytes_text(int64_t bytes) {
  const auto [value, unit] =
      scaled(static_cast<double>(bytes), 1024, {"B", "KiB", "MiB", "GiB", "TiB"});
  if (value == std::floor(value)) return fmt::format("{:.0f} {}", value, unit);
  return fmt::format("{} {}", three_digits(value), unit);
}

std::string metric_text(double amount, std::string_view unit) {
  if (amount < 999.5) return fmt::format("{:.0f} {}", amount, unit);
  const auto [value, prefix] = scaled(amount, 1000, {"", "k", "M", "G", "T", "P"});
  return fmt::format("{} {}{}", three_digits(value), prefix, unit);
}

std::string share_text(double part, double whole) {
  return whole > 0 ? fmt::format("{:.0f}%", 100 * part / whole) : "-";
}

std::string count_text(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace sunward
