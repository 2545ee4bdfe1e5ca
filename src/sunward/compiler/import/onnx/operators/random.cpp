#include "sunward/core/graph/ops/random.h"

#include <bit>

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/normalization.h"

namespace sunward::onnx {
namespace {

/// A node with a seed of its own draws the same numbers in every call.
ops::Draw draw_of(Call& call, std::optional<int64_t> own_seed) {
  Builder& b = call.builder();
  if (call.require().only_counted()) return {};
  const Expr seed = own_seed ? index_value(*own_seed) : ops::seed_input(b);
  // No two nodes start at the same tensor, even in the steps of an unrolled loop.
  return {ops::seed_of_turn(b, seed), std::ssize(b.graph().tensors)};
}

/// All but Dropout have a float for a seed.
ops::Draw draw_of(Call& call) {
  const std::optional<double> seed = call.find<double>("seed");
  return draw_of(call, seed ? std::optional(std::bit_cast<int64_t>(*seed)) : std::nullopt);
}

DType drawn_type(Call& call, DType otherwise) {
  return call.has("dtype") ? element_type(call.get<int64_t>("dtype")) : otherwise;
}

using Distribution = Expr (*)(Call& call, const ops::Draw& draw, const Index& position, DType type);

Expr normal_element(Call& call, const ops::Draw& draw, const Index& position, DType type) {
  const Expr x = ops::normal_at(draw, position, type);
  return ops::scaled(x, call.get_real("scale", 1)) + ops::like(x, call.get_real("mean", 0));
}

Expr uniform_element(Call& call, const ops::Draw& draw, const Index& position, DType type) {
  const Expr x = cast(ops::uniform_at(draw, position, type), DType::f64);
  const double low = call.get_real("low", 0);
  return ops::scaled(x, call.get_real("high", 1) - low) + ops::like(x, low);
}

TensorId random_floats(Call& call, Distribution distribution, const Shape& shape, DType type) {
  if (!is_float(type)) Call::refuse_attribute("dtype", "must be a type of floats");
  const ops::Draw draw = draw_of(call);
  return call.builder().map(shape, [&](const Indices& at) {
    return cast(distribution(call, draw, flatten(at, shape), type), type);
  });
}

Operator of_shape(Distribution distribution) {
  return [distribution](Call& call) {
    return random_floats(call, distribution, to_shape(call.get<Dims>("shape")),
                         drawn_type(call, DType::f32));
  };
}

Operator like_input(Distribution distribution) {
  return [distribution](Call& call) {
    return random_floats(call, distribution, call.shape(0), drawn_type(call, call.type(0)));
  };
}

TensorId bernoulli(Call& call) {
  Builder& b = call.builder();
  const ops::Draw draw = draw_of(call);
  return b.map(call.shape(0), [&](const Indices& at) {
    return cast(ops::bernoulli_at(draw, flatten(at, call.shape(0)), b.at(call.input(0), at)),
                drawn_type(call, call.type(0)));
  });
}

/// The input has the logarithms of the weights.
TensorId multinomial(Call& call) {
  Builder& b = call.builder();
  ops::expect_rank(b, "Multinomial", call.input(0), 2);
  const TensorId weights = ops::softmax(b, ops::widened(b, call.input(0)), {1});
  const TensorId classes =
      ops::sample_with_replacement(b, weights, call.get_int("sample_size", 1), draw_of(call));
  return ops::cast_to(b, classes, drawn_type(call, DType::i32));
}

/// The share of the elements that is dropped, as an f64. The mode may be data.
Expr dropped_share(Call& call) {
  const Expr none = constant(DType::f64, 0.0);
  if (!call.has_input(2) || (call.is_known(2) && call.real(2) == 0)) return none;
  const Expr ratio = call.has_input(1) ? cast(call.scalar(1), DType::f64) : ops::like(none, 0.5);
  const Expr share = select(cast(call.scalar(2), DType::boolean), ratio, none);
  const Expr is_valid = apply(Op::bit_and, apply(Op::less_equal, none, share),
                              apply(Op::less, share, ops::like(none, 1)));
  call.require().all_true(ops::full(call.builder(), {}, is_valid),
                          "a dropout's ratio is not from 0 to below 1");
  return share;
}

std::vector<TensorId> dropout(Call& call) {
  Builder& b = call.builder();
  call.ignore({"ratio", "is_test"});  // Before opset 12, it never drops anything.
  const std::optional<int64_t> seed = call.find<int64_t>("seed");
  const Expr share = dropped_share(call);
  if (share != ops::like(share, 0)) {
    const auto [result, kept] = ops::dropout(b, call.input(0), share, draw_of(call, seed));
    return {result, kept};
  }
  if (!call.wants_output(1)) return {call.input(0)};
  const DType mask_type = call.opset() < 10 ? call.type(0) : DType::boolean;
  return {call.input(0), ops::full(b, call.shape(0), constant(mask_type, 1.0))};
}

}  // namespace

OperatorTable random_operators() {
  return {
      {"Bernoulli", bernoulli},
      {"Dropout", dropout},
      {"Multinomial", multinomial},
      {"RandomNormal", of_shape(normal_element)},
      {"RandomNormalLike", like_input(normal_element)},
      {"RandomUniform", of_shape(uniform_element)},
      {"RandomUniformLike", like_input(uniform_element)},
  };
}

}  // namespace sunward::onnx
