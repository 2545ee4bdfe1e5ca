#include "sunward/core/graph/ops/elementwise.h"

#include <limits>

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/formulas.h"

namespace sunward::onnx {
namespace {

using ops::like;

/// Reads the node's attributes and gives the formula for one element.
using Activation = Expr (*)(Call& call, const Expr& x);

Operator activation(Activation formula) {
  return [formula](Call& call) {
    return ops::unary(call.builder(), call.input(0),
                      [&](const Expr& x) { return formula(call, x); });
  };
}

Operator unary(const ops::UnaryFormula& formula) {
  return [formula](Call& call) { return ops::unary(call.builder(), call.input(0), formula); };
}

Operator unary(Op op) {
  return unary([op](const Expr& x) { return apply(op, x); });
}

Operator binary(const ops::BinaryFormula& formula) {
  return [formula](Call& call) {
    call.ignore({"broadcast"});  // Before opset 7. Without an axis, it is NumPy's rule.
    return ops::binary(call.builder(), call.input(0), call.input(1), formula);
  };
}

Operator binary(Op op) {
  return binary([op](const Expr& x, const Expr& y) { return apply(op, x, y); });
}

Operator mirrored(Op op) {
  return binary([op](const Expr& x, const Expr& y) { return apply(op, y, x); });
}

/// Short floats are joined in f32, and rounded once.
TensorId combine_inputs(Call& call, Op op) {
  Builder& b = call.builder();
  const std::vector<TensorId> inputs = call.inputs();
  TensorId result = ops::widened(b, inputs[0]);
  for (size_t i = 1; i < inputs.size(); ++i) {
    result = ops::binary(b, result, ops::widened(b, inputs[i]), op);
  }
  return result;
}

Operator variadic(Op op) {
  return [op](Call& call) {
    return ops::cast_to(call.builder(), combine_inputs(call, op), call.type(0));
  };
}

TensorId mean_of_inputs(Call& call) {
  const auto count = static_cast<double>(call.inputs().size());
  return ops::unary(call.builder(), combine_inputs(call, Op::add),
                    [&](const Expr& sum) { return cast(sum / like(sum, count), call.type(0)); });
}

Results divide(Call& call) {
  call.require().divisor(call.input(1));
  return binary(Op::div)(call);
}

Results mod(Call& call) {
  call.require().divisor(call.input(1));
  return (call.get_flag("fmod") ? binary(Op::rem) : binary(ops::floor_remainder))(call);
}

TensorId bit_shift(Call& call) {
  const Op op =
      call.choose<Op>("direction", {{"LEFT", Op::shift_left}, {"RIGHT", Op::shift_right}});
  return ops::binary(call.builder(), call.input(0), call.input(1), op);
}

TensorId cast_input(Call& call, DType type) {
  call.ignore({"round_mode"});  // It concerns only a type that is not supported.
  const bool saturate = call.get_flag("saturate", true);
  if (call.type(0) == type) return call.input(0);
  return ops::unary(call.builder(), call.input(0), [&](const Expr& x) {
    if (is_float(x.type()) && is_integer(type) && bits_of(type) < 8) {
      // The specification leaves a value out of range undefined. ONNX's own runtime gives 0.
      const Expr whole = cast(x, DType::i64);
      const Expr fits = apply(Op::equal, cast(cast(whole, type), DType::i64), whole);
      return cast(select(fits, whole, index_value(0)), type);
    }
    // What is known may be a size, which a plain cast keeps as a formula.
    if (is_float(x.type()) && is_integer(type) && !call.is_known(0))
      return ops::wrapping_cast(x, type);
    return saturate ? ops::saturating_cast(x, type) : cast(x, type);
  });
}

TensorId where(Call& call) {
  return ops::where(call.builder(), call.input(0), call.input(1), call.input(2));
}

double largest_of(DType type) {
  if (type == DType::f64) return std::numeric_limits<double>::max();
  if (type == DType::f32) return std::numeric_limits<float>::max();
  const int code = format_of(type).largest_code();
  return read_scalar(type, &code, 0).real;
}

Expr clip(Call& call, const Expr& x) {
  const auto limit = [&](const Expr& value, Op op, std::string_view name, size_t input) {
    if (call.has_input(input)) return apply(op, value, call.scalar(input));
    std::optional<double> bound = call.find<double>(name);
    // A limit that is left out is the type's largest number, which clips an infinity.
    if (!bound && is_float(x.type()) && !call.is_known(0)) {
      bound = op == Op::max ? -largest_of(x.type()) : largest_of(x.type());
    }
    return bound ? apply(op, value, like(x, *bound)) : value;
  };
  return limit(limit(x, Op::max, "min", 1), Op::min, "max", 2);
}

Expr is_inf(Call& call, const Expr& x) {
  const auto equals = [&](std::string_view flag, double value) {
    return call.get_flag(flag, true) ? apply(Op::equal, x, like(x, value))
                                     : constant(DType::boolean, 0.0);
  };
  const double infinity = std::numeric_limits<double>::infinity();
  return apply(Op::bit_or, equals("detect_negative", -infinity),
               equals("detect_positive", infinity));
}

Expr gelu(Call& call, const Expr& x) {
  const bool by_tanh = call.choose<bool>("approximate", {{"none", false}, {"tanh", true}});
  return by_tanh ? ops::tanh_gelu(x) : ops::gelu(x);
}

Expr selu(Call& call, const Expr& x) {
  const bool old = call.opset() < 6;
  return ops::scaled(ops::elu(x, call.get_real("alpha", old ? 1.6732F : 1.67326319F)),
                     call.get_real("gamma", old ? 1.0507F : 1.05070102F));
}

Expr shrink(Call& call, const Expr& x) {
  const Expr real = is_float(x.type()) ? x : cast(x, DType::f64);
  const Expr limit = like(real, call.get_real("lambd", 0.5));
  const Expr bias = like(real, call.get_real("bias", 0));
  const Expr above = select(apply(Op::less, limit, real), real - bias, like(real, 0));
  return cast(select(apply(Op::less, real, -limit), real + bias, above), x.type());
}

Expr thresholded_relu(Call& call, const Expr& x) {
  return select(apply(Op::less, like(x, call.get_real("alpha", 1)), x), x, like(x, 0));
}

Expr hard_sigmoid(Call& call, const Expr& x) {
  return ops::hard_sigmoid(x, call.get_real("alpha", 0.2F), call.get_real("beta", 0.5));
}

Expr leaky_relu(Call& call, const Expr& x) {
  return ops::leaky_relu(x, like(x, call.get_real("alpha", 0.01F)));
}

Expr elu(Call& call, const Expr& x) { return ops::elu(x, call.get_real("alpha", 1)); }
Expr celu(Call& call, const Expr& x) { return ops::celu(x, call.get_real("alpha", 1)); }
Expr swish(Call& call, const Expr& x) { return ops::swish(x, call.get_real("alpha", 1)); }

/// The activation of the first input, times the second.
Operator gated(Activation formula) {
  return [formula](Call& call) {
    return ops::binary(call.builder(), call.input(0), call.input(1),
                       [&](const Expr& gate, const Expr& x) { return formula(call, gate) * x; });
  };
}

}  // namespace

OperatorTable elementwise_operators() {
  return {
      {"Abs", unary(Op::abs)},
      {"Acos", unary(Op::acos)},
      {"Acosh", unary(Op::acosh)},
      {"Add", binary(Op::add)},
      {"And", binary(Op::bit_and)},
      {"Asin", unary(Op::asin)},
      {"Asinh", unary(Op::asinh)},
      {"Atan", unary(Op::atan)},
      {"Atanh", unary(Op::atanh)},
      {"BitShift", bit_shift},
      {"BitwiseAnd", binary(Op::bit_and)},
      {"BitwiseNot", unary(Op::bit_not)},
      {"BitwiseOr", binary(Op::bit_or)},
      {"BitwiseXor", binary(Op::bit_xor)},
      {"Cast", [](Call& call) { return cast_input(call, element_type(call.get<int64_t>("to"))); }},
      {"CastLike", [](Call& call) { return cast_input(call, call.type(1)); }},
      {"Ceil", unary(Op::ceil)},
      {"Celu", activation(celu)},
      {"Clip", activation(clip)},
      {"Cos", unary(Op::cos)},
      {"Cosh", unary(Op::cosh)},
      {"Div", divide},
      {"Elu", activation(elu)},
      {"Equal", binary(Op::equal)},
      {"Erf", unary(Op::erf)},
      {"Exp", unary(Op::exp)},
      {"Expm1", unary(Op::expm1)},
      {"Floor", unary(Op::floor)},
      {"GeGLU", gated(gelu)},
      {"Gelu", activation(gelu)},
      {"Greater", mirrored(Op::less)},
      {"GreaterOrEqual", mirrored(Op::less_equal)},
      {"HardSigmoid", activation(hard_sigmoid)},
      {"HardSwish", unary(ops::hard_swish)},
      {"Identity", [](Call& call) { return call.value(0); }},
      {"IsInf", activation(is_inf)},
      {"IsNaN", unary(ops::is_nan)},
      {"LeakyRelu", activation(leaky_relu)},
      {"Less", binary(Op::less)},
      {"LessOrEqual", binary(Op::less_equal)},
      {"Log", unary(Op::log)},
      {"Log1p", unary(Op::log1p)},
      {"Max", variadic(Op::max)},
      {"Mean", mean_of_inputs},
      {"Min", variadic(Op::min)},
      {"Mish", unary(ops::mish)},
      {"Mod", mod},
      {"Mul", binary(Op::mul)},
      {"Neg", unary(Op::neg)},
      {"Not", unary(Op::bit_not)},
      {"Or", binary(Op::bit_or)},
      {"PRelu", binary(ops::leaky_relu)},
      {"Pow", binary(ops::power)},
      {"Reciprocal", unary(ops::reciprocal)},
      {"Relu", unary(ops::relu)},
      {"Round", unary(Op::round)},
      {"Selu", activation(selu)},
      {"Shrink", activation(shrink)},
      {"Sigmoid", unary(ops::sigmoid)},
      {"Sign", unary(ops::sign)},
      {"Sin", unary(Op::sin)},
      {"Sinh", unary(Op::sinh)},
      {"Softplus", unary(ops::softplus)},
      {"Softsign", unary(ops::softsign)},
      {"Sqrt", unary(Op::sqrt)},
      {"Sub", binary(Op::sub)},
      {"Sum", variadic(Op::add)},
      {"SwiGLU", gated(swish)},
      {"Swish", activation(swish)},
      {"Tan", unary(Op::tan)},
      {"Tanh", unary(Op::tanh)},
      {"ThresholdedRelu", activation(thresholded_relu)},
      {"Where", where},
      {"Xor", binary(Op::bit_xor)},
  };
}

}  // namespace sunward::onnx
