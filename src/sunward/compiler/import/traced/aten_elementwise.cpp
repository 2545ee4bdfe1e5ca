#include <limits>

#include "sunward/compiler/import/traced/operators.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/views.h"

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
      if (x.type() == DType::boolean) return call.real("alpha") != 0 ? apply(Op::bit_or, x, y) : x;
      return apply(
          op, x,
          y * cast(call.scalar("alpha", is_float(x.type()) ? DType::f64 : DType::i64), x.type()));
    })(call);
  };
}

Expr multiplied(const Expr& x, const Expr& y) {
  return apply(x.type() == DType::boolean ? Op::bit_and : Op::mul, x, y);
}

/// Products and quotients of short floats, and no other operators, keep a second operand that is
/// one number in f32.
Operator by_wide_scalar(const ops::BinaryFormula& formula) {
  return [formula](Call& call) -> Results {
    Builder& b = call.builder();
    const bool is_wide = !call.is_tensor(1) ||
                         (product(call.shape_of(1)) == 1 && b.type(call.tensor(1)) != call.type());
    if (!is_short_float(call.type()) || !is_wide) return binary(formula)(call);
    const TensorId x = call.operand(0, call.type());
    return ops::binary(b, x, call.operand(1, DType::f32), [&](const Expr& left, const Expr& right) {
      return cast(formula(cast(left, DType::f32), right), call.type());
    });
  };
}

/// Refuses an integer divisor of zero.
Operator dividing(const Operator& build) {
  return [build](Call& call) {
    if (!is_float(call.type())) call.require().divisor(call.operand(1, call.type()));
    return build(call);
  };
}

Results divide(Call& call) {
  const std::string mode = call.has("rounding_mode") ? call.text("rounding_mode") : "";
  if (mode == "floor") return by_wide_scalar(ops::floor_quotient)(call);
  return by_wide_scalar([&](const Expr& x, const Expr& y) {
    if (mode != "trunc") return x / y;
    // Short floats round the quotient before they truncate it.
    const bool rounds = is_short_float(x.type());
    return ops::truncated(rounds ? cast(cast(x, DType::f32) / cast(y, DType::f32), x.type())
                                 : x / y);
  })(call);
}

/// Unlike other frameworks, PyTorch gives 0 for NaN and for -0.
Expr sign_or_zero(const Expr& x) {
  return select(apply(Op::less, like(x, 0), x), like(x, 1),
                select(apply(Op::less, x, like(x, 0)), like(x, -1), like(x, 0)));
}

/// PyTorch takes a root for the number 0.5, which differs from a power at minus infinity.
Results power_of_number(Call& call) {
  const Expr exponent = call.scalar(1, DType::f64);
  const bool is_root = exponent == like(exponent, 0.5) || exponent == like(exponent, -0.5);
  if (!is_root || call.type() == DType::f16) return binary(ops::power)(call);
  return unary([&](const Expr& x) {
    return call.real(1) > 0 ? apply(Op::sqrt, x) : ops::reciprocal(apply(Op::sqrt, x));
  })(call);
}

/// A tensor in the result's type, which may be too narrow for its values.
TensorId copied(Call& call, Key key) {
  Builder& b = call.builder();
  if (call.has("saturates") && call.flag("saturates")) {
    return ops::unary(b, call.operand(key, DType::f32), [&](const Expr& x) {
      const Expr most = constant(DType::f32, 448.0);  // Only f8e4m3 does.
      return cast(apply(Op::min, apply(Op::max, x, -most), most), call.type());
    });
  }
  if (!is_float(b.type(call.tensor(key))) || !is_integer(call.type())) {
    return call.operand(key, call.type());
  }
  return ops::unary(b, call.tensor(key),
                    [&](const Expr& x) { return ops::wrapping_cast(x, call.type()); });
}

Results assertion(Call& call) {
  const std::string message = call.has("assert_msg") ? call.text("assert_msg") : "";
  call.require().all_true(call.tensor(0),
                          message.empty() ? "an assertion of the model does not hold" : message);
  return {};
}

/// A number that a narrow integer cannot hold limits nothing, where other operators wrap it.
TensorId limit_of(Call& call, Key key) {
  const bool saturates =
      !call.is_tensor(key) && is_integer(call.type()) && bits_of(call.type()) < 64;
  if (!saturates) return call.operand(key, call.type());
  return call.folded(
      ops::full(call.builder(), {}, cast(call.scalar(key, DType::f64), call.type())));
}

Operator limited(std::string_view low, std::string_view high) {
  return [=](Call& call) {
    std::vector<TensorId> operands{call.operand(0, call.type())};
    for (const std::string_view limit : {low, high}) {
      if (call.has(limit)) operands.push_back(limit_of(call, limit));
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
    if (type == DType::i64 && !call.is_tensor("start") && !call.is_tensor("step")) {
      return ops::number(call.type(), call.size("start") + (at[0] * call.size("step")));
    }
    const Expr offset = ops::number(type, at[0]) * call.scalar("step", type);
    return cast(call.scalar("start", type) + offset, call.type());
  });
}

TensorId copy_from(Call& call) {
  return ops::expand(call.builder(), copied(call, "src"), call.shape());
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

Operator logarithm(double base) {
  return unary([base](const Expr& x) { return ops::logarithm(x, base); });
}

OperatorRows activations() {
  return {
      {"relu.default", unary(ops::relu)},
      {"sigmoid.default", unary(ops::sigmoid)},
      {"silu.default", unary([](const Expr& x) { return ops::swish(x, 1); })},
      {"mish.default", unary(ops::mish)},
      {"hardswish.default", unary(ops::hard_swish)},
      {"hardsigmoid.default",
       unary([](const Expr& x) { return ops::scaled(ops::clamp(x + like(x, 3), 0, 6), 1.0 / 6); })},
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
      {"mul.Tensor mul.Scalar", by_wide_scalar(multiplied)},
      {"div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode", dividing(divide)},
      {"floor_divide.default floor_divide.Scalar", dividing(by_wide_scalar(ops::floor_quotient))},
      {"fmod.Tensor fmod.Scalar", dividing(binary(Op::rem))},
      {"remainder.Tensor remainder.Scalar remainder.Scalar_Tensor",
       dividing(binary(ops::floor_remainder))},
      {"pow.Tensor_Tensor pow.Scalar", binary(ops::power)},
      {"pow.Tensor_Scalar", power_of_number},
      {"hypot.default", binary(ops::hypotenuse)},
      {"special_log_ndtr.default", unary(ops::log_normal_cdf)},
      {"sign.default", unary(sign_or_zero)},
      {"maximum.default", binary(Op::max)},
      {"minimum.default", binary(Op::min)},
      {"clamp.default clamp.Tensor", limited("min", "max")},
      {"reciprocal.default", unary(ops::reciprocal)},
      {"round.default",
       unary([](const Expr& x) { return is_float(x.type()) ? apply(Op::round, x) : x; })},
      {"trunc.default", unary(ops::truncated)},
      {"log2.default", logarithm(2)},
      {"log10.default", logarithm(10)},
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
      {"_assert_async.default _assert_async.msg", assertion},
      {"_to_copy.default", [](Call& call) { return copied(call, 0); }},
      {"clone.default alias.default detach.default lift_fresh_copy.default", converted},
      {"copy.default", copy_from},
      {"full.default full_like.default", filled_from("fill_value")},
      {"fill.Scalar fill.Tensor", filled_from("value")},
      {"scalar_tensor.default", filled_from("s")},
      {"empty.memory_format empty_strided.default empty_permuted.default", zeros},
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
