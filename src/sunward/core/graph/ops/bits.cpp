#include "sunward/core/graph/ops/bits.h"

#include <array>
#include <cmath>

#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/shapes.h"
#include "sunward/error.h"

namespace sunward::ops {
namespace {

/// The fields of a float's bits.
struct FloatFields {
  int width;
  int fraction_bits = 23;
  int bias = 127;

  explicit FloatFields(DType type) : width(bits_of(type)) {
    if (type == DType::f64) std::tie(fraction_bits, bias) = std::pair(52, 1023);
    if (is_short_float(type))
      std::tie(fraction_bits, bias) =
          std::pair(format_of(type).fraction_bits, format_of(type).bias);
  }

  int64_t exponents() const { return int64_t{1} << (width - 1 - fraction_bits); }
};

DType unsigned_of(DType type) {
  if (type == DType::boolean) return DType::u8;
  return parse_dtype("u" + std::to_string(bits_of(type))).value();
}

Expr shifted(const Expr& x, int left) {
  return apply(left < 0 ? Op::shift_right : Op::shift_left, x, like(x, std::abs(left)));
}

Expr looked_up_in(const Builder& b, TensorId table, const Expr& position) {
  return indirect_load(table, b.type(table), {0}, {0}, {cast(position, DType::i64)});
}

/// What a leading 1 is worth at each exponent.
TensorId powers_of_two(Builder& b, const FloatFields& fields, DType type) {
  std::vector<double> powers(fields.exponents());
  for (int i = 0; i < std::ssize(powers); ++i)
    powers[i] = std::ldexp(1.0, std::max(i, 1) - fields.bias);
  return b.constant(Array::of_reals(type, {fields.exponents()}, powers));
}

Expr code_of(double value, DType type) {
  int64_t code = 0;
  write_scalar(type, &code, 0, {.real = value});
  return constant(unsigned_of(type), {.integer = code});
}

TensorId short_float_from_bits(Builder& b, TensorId bits, DType type) {
  const Array all(DType::f32, {int64_t{1} << bits_of(type)});
  for (int64_t code = 0; code < all.size(); ++code) all.set(code, read_scalar(type, &code, 0));
  const TensorId table = b.constant(all);
  return unary(b, bits, [&](const Expr& code) { return cast(looked_up_in(b, table, code), type); });
}

TensorId float_from_bits(Builder& b, TensorId bits, DType type) {
  if (is_short_float(type)) return short_float_from_bits(b, bits, type);
  const FloatFields fields(type);
  const TensorId powers = powers_of_two(b, fields, type);
  return unary(b, bits, [&](const Expr& code) {
    const int upper = fields.width - fields.fraction_bits;
    const Expr exponent = shifted(shifted(code, 1), -fields.fraction_bits - 1);
    const Expr digits = cast(shifted(shifted(code, upper), -upper), type);
    const Expr fraction = scaled(digits, std::ldexp(1.0, -fields.fraction_bits));
    const Expr leading = cast(apply(Op::min, exponent, like(code, 1)), type);
    const Expr size = (leading + fraction) * looked_up_in(b, powers, exponent);
    const Expr is_nan = apply(Op::less, code_of(INFINITY, type), shifted(shifted(code, 1), -1));
    const Expr value = select(is_nan, like(size, NAN), size);
    return select(cast(shifted(code, 1 - fields.width), DType::boolean), -value, value);
  });
}

TensorId bits_of_float(Builder& b, TensorId x) {
  const DType type = b.type(x);
  const DType word = unsigned_of(type);
  const FloatFields fields(type);
  x = widened(b, x);
  const TensorId powers = powers_of_two(b, fields, b.type(x));
  const TensorId exponents = unary(b, x, [&](const Expr& value) {
    const Expr size = apply(Op::abs, value);
    const Expr estimate = apply(Op::round, scaled(apply(Op::log, size), 1 / std::log(2)));
    const Expr nearest = cast(
        clamp(estimate + like(size, fields.bias), 1, static_cast<double>(fields.exponents() - 1)),
        DType::i32);
    const Expr is_over = apply(Op::less, size, looked_up_in(b, powers, nearest));
    return apply(Op::max, nearest - cast(is_over, DType::i32), like(nearest, 1));
  });
  return binary(b, x, exponents, [&](const Expr& value, const Expr& exponent) {
    const Expr size = apply(Op::abs, value);
    // The leading 1 carries into the exponent, and a subnormal number has none.
    const Expr digits =
        scaled(size / looked_up_in(b, powers, exponent), std::ldexp(1.0, fields.fraction_bits));
    const Expr finite = shifted(cast(exponent - like(exponent, 1), word), fields.fraction_bits) +
                        cast(apply(Op::round, digits), word);
    const Expr code = select(apply(Op::less, size, like(size, INFINITY)), finite,
                             select(is_nan(size), code_of(NAN, type), code_of(INFINITY, type)));
    const Expr is_negative =
        apply(Op::less, apply(Op::copysign, like(size, 1), value), like(size, 0));
    return apply(Op::bit_or, code, shifted(cast(is_negative, word), fields.width - 1));
  });
}

}  // namespace

TensorId bit_cast(Builder& b, TensorId x, DType type) {
  const DType from = b.type(x);
  if (from == type) return x;
  if (unsigned_of(from) != unsigned_of(type)) {
    throw InputError("a bit cast expects types of one width, found {} and {}", numpy_name_of(from),
                     numpy_name_of(type));
  }
  const TensorId bits = is_float(from) ? bits_of_float(b, x) : cast_to(b, x, unsigned_of(from));
  return is_float(type) ? float_from_bits(b, bits, type) : cast_to(b, bits, type);
}

TensorId next_after(Builder& b, TensorId x, TensorId goal) {
  const DType type = b.type(x);
  const TensorId bits =
      elementwise(b, {x, goal, bits_of_float(b, x)}, [&](const std::vector<Expr>& e) {
        const Expr one = like(e[2], 1);
        const Expr falls = apply(Op::less, e[1], e[0]);
        const Expr shrinks = apply(Op::bit_xor, falls, apply(Op::less, e[0], like(e[0], 0)));
        const Expr least = shifted(cast(falls, one.type()), bits_of(type) - 1) + one;
        return select(apply(Op::equal, e[0], like(e[0], 0)), least,
                      select(shrinks, e[2] - one, e[2] + one));
      });
  return elementwise(b, {x, goal, float_from_bits(b, bits, type)}, [](const std::vector<Expr>& e) {
    const Expr moves = apply(Op::bit_or, apply(Op::less, e[0], e[1]), apply(Op::less, e[1], e[0]));
    return select(moves, e[2], select(is_nan(e[0]), e[0], e[1]));
  });
}

// A formula is a tree, which each round more than doubles. So four rounds are a node for each word.
Pair threefry(Builder& b, const Pair& key, const Pair& counter) {
  constexpr std::array kRotations{13, 15, 26, 6, 17, 29, 16, 24};
  Pair state{binary(b, counter.first, key.first, Op::add),
             binary(b, counter.second, key.second, Op::add)};
  for (size_t group = 0; group < 5; ++group) {
    const auto word = [&](size_t which) {
      return elementwise(
          b, {state.first, state.second, key.first, key.second}, [&](std::vector<Expr> e) {
            for (size_t round = 4 * group; round < 4 * (group + 1); ++round) {
              const int turn = kRotations[round % kRotations.size()];
              e[0] = e[0] + e[1];
              e[1] = apply(Op::bit_xor, e[0],
                           apply(Op::bit_or, shifted(e[1], turn), shifted(e[1], turn - 32)));
            }
            const std::array keys{
                e[2], e[3],
                apply(Op::bit_xor, apply(Op::bit_xor, e[2], e[3]), like(e[2], 0x1BD11BDA))};
            const Expr sum = e[which] + keys[(group + 1 + which) % 3];
            return which == 0 ? sum : sum + like(sum, static_cast<double>(group + 1));
          });
    };
    state = {word(0), word(1)};
  }
  return state;
}

}  // namespace sunward::ops
