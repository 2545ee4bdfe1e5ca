#pragma once

#include <cstdint>

#include "sunward/error.h"

namespace sunward::bound {

[[noreturn]] inline void count_overflows() {
  throw InputError("a count of operations or bytes overflows 64 bits; use smaller sizes");
}

inline int64_t exact_sum(int64_t a, int64_t b) {
  if (__builtin_add_overflow(a, b, &a)) count_overflows();
  return a;
}

inline int64_t exact_product(int64_t a, int64_t b) {
  if (__builtin_mul_overflow(a, b, &a)) count_overflows();
  return a;
}

}  // namespace sunward::bound
