#include "sunward/core/graph/ops/random.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "sunward/core/base/seed.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/search.h"
#include "sunward/error.h"

namespace sunward::ops {
namespace {

Expr word(uint64_t value) { return constant(DType::u64, {.integer = static_cast<int64_t>(value)}); }

/// Output number `position` of SplitMix64.
Expr split_mix(const Expr& state, const Index& position) {
  const auto folded = [](const Expr& z, int shift) {
    return apply(Op::bit_xor, z, apply(Op::shift_right, z, word(shift)));
  };
  const Expr z = state + (number(DType::u64, position + 1) * word(0x9e3779b97f4a7c15));
  return folded(folded(folded(z, 30) * word(0xbf58476d1ce4e5b9), 27) * word(0x94d049bb133111eb),
                31);
}

Expr random_word(const Draw& draw, const Index& position) {
  if (!draw.seed) return split_mix(word(0), 0);
  return split_mix(cast(*draw.seed, DType::u64) + split_mix(word(0), draw.number), position);
}

DType computed_in(DType type) { return type == DType::f64 ? type : DType::f32; }

/// (n + offset) / 2^digits, where n is the number in the first `digits` of the bits.
Expr fraction_of(const Expr& bits, int digits, DType type, double offset = 0) {
  const Expr top = apply(Op::shift_right, bits, word(64 - digits));
  const Expr real = cast(cast(top, digits < 32 ? DType::i32 : DType::i64), computed_in(type));
  return scaled(offset == 0 ? real : real + like(real, offset), std::ldexp(1.0, -digits));
}

int significant_bits(DType type) {
  if (is_short_float(type)) return format_of(type).fraction_bits + 1;
  return type == DType::f64 ? 53 : 24;
}

}  // namespace

Expr seed_input(Builder& b) {
  const Graph& graph = b.graph();
  const auto found = std::ranges::find(graph.inputs, kSeedName, [&](TensorId id) {
    return std::string_view(graph.tensor(id).name);
  });
  if (found == graph.inputs.end()) return b.at(b.input(std::string(kSeedName), DType::i64, {}), {});
  if (*found != graph.inputs.back() || b.type(*found) != DType::i64 || !b.shape(*found).empty())
    throw InputError("the name {} is kept for the seed; rename that input", quote(kSeedName));
  return b.at(*found, {});
}

Expr seed_of_turn(const Builder& b, Expr seed) {
  for (const Index& turn : b.open_turns())
    seed = cast(split_mix(cast(seed, DType::u64), turn), DType::i64);
  return seed;
}

Expr uniform_at(const Draw& draw, const Index& position, DType type) {
  // With more digits than the type has, a number could round up to 1.
  return cast(fraction_of(random_word(draw, position), significant_bits(type), type), type);
}

// Box and Muller's transform, of the two halves of one word.
Expr normal_at(const Draw& draw, const Index& position, DType type) {
  const Expr bits = random_word(draw, position);
  const int digits = type == DType::f64 ? 32 : 24;
  const Expr radius =
      apply(Op::sqrt, scaled(apply(Op::log, fraction_of(bits, digits, type, 1)), -2));
  const Expr turn = fraction_of(apply(Op::shift_left, bits, word(32)), digits, type);
  return radius * apply(Op::cos, scaled(turn, 2 * std::numbers::pi));
}

Expr exponential_at(const Draw& draw, const Index& position, DType type) {
  const int digits = significant_bits(computed_in(type)) - 1;
  return -apply(Op::log, fraction_of(random_word(draw, position), digits, type, 0.5));
}

Expr bernoulli_at(const Draw& draw, const Index& position, const Expr& probability) {
  const DType type = computed_in(probability.type());
  return apply(Op::less, uniform_at(draw, position, type), cast(probability, type));
}

Expr random_integer_at(const Draw& draw, const Index& position, const Expr& count) {
  const Expr bits = random_word(draw, position);
  const Expr modulus = cast(count, DType::u64);
  return cast(select(apply(Op::equal, modulus, word(0)), bits, apply(Op::rem, bits, modulus)),
              DType::i64);
}

Dropout dropout(Builder& b, TensorId x, const Expr& ratio, const Draw& draw) {
  const Shape shape = b.shape(x);
  const Expr share = constant(DType::f64, 1.0) - cast(ratio, DType::f64);
  const TensorId kept = b.map(shape, [&](const Indices& at) {
    return bernoulli_at(draw, flatten(at, shape), cast(share, DType::f32));
  });
  const TensorId result = binary(b, x, kept, [&](const Expr& value, const Expr& is_kept) {
    return value * select(is_kept, cast(reciprocal(share), value.type()), like(value, 0));
  });
  return {result, kept};
}

TensorId sample_with_replacement(Builder& b, TensorId weights, const Size& count,
                                 const Draw& draw) {
  const Shape from = expect_min_rank(b, "sampling", weights, 1);
  const size_t last = from.size() - 1;
  const Shape shape = replaced(from, last, count);
  const TensorId sums = cumulative(b, cast_to(b, weights, DType::f64), Reducer::sum, last);
  const TensorId points = b.map(shape, [&](const Indices& at) {
    return uniform_at(draw, flatten(at, shape), DType::f64) *
           b.at(sums, replaced(at, last, from[last] - 1));
  });
  // Only weights that are not finite can take a point past the last sum.
  return unary(b, search_sorted(b, sums, points, Side::right), [&](const Expr& place) {
    return apply(Op::min, place, index_value(from[last] - 1));
  });
}

// Each position waits an exponential time at the rate of its weight, and the first ones win.
TensorId sample_without_replacement(Builder& b, TensorId weights, const Size& count,
                                    const Draw& draw) {
  const Shape shape = expect_min_rank(b, "sampling", weights, 1);
  const TensorId speeds = b.map(shape, [&](const Indices& at) {
    const Expr wait = exponential_at(draw, flatten(at, shape), b.type(weights));
    return cast(b.at(weights, at), wait.type()) / wait;
  });
  if (count == 1) return reduce_over(b, speeds, Reducer::argmax, {{shape.size() - 1}});
  return top_k(b, speeds, shape.size() - 1, count, /*largest=*/true).positions;
}

TensorId permutation(Builder& b, const Size& count, const Draw& draw) {
  const TensorId keys =
      b.map({count}, [&](const Indices& at) { return uniform_at(draw, at[0], DType::f64); });
  return top_k(b, keys, 0, count, /*largest=*/false).positions;
}

}  // namespace sunward::ops
