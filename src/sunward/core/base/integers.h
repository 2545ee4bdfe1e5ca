#pragma once

#include <cstdint>

namespace sunward {

// Every divisor here is positive.

constexpr int64_t floor_div(int64_t a, int64_t b) { return (a / b) - (a % b < 0 ? 1 : 0); }
constexpr int64_t floor_mod(int64_t a, int64_t b) { return (a % b) + (a % b < 0 ? b : 0); }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a / b) + (a % b > 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/// Of those up to `most`, and at least 1.
constexpr int64_t largest_divisor(int64_t number, int64_t most) {
  int64_t divisor = most < number ? most : number;
  while (divisor > 1 && number % divisor != 0) --divisor;
  return divisor > 1 ? divisor : 1;
}

}  // namespace sunward
