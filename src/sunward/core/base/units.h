#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Figures for people, to three digits.

namespace sunward {

/// "2.91 ms"
std::string seconds_text(double seconds);
/// In powers of 1024: "32 KiB", "1.25 MiB".
std::string bytes_text(int64_t bytes);
/// In powers of 1000: "8.18 GFLOP" for the unit "FLOP".
std::string metric_text(double amount, std::string_view unit);
/// "56%", or "-" if there is no whole.
std::string share_text(double part, double whole);
/// "1 thread", "2 threads"
std::string count_text(int64_t count, std::string_view noun);

}  // namespace sunward
