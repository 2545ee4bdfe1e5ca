// What terms do with numbers. A decimal is an i64, and says so when that is too little.
#pragma once

#include "block.h"

constexpr u64 kSign = 1ULL << 63;
constexpr u64 kInfinityBits = 0x7ff0000000000000ULL;

// For memory that the running kernel does not change.
template <class T>
FUNCTION T load(u64 address, i64 index) {
  return __ldg((const T*)address + index);
}

template <class T>
FUNCTION u64 bits_of(T value) {
  return (u64)value;
}
FUNCTION u64 bits_of(f32 value) { return as_uint(value); }
FUNCTION u64 bits_of(f64 value) { return __double_as_longlong(value); }
FUNCTION f64 as_double(u64 bits) { return __longlong_as_double(bits); }

// A key's word has the order and the equality of its values: zeros are one, and NaNs are one and
// the greatest.
template <class T>
FUNCTION u64 word_of(T value) {
  return (u64)(i64)value ^ kSign;
}
FUNCTION u64 word_of(u64 value) { return value; }
FUNCTION u64 word_of(f64 value) {
  const u64 size = bits_of(value) & ~kSign;
  if (size > kInfinityBits) return kSign + kInfinityBits + (1ULL << 51);
  return (i64)bits_of(value) < 0 ? kSign - size : kSign + size;
}
FUNCTION u64 word_of(f32 value) { return word_of((f64)value); }

template <class T>
FUNCTION bool same(T a, T b) {
  return word_of(a) == word_of(b);
}
template <class T>
FUNCTION bool precedes(T a, T b) {
  return word_of(a) < word_of(b);
}

// The order of `min` and `max`, in which the two zeros stay apart. Both ends are NaNs.
FUNCTION u64 rank_of(f64 value) {
  const u64 bits = bits_of(value);
  return (i64)bits < 0 ? ~bits : bits | kSign;
}
FUNCTION f64 with_rank(u64 rank) { return as_double((i64)rank < 0 ? rank ^ kSign : ~rank); }

FUNCTION u64 mixed(u64 word) {
  word = (word ^ word >> 32) * 0x9e3779b97f4a7c15ULL;
  word = (word ^ word >> 29) * 0xbf58476d1ce4e5b9ULL;
  return word ^ word >> 32;
}

// A divisor of zero gives any value, and the least integer over -1 wraps.
FUNCTION i64 quotient(i64 a, i64 b, bool floors) {
  if (b == 0 || b == -1) return 0 - (u64)a;
  return (a / b) - (floors && a % b != 0 && (a ^ b) < 0);
}
FUNCTION u64 quotient(u64 a, u64 b, bool) { return b == 0 ? 0 : a / b; }

FUNCTION i64 checked_sum(i64 a, i64 b, u32& status) {
  const i64 sum = (u64)a + (u64)b;
  if (((a ^ sum) & (b ^ sum)) < 0) status |= kTooWide;
  return sum;
}
FUNCTION i64 checked_product(i64 a, i64 b, u32& status) {
  const i64 product = (u64)a * (u64)b;
  if (__mul64hi(a, b) != product >> 63) status |= kTooWide;
  return product;
}
FUNCTION i64 checked_signed(u64 value, u32& status) {
  if ((i64)value < 0) status |= kTooWide;
  return value;
}
// From the sums of the values' upper and lower 32 bits.
FUNCTION i64 joined_halves(i64 upper, u64 lower, u32& status) {
  return checked_product(upper + (i64)(lower >> 32), 1LL << 32, status) | (u32)lower;
}

FUNCTION u64 magnitude_of(i64 value) { return value < 0 ? 0 - (u64)value : value; }

// The quotient of 128 bits, whose upper half is below a divisor of at most 2^63.
FUNCTION u64 long_quotient(u64 upper, u64 lower, u64 divisor) {
#pragma unroll 1
  for (int bit = 0; bit < 64; ++bit) {  // The quotient takes the place of the lower half.
    upper = upper << 1 | lower >> 63;
    lower = lower << 1 | (upper >= divisor);
    if (upper >= divisor) upper -= divisor;
  }
  return lower;
}

// `a * b / divisor`, with ties rounded to even.
FUNCTION i64 scaled_product(i64 a, i64 b, i64 divisor, u32& status) {
  if (divisor == 1) return checked_product(a, b, status);
  const u64 whole = magnitude_of(divisor);
  const u64 lower = magnitude_of(a) * magnitude_of(b),
            upper = __umul64hi(magnitude_of(a), magnitude_of(b));
  if (upper >= whole) {
    status |= divisor == 0 ? kZeroDivisor : kTooWide;
    return 0;
  }
  const u64 times = upper == 0 ? lower / whole : long_quotient(upper, lower, whole);
  const u64 rest = lower - (times * whole);
  const bool rounds_up = rest > whole - rest || (rest == whole - rest && times % 2 == 1);
  const i64 rounded = checked_signed(checked_signed(times, status) + (u64)rounds_up, status);
  return (a ^ b ^ divisor) < 0 ? 0 - (u64)rounded : rounded;
}

struct CivilDate {
  i32 year, month, day;
};

// As in expressions/casts.cpp, which explains it.
FUNCTION CivilDate civil_date(i64 days_since_1970) {
  constexpr u32 kDaysInEra = 146097, kErasBack = 14000;
  const u32 days = (u32)days_since_1970 + 719468 + (kErasBack * kDaysInEra);
  const u32 of_era = days % kDaysInEra;
  const u32 century = ((4 * of_era) + 3) / kDaysInEra;
  const u32 of_century = of_era - (century * 36524);
  const u32 year = ((4 * of_century) + 3) / 1461;
  const u32 of_year = of_century - (1461 * year / 4);
  const u32 month = ((5 * of_year) + 2) / 153;
  return {(i32)((((days / kDaysInEra) - kErasBack) * 400) + (century * 100) + year + (month >= 10)),
          (i32)(month < 10 ? month + 3 : month - 9),
          (i32)(of_year - (((153 * month) + 2) / 5) + 1)};
}
