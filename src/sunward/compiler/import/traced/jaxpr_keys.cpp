// JAX's random keys and bits, as its partitionable Threefry gives them.

#include "sunward/compiler/import/traced/pairs.h"
#include "sunward/core/graph/ops/bits.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::traced {
namespace {

/// The high and the low word of integers. Those of 32 bits or fewer have no high one.
ops::Pair words_of(Builder& b, TensorId x) {
  const TensorId high = ops::unary(b, x, [](const Expr& e) {
    if (bits_of(e.type()) < 64) return constant(DType::u32, 0.0);
    return cast(apply(Op::shift_right, e, ops::like(e, 32)), DType::u32);
  });
  return {high, ops::cast_to(b, x, DType::u32)};
}

/// Each key encrypts the positions in a tensor of the shape "shape".
ops::Pair encrypted_positions(Call& call) {
  Builder& b = call.builder();
  const Shape shape = call.sizes("shape");
  const ops::DimList added = ops::dims_between(call.rank_of(0), call.shape().size());
  const auto [first, second] = pair_of(call, 0, DType::u32);
  const TensorId positions =
      b.map(shape, [&](const Indices& at) { return index_value(flatten(at, shape)); });
  return ops::threefry(b, {ops::unsqueeze(b, first, added), ops::unsqueeze(b, second, added)},
                       words_of(b, positions));
}

TensorId random_bits(Call& call) {
  const auto [first, second] = encrypted_positions(call);
  return ops::binary(call.builder(), first, second, [&](const Expr& high, const Expr& low) {
    if (call.type() != DType::u64) return cast(apply(Op::bit_xor, high, low), call.type());
    return apply(Op::shift_left, cast(high, DType::u64), constant(DType::u64, 32.0)) +
           cast(low, DType::u64);
  });
}

ops::Pair folded_in(Call& call) {
  Builder& b = call.builder();
  return ops::threefry(b, pair_of(call, 0, DType::u32), words_of(b, call.operand(1, DType::u32)));
}

ops::Pair encrypted(Call& call) {
  return ops::threefry(call.builder(), {call.tensor(0), call.tensor(1)},
                       {call.tensor(2), call.tensor(3)});
}

PairOperator giving_words(ops::Pair (*build)(Call&)) {
  return on_pairs([build](Call& call) {
    const auto [first, second] = build(call);
    return Results{first, second};
  });
}

}  // namespace

PairRows jaxpr_key_operators() {
  return {
      {"random_wrap", on_pairs(taken_apart)},
      {"random_unwrap", on_pairs(put_together)},
      {"random_clone", giving_words([](Call& call) { return pair_of(call, 0, DType::u32); })},
      {"random_seed",
       giving_words([](Call& call) { return words_of(call.builder(), call.tensor(0)); })},
      {"random_split", giving_words(encrypted_positions)},
      {"random_fold_in", giving_words(folded_in)},
      {"random_bits", on_pairs(random_bits)},
      {"threefry2x32", giving_words(encrypted)},
  };
}

}  // namespace sunward::traced
