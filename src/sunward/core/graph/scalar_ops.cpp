#include "sunward/core/graph/scalar_ops.h"

#include <array>
#include <cmath>
#include <limits>

namespace sunward {
namespace {

using Int = int64_t;
using Bits = uint64_t;

constexpr Int wrap(Bits bits) { return static_cast<Int>(bits); }
constexpr Bits bits(Int value) { return static_cast<Bits>(value); }

bool less(Int a, Int b, DType type) { return type == DType::u64 ? bits(a) < bits(b) : a < b; }

Int divide(Int a, Int b, DType type) {
  if (b == 0) return 0;
  if (type == DType::u64) return wrap(bits(a) / bits(b));
  return b == -1 ? wrap(-bits(a)) : a / b;
}

Int remainder(Int a, Int b, DType type) {
  return b == 0 ? 0 : wrap(bits(a) - (bits(divide(a, b, type)) * bits(b)));
}

Int power(Int base, Int exponent, DType type) {
  if (less(exponent, 0, type) && base != 1 && base != -1) return 0;
  Bits result = 1;
  Bits square = bits(base);
  for (Bits rest = bits(exponent); rest != 0; rest >>= 1, square *= square) {
    if ((rest & 1) != 0) result *= square;
  }
  return wrap(result);
}

Int shift_left(Int a, Int b, DType /*type*/) { return bits(b) < 64 ? wrap(bits(a) << b) : 0; }

Int shift_right(Int a, Int b, DType type) {
  if (is_signed_integer(type)) return a >> (bits(b) < 64 ? b : 63);
  return bits(b) < 64 ? wrap(bits(a) >> b) : 0;
}

template <double (*Function)(double)>
constexpr OpInfo of_reals(std::string_view name, CostClass cost = CostClass::transcendental) {
  return {name, 1, cost, [](double a, double) { return Function(a); }, nullptr};
}

constexpr CostClass kSimple = CostClass::simple;

// In the order of Op.
constexpr std::array<OpInfo, 42> kOps{{
    {"neg", 1, kSimple, [](double a, double) { return -a; },
     [](Int a, Int, DType) { return wrap(-bits(a)); }},
    {"abs", 1, kSimple, [](double a, double) { return std::abs(a); },
     [](Int a, Int, DType type) { return less(a, 0, type) ? wrap(-bits(a)) : a; }},
    of_reals<::floor>("floor", kSimple),
    of_reals<::ceil>("ceil", kSimple),
    of_reals<::nearbyint>("round", kSimple),
    of_reals<::sqrt>("sqrt", CostClass::divide),
    of_reals<::exp>("exp"),
    of_reals<::expm1>("expm1"),
    of_reals<::log>("log"),
    of_reals<::log1p>("log1p"),
    of_reals<::tanh>("tanh"),
    of_reals<::erf>("erf"),
    of_reals<::erfc>("erfc"),
    of_reals<::sin>("sin"),
    of_reals<::cos>("cos"),
    of_reals<::tan>("tan"),
    of_reals<::asin>("asin"),
    of_reals<::acos>("acos"),
    of_reals<::atan>("atan"),
    of_reals<::sinh>("sinh"),
    of_reals<::cosh>("cosh"),
    of_reals<::asinh>("asinh"),
    of_reals<::acosh>("acosh"),
    of_reals<::atanh>("atanh"),
    {"bit_not", 1, kSimple, nullptr,
     [](Int a, Int, DType type) { return type == DType::boolean ? a ^ 1 : ~a; }},
    {"add", 2, kSimple, [](double a, double b) { return a + b; },
     [](Int a, Int b, DType) { return wrap(bits(a) + bits(b)); }},
    {"sub", 2, kSimple, [](double a, double b) { return a - b; },
     [](Int a, Int b, DType) { return wrap(bits(a) - bits(b)); }},
    {"mul", 2, kSimple, [](double a, double b) { return a * b; },
     [](Int a, Int b, DType) { return wrap(bits(a) * bits(b)); }},
    {"div", 2, CostClass::divide, [](double a, double b) { return a / b; }, divide},
    {"rem", 2, CostClass::divide, [](double a, double b) { return std::fmod(a, b); }, remainder},
    {"pow", 2, CostClass::transcendental, [](double a, double b) { return std::pow(a, b); }, power},
    {"copysign", 2, kSimple, [](double a, double b) { return std::copysign(a, b); }},
    {"min", 2, kSimple, [](double a, double b) { return a < b || std::isnan(a) ? a : b; },
     [](Int a, Int b, DType type) { return less(a, b, type) ? a : b; }},
    {"max", 2, kSimple, [](double a, double b) { return a > b || std::isnan(a) ? a : b; },
     [](Int a, Int b, DType type) { return less(b, a, type) ? a : b; }},
    {"equal", 2, kSimple, [](double a, double b) { return a == b ? 1.0 : 0.0; },
     [](Int a, Int b, DType) { return static_cast<Int>(a == b); }},
    {"less", 2, kSimple, [](double a, double b) { return a < b ? 1.0 : 0.0; },
     [](Int a, Int b, DType type) { return static_cast<Int>(less(a, b, type)); }},
    {"less_equal", 2, kSimple, [](double a, double b) { return a <= b ? 1.0 : 0.0; },
     [](Int a, Int b, DType type) { return static_cast<Int>(!less(b, a, type)); }},
    {"bit_and", 2, kSimple, nullptr, [](Int a, Int b, DType) { return a & b; }},
    {"bit_or", 2, kSimple, nullptr, [](Int a, Int b, DType) { return a | b; }},
    {"bit_xor", 2, kSimple, nullptr, [](Int a, Int b, DType) { return a ^ b; }},
    {"shift_left", 2, kSimple, nullptr, shift_left},
    {"shift_right", 2, kSimple, nullptr, shift_right},
}};
static_assert(kOps.size() == static_cast<size_t>(Op::shift_right) + 1);

constexpr std::array<std::string_view, 6> kReducerNames{"sum", "product", "min",
                                                        "max", "argmin",  "argmax"};

}  // namespace

const OpInfo& info(Op op) { return kOps.at(static_cast<size_t>(op)); }

std::optional<Op> parse_op(std::string_view name) {
  for (size_t i = 0; i < kOps.size(); ++i) {
    if (kOps[i].name == name) return static_cast<Op>(i);
  }
  return std::nullopt;
}

Scalar apply(Op op, DType type, Scalar a, Scalar b) {
  const bool binary = info(op).arity == 2;
  if (is_float(type)) {
    const double result = info(op).on_reals(a.real, binary ? b.real : 0);
    return is_comparison(op) ? Scalar{.integer = result != 0 ? 1 : 0} : Scalar{.real = result};
  }
  const Scalar result{.integer = info(op).on_integers(a.integer, binary ? b.integer : 0, type)};
  return is_comparison(op) ? result : convert(result, DType::i64, type);
}

std::string_view name_of(Reducer reducer) { return kReducerNames.at(static_cast<size_t>(reducer)); }

std::optional<Reducer> parse_reducer(std::string_view name) {
  for (size_t i = 0; i < kReducerNames.size(); ++i) {
    if (kReducerNames[i] == name) return static_cast<Reducer>(i);
  }
  return std::nullopt;
}

Op combiner_of(Reducer reducer) {
  constexpr std::array kCombiners{Op::add, Op::mul, Op::min, Op::max, Op::min, Op::max};
  return kCombiners.at(static_cast<size_t>(reducer));
}

Scalar identity_of(Reducer reducer, DType type) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Op combiner = combiner_of(reducer);
  double value = combiner == Op::mul ? 1 : 0;
  if (combiner == Op::min) value = kInfinity;
  if (combiner == Op::max && type != DType::boolean) value = -kInfinity;
  return convert({.real = value}, DType::f64, type);
}

}  // namespace sunward
