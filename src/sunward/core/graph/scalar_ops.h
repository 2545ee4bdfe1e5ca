#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "sunward/dtype.h"

namespace sunward {

/// The scalar operations. Operands share one type, which is also the result's, except that
/// comparisons give a boolean. On floats they follow IEEE 754, and `min` and `max` keep a NaN.
/// On integers they wrap; `div` truncates, `rem` has the dividend's sign, and both give 0 for a
/// zero divisor. The bit operations are also the logical ones. `round` takes ties to even.
// clang-format off
enum class Op : uint8_t {
  neg, abs, floor, ceil, round, sqrt, exp, expm1, log, log1p, tanh, erf, erfc,
  sin, cos, tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh, bit_not,
  add, sub, mul, div, rem, pow, copysign, min, max, equal, less, less_equal,
  bit_and, bit_or, bit_xor, shift_left, shift_right,
};
// clang-format on

enum class CostClass : uint8_t { simple, divide, transcendental };

struct OpInfo {
  std::string_view name;
  int arity = 0;
  CostClass cost = CostClass::simple;
  /// The meaning on floats, in fp64, or null where it takes none. Unary ones ignore `b`.
  double (*on_reals)(double a, double b) = nullptr;
  /// The meaning on integers and booleans, before wrapping to `type`; null where it takes none.
  int64_t (*on_integers)(int64_t a, int64_t b, DType type) = nullptr;
};

const OpInfo& info(Op op);
std::optional<Op> parse_op(std::string_view name);
constexpr bool is_comparison(Op op) { return op >= Op::equal && op <= Op::less_equal; }

/// The result for operands of `type`. Floats are not rounded to `type`.
Scalar apply(Op op, DType type, Scalar a, Scalar b = {});

/// How a reduction joins values. The arg ones give the first position of the extreme, or of a NaN.
enum class Reducer : uint8_t { sum, product, min, max, argmin, argmax };

std::string_view name_of(Reducer reducer);
std::optional<Reducer> parse_reducer(std::string_view name);
constexpr bool finds_position(Reducer reducer) { return reducer >= Reducer::argmin; }
/// The operation that joins two values, and the value of an empty reduction. For argmin and
/// argmax, those of the extreme itself.
Op combiner_of(Reducer reducer);
Scalar identity_of(Reducer reducer, DType type);

}  // namespace sunward
