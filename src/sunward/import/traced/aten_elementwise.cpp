#include <limits>
#include <numbers>

#include "sunward/graph/ops/formulas.h"
#include "sunward/graph/ops/views.h"
#include "sunward/import/traced/operators.h"

namespace sunward::traced {
namespace {

using ops::like;
using Elements = const std::vector<Expr>&;

/// A function of one element that also reads the call's other arguments.
Operator activation(Expr (*formula)(const Call&, const Expr&)) {
  return [formula](Call& call) {
    return unary([&](const Expr& x) { return formula(call, x); })(call);
  };
}

Operator add_scaled(Op op) {
  return [op](Call& call) {
    return binary([&](const Expr& x, const Expr& y) {
      if (x.type() == DType::boolean) return apply(Op::bit_or, x, y);
      return apply(op, x, ops::scaled(y, call.real("alpha")));
    })(call);
  };
}

Expr multiplied(const Expr& x, const Expr& y) {
  return apply(x.type() == DType::boolean ? Op::bit_and : Op::mul, x, y);
}

Results divide(Call& call) {
  const std::string mode = call.has("rounding_mode") ? call.text("rounding_mode") : "";
  if (mode == "floor") return binary(ops::floor_quotient)(call);
  return binary([&](const Expr& x, const Expr& y) {
    return mode == "trunc" ? ops::truncated(x / y) : x / y;
  })(call);
}

Operator limited(std::string_view low, std::string_view high) {
  return [=](Call& call) {
    std::vector<TensorId> operands{call.operand(0, call.type())};
    for (const std::string_view limit : {low, high}) {
      if (call.has(limit)) operands.push_back(call.operand(limit, call.type()));
    }
    return ops::elementwise(call.builder(), operands, [&](Elements e) {
      const Expr raised = call.has(low) ? apply(Op::max, e[0], e[1]) : e[0];
      return call.has(high) ? apply(Op::min, raised, e.back()) : raised;
    });
  };
}

Operator float_test(const ops::UnaryFormula& formula) {
  return [formula](Call& call) {
    return ops::unary(call.builder(), call.tensor(0), [&](const Expr& x) {
      return is_float(x.type()) ? formula(x) : constant(DType::boolean, 0.0);
    });
  };
}

Expr is_infinite(const Expr& x) {
  return apply(Op::equal, apply(Op::abs, x), like(x, std::numeric_limits<double>::infinity()));
}

TensorId choose(Call& call) {
  const TensorId if_true = call.operand(1, call.type());
  return ops::where(call.builder(), call.tensor(0), if_true, call.operand(2, call.type()));
}

Operator filled_from(Key value) {
  return [value](Call& call) {
    return ops::full(call.builder(), call.shape(), call.scalar(value, call.type()));
  };
}

TensorId zeros(Call& call) {
  return ops::full(call.builder(), call.shape(), constant(call.type(), 0.0));
}

TensorId arange(Call& call) {
  const DType type = is_float(call.type()) ? DType::f64 : DType::i64;
  return call.builder().map(call.shape(), [&](const Indices& at) {
    if (type == DType::i64) {
      return ops::number(call.type(), call.size("start") + (at[0] * call.size("step")));
    }
    const Expr offset = ops::number(type, at[0]) * call.scalar("step", type);
    return cast(call.scalar("start", type) + offset, call.type());
  });
}

TensorId copy_from(Call& call) {
  return ops::expand(call.builder(), call.operand("src", call.type()), call.shape());
}

Operator triangle(bool upper) {
  return [upper](Call& call) {
    return ops::triangle(call.builder(), call.tensor(0), upper, call.size("diagonal"));
  };
}

Expr any_gelu(const Call& call, const Expr& x) {
  return call.text("approximate") == "tanh" ? ops::tanh_gelu(x) : ops::gelu(x);
}

Expr leaky(const Call& call, const Expr& x) {
  return ops::leaky_relu(x, call.scalar("negative_slope", x.type()));
}

Expr scaled_elu(const Call& call, const Expr& x) {
  const Expr tail = apply(Op::expm1, ops::scaled(x, call.real("input_scale")));
  const Expr below = ops::scaled(tail, call.real("alpha"));
  return ops::scaled(select(apply(Op::less, like(x, 0), x), x, below), call.real("scale"));
}

Expr soft_plus(const Call& call, const Expr& x) {
  const Expr inner = ops::scaled(x, call.real("beta"));
  return select(apply(Op::less, like(x, call.real("threshold")), inner), x,
                ops::scaled(ops::softplus(inner), 1 / call.real("beta")));
}

Operator logarithm(double factor) {
  return unary([factor](const Expr& x) { return ops::scaled(apply(Op::log, x), factor); });
}

OperatorRows activations() {
  return {
      {"relu.default", unary(ops::relu)},
      {"sigmoid.default", unary(ops::sigmoid)},
      {"silu.default", unary([](const Expr& x) { return ops::swish(x, 1); })},
      {"mish.default", unary(ops::mish)},
      {"hardswish.default", unary(ops::hard_swish)},
      {"hardsigmoid.default",
       unary([](const Expr& x) { return ops::hard_sigmoid(x, 1.0 / 6, 0.5); })},
      {"hardtanh.default", limited("min_val", "max_val")},
      {"gelu.default", activation(any_gelu)},
      {"leaky_relu.default", activation(leaky)},
      {"elu.default", activation(scaled_elu)},
      {"softplus.default", activation(soft_plus)},
  };
}

OperatorRows arithmetic() {
  return {
      {"add.Tensor add.Scalar", add_scaled(Op::add)},
      {"sub.Tensor sub.Scalar", add_scaled(Op::sub)},
      {"mul.Tensor mul.Scalar", binary(multiplied)},
      {"div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode", divide},
      {"floor_divide.default", binary(ops::floor_quotient)},
      {"fmod.Tensor fmod.Scalar", binary(Op::rem)},
      {"remainder.Tensor remainder.Scalar", binary(ops::floor_remainder)},
      {"pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar", binary(ops::power)},
      {"maximum.default", binary(Op::max)},
      {"minimum.default", binary(Op::min)},
      {"clamp.default clamp.Tensor", limited("min", "max")},
      {"reciprocal.default", unary(ops::reciprocal)},
      {"round.default",
       unary([](const Expr& x) { return is_float(x.type()) ? apply(Op::round, x) : x; })},
      {"trunc.default", unary(ops::truncated)},
      {"log2.default", logarithm(std::numbers::log2e)},
      {"log10.default", logarithm(std::numbers::log10e)},
      {"isnan.default", float_test(ops::is_nan)},
      {"isinf.default", float_test(is_infinite)},
      {"where.self", choose},
      {"logical_not.default bitwise_not.default",
       unary([](const Expr& x) { return apply(Op::bit_not, x); })},
      {"logical_and.default bitwise_and.Tensor bitwise_and.Scalar", binary(Op::bit_and)},
      {"logical_or.default bitwise_or.Tensor bitwise_or.Scalar", binary(Op::bit_or)},
      {"logical_xor.default bitwise_xor.Tensor bitwise_xor.Scalar", binary(Op::bit_xor)},
      {"bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Tensor "
       "__lshift__.Scalar",
       binary(Op::shift_left)},
      {"bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Tensor "
       "__rshift__.Scalar",
       binary(Op::shift_right)},
  };
}

}  // namespace

OperatorRows aten_elementwise_operators() {
  OperatorRows rows{
      {"_to_copy.default clone.default alias.default detach.default lift_fresh_copy.default",
       converted},
      {"copy.default", copy_from},
      {"full.default full_like.default", filled_from("fill_value")},
      {"fill.Scalar fill.Tensor", filled_from("value")},
      {"scalar_tensor.default", filled_from("s")},
      {"empty.memory_format empty_strided.default empty_permuted.default", zeros},
      // A model with these is only ever counted.
      {"rand.default rand_like.default randn.default randn_like.default randint.low "
       "randint.default bernoulli.default bernoulli.p normal_functional.default uniform.default",
       zeros},
      {"native_dropout.default", converted},
      {"arange.start_step", arange},
      {"tril.default", triangle(false)},
      {"triu.default", triangle(true)},
  };
  for (const OperatorRows& more : {math_functions(".default"), comparisons({".Tensor", ".Scalar"}),
                                   arithmetic(), activations()}) {
    rows.insert(rows.end(), more.begin(), more.end());
  }
  return rows;
}

}  // namespace sunward::traced
