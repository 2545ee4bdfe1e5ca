#include <limits>

#include "sunward/compiler/import/traced/operators.h"
#include "sunward/core/graph/ops/formulas.h"

namespace sunward::traced {
namespace {

Results integer_power(Call& call) {
  return unary([&](const Expr& x) { return ops::power(x, ops::like(x, call.real("y"))); })(call);
}

/// XLA gives all ones for an integer divided by zero, and the dividend for its remainder.
Operator division(Op op) {
  return binary([op](const Expr& x, const Expr& y) {
    if (is_float(x.type())) return apply(op, x, y);
    const Expr zero = ops::like(x, 0);
    return select(apply(Op::equal, y, zero), op == Op::div ? apply(Op::bit_not, zero) : x,
                  apply(op, x, y));
  });
}

/// The exponent may be an integer that the base's type cannot hold.
TensorId raised(Call& call) {
  return ops::binary(call.builder(), call.operand(0, call.type()), call.tensor(1), ops::power);
}

Results rounded_to_integer(Call& call) {
  const bool to_even = call.text("rounding_method") == "TO_NEAREST_EVEN";
  return unary([&](const Expr& x) {
    const Expr whole = ops::truncated(x);
    return to_even ? apply(Op::round, x)
                   : select(apply(Op::equal, x, whole), x,
                            whole + ops::truncated(ops::scaled(x - whole, 2)));
  })(call);
}

TensorId is_finite(Call& call) {
  return ops::unary(call.builder(), call.tensor(0), [](const Expr& x) {
    return apply(Op::less, apply(Op::abs, x),
                 ops::like(x, std::numeric_limits<double>::infinity()));
  });
}

TensorId between(Call& call) {
  return ops::elementwise(call.builder(), call.tensors("operands"), [](const std::vector<Expr>& e) {
    return apply(Op::min, apply(Op::max, e[1], e[0]), e[2]);
  });
}

/// The first operand says which of the others to take.
TensorId select_n(Call& call) {
  return ops::elementwise(call.builder(), call.tensors("operands"), [](const std::vector<Expr>& e) {
    if (e[0].type() == DType::boolean) return select(e[0], e.back(), e.at(1));
    Expr value = e.back();
    for (size_t i = e.size() - 2; i > 0; --i) {
      value = select(apply(Op::less, e[0], ops::like(e[0], static_cast<double>(i))), e[i], value);
    }
    return value;
  });
}

TensorId iota(Call& call) {
  return call.builder().map(call.shape(), [&](const Indices& at) {
    return ops::number(call.type(), at.at(call.integer("dimension")));
  });
}

/// With the sign bit taken as this kind of integer does.
Operator shift_right(bool arithmetic) {
  return binary([arithmetic](const Expr& x, const Expr& count) {
    const std::string bits = std::to_string(bits_of(x.type()));
    const DType type = parse_dtype((arithmetic ? "i" : "u") + bits).value();
    return cast(apply(Op::shift_right, cast(x, type), cast(count, type)), x.type());
  });
}

}  // namespace

OperatorRows jaxpr_elementwise_operators() {
  OperatorRows rows{
      {"convert_element_type copy copy_p stop_gradient device_put sharding_constraint name",
       converted},
      {"add add_any", binary(Op::add)},
      {"sub", binary(Op::sub)},
      {"mul", binary(Op::mul)},
      {"div", division(Op::div)},
      {"rem", division(Op::rem)},
      {"pow", raised},
      {"sign", unary(ops::sign)},
      {"max", binary(Op::max)},
      {"min", binary(Op::min)},
      {"and", binary(Op::bit_and)},
      {"or", binary(Op::bit_or)},
      {"xor", binary(Op::bit_xor)},
      {"not", unary([](const Expr& x) { return apply(Op::bit_not, x); })},
      {"shift_left", binary(Op::shift_left)},
      {"shift_right_arithmetic", shift_right(true)},
      {"shift_right_logical", shift_right(false)},
      {"square", unary([](const Expr& x) { return x * x; })},
      {"logistic", unary(ops::sigmoid)},
      {"integer_pow", integer_power},
      {"round", rounded_to_integer},
      {"is_finite", is_finite},
      {"clamp", between},
      {"select_n", select_n},
      {"iota", iota},
  };
  for (const OperatorRows& more : {math_functions(""), comparisons({""})}) {
    rows.insert(rows.end(), more.begin(), more.end());
  }
  return rows;
}

}  // namespace sunward::traced
