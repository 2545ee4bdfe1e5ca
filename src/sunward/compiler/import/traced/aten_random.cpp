#include <cmath>

#include "sunward/compiler/import/traced/operators.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/reductions.h"

// Each operator takes one draw, as python/sunward/_trace/pytorch_draws.py expects.

namespace sunward::traced {
namespace {

/// One element of a random operator's result.
struct Drawn {
  Call& call;
  ops::Draw draw;
  Indices at;
  Index position;

  /// An argument that is a number, a tensor that broadcasts, or absent.
  Expr parameter(std::string_view name, DType type, double otherwise) const {
    if (!call.has(name)) return constant(type, otherwise);
    if (!call.is_tensor(name))
      return cast(call.scalar(name, is_float(type) ? DType::f64 : type), type);
    return cast(ops::broadcast_at(call.builder(), call.tensor(name), at), type);
  }
};

Operator drawn_from(Expr (*distribution)(const Drawn&)) {
  return [distribution](Call& call) {
    const ops::Draw draw = call.next_draw();
    return call.builder().map(call.shape(), [&](const Indices& at) {
      return cast(distribution({call, draw, at, flatten(at, call.shape())}), call.type());
    });
  };
}

Expr uniform_element(const Drawn& e) {
  const Expr unit = ops::uniform_at(e.draw, e.position, e.call.type());
  if (!e.call.has("from")) return unit;
  const Expr low = e.parameter("from", DType::f64, 0);
  return (cast(unit, DType::f64) * (e.parameter("to", DType::f64, 1) - low)) + low;
}

Expr normal_element(const Drawn& e) {
  const Expr x = ops::normal_at(e.draw, e.position, e.call.type());
  if (!e.call.has("mean")) return x;
  return (x * e.parameter("std", x.type(), 1)) + e.parameter("mean", x.type(), 0);
}

Expr exponential_element(const Drawn& e) {
  const Expr x = ops::exponential_at(e.draw, e.position, e.call.type());
  return x / e.parameter("lambd", x.type(), 1);
}

Expr bernoulli_element(const Drawn& e) {
  const Expr probability = e.parameter(e.call.has("p") ? "p" : "self", DType::f32, 0);
  return ops::bernoulli_at(e.draw, e.position, probability);
}

Expr integer_element(const Drawn& e) {
  const Expr low = e.parameter(e.call.has("from") ? "from" : "low", DType::i64, 0);
  const std::string_view end = e.call.has("to") ? "to" : "high";
  if (!e.call.has(end)) throw InputError("expected an upper limit for the integers");
  return low + ops::random_integer_at(e.draw, e.position, e.parameter(end, DType::i64, 0) - low);
}

void require_within(Call& call, TensorId x, double most, const std::string& message) {
  const auto is_inside = [&](const Expr& element) {
    const Expr value = element.type() == DType::f64 ? element : cast(element, DType::f32);
    return apply(Op::equal, value, ops::clamp(value, 0, most));
  };
  call.require().all_true(ops::unary(call.builder(), x, is_inside), message);
}

Results bernoulli(Call& call) {
  if (const std::string_view name = call.has("p") ? "p" : "self"; call.is_tensor(name))
    require_within(call, call.tensor(name), 1, "a probability is not from 0 to 1");
  return drawn_from(bernoulli_element)(call);
}

Results normal(Call& call) {
  if (call.is_tensor("std"))
    require_within(call, call.tensor("std"), INFINITY, "a standard deviation is negative or NaN");
  return drawn_from(normal_element)(call);
}

TensorId multinomial(Call& call) {
  Builder& b = call.builder();
  const TensorId weights = call.tensor(0);
  const TensorId most = ops::reduce_over(b, weights, Reducer::max, {{call.rank_of(0) - 1}});
  const auto is_usable = [](const Expr& x) { return apply(Op::less, x, ops::like(x, INFINITY)); };
  require_within(call, weights, INFINITY, "a weight of multinomial is negative or NaN");
  call.require().all_true(ops::unary(b, most, is_usable), "a weight of multinomial is infinite");
  call.require().all_true(most, "all the weights of multinomial are 0");
  const auto sample =
      call.flag("replacement") ? ops::sample_with_replacement : ops::sample_without_replacement;
  return sample(b, weights, call.size("num_samples"), call.next_draw());
}

Results native_dropout(Call& call) {
  Builder& b = call.builder();
  const double ratio = call.has("train") && !call.flag("train") ? 0 : call.real("p");
  if (ratio == 0 || call.require().only_counted())
    return {call.tensor(0), ops::full(b, call.shape(), constant(DType::boolean, 1.0))};
  const ops::Dropout dropped = dropout_of(call, call.tensor(0), ratio);
  return {dropped.result, dropped.kept};
}

}  // namespace

ops::Dropout dropout_of(Call& call, TensorId x, double ratio) {
  // PyTorch draws nothing where it drops everything.
  const ops::Draw draw = ratio == 1 ? ops::Draw() : call.next_draw();
  return ops::dropout(call.builder(), x, constant(DType::f64, ratio), draw);
}

OperatorRows aten_random_operators() {
  return {
      {"rand.default rand_like.default uniform.default", drawn_from(uniform_element)},
      {"randn.default randn_like.default normal_functional.default normal.float_float "
       "normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor",
       normal},
      {"exponential.default", drawn_from(exponential_element)},
      {"bernoulli.default bernoulli.p bernoulli.Tensor", bernoulli},
      {"randint.default randint.low randint_like.default randint_like.low_dtype random.from "
       "random.to",
       drawn_from(integer_element)},
      {"multinomial.default", multinomial},
      {"randperm.default",
       [](Call& call) {
         return ops::permutation(call.builder(), call.shape()[0], call.next_draw());
       }},
      {"native_dropout.default", native_dropout},
  };
}

}  // namespace sunward::traced
