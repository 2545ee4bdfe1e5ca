#include "sunward/compiler/import/traced/operators.h"

#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::traced {

Operator unary(const ops::UnaryFormula& formula) {
  return [formula](Call& call) {
    return ops::unary(call.builder(), call.operand(0, call.type()), formula);
  };
}

Operator binary(const ops::BinaryFormula& formula) {
  return [formula](Call& call) {
    const TensorId x = call.operand(0, call.type());
    return ops::binary(call.builder(), x, call.operand(1, call.type()), formula);
  };
}

Operator binary(Op op) {
  return binary([op](const Expr& x, const Expr& y) { return apply(op, x, y); });
}

Operator comparison(const ops::BinaryFormula& formula) {
  return [formula](Call& call) {
    const DType type = parse_dtype(call.text("promoted")).value();
    const TensorId x = call.operand(0, type);
    return ops::binary(call.builder(), x, call.operand(1, type), formula);
  };
}

OperatorRows math_functions(const std::string& ending) {
  using enum Op;
  OperatorRows rows{
      {"rsqrt" + ending, unary([](const Expr& x) { return ops::reciprocal(apply(sqrt, x)); })},
      {"exp2" + ending, unary([](const Expr& x) { return apply(pow, ops::like(x, 2), x); })},
      {"atan2" + ending, binary(ops::angle_of)}};
  for (const Op op : {neg, abs, sqrt, exp,  expm1, log,  log1p, tanh,  erf,   erfc, sin,
                      cos, tan, asin, acos, atan,  sinh, cosh,  asinh, acosh, atanh}) {
    rows.emplace_back(std::string(info(op).name) + ending,
                      unary([op](const Expr& x) { return apply(op, x); }));
  }
  for (const Op op : {floor, ceil}) {
    rows.emplace_back(std::string(info(op).name) + ending,
                      unary([op](const Expr& x) { return is_float(x.type()) ? apply(op, x) : x; }));
  }
  return rows;
}

OperatorRows comparisons(const std::vector<std::string>& endings) {
  using E = const Expr&;
  const std::vector<std::pair<std::string, ops::BinaryFormula>> formulas{
      {"eq", [](E x, E y) { return apply(Op::equal, x, y); }},
      {"ne", [](E x, E y) { return apply(Op::bit_not, apply(Op::equal, x, y)); }},
      {"lt", [](E x, E y) { return apply(Op::less, x, y); }},
      {"le", [](E x, E y) { return apply(Op::less_equal, x, y); }},
      {"gt", [](E x, E y) { return apply(Op::less, y, x); }},
      {"ge", [](E x, E y) { return apply(Op::less_equal, y, x); }}};
  OperatorRows rows;
  for (const auto& [name, formula] : formulas) {
    for (const std::string& ending : endings) rows.emplace_back(name + ending, comparison(formula));
  }
  return rows;
}

Operator flip_along(Key dims) {
  return [dims](Call& call) {
    TensorId x = call.tensor(0);
    for (const size_t dim : call.dims(dims)) x = ops::flip(call.builder(), x, dim);
    return x;
  };
}

TensorId reshaped(Call& call) { return ops::reshape(call.builder(), call.tensor(0), call.shape()); }

TensorId converted(Call& call) { return call.operand(0, call.type()); }

}  // namespace sunward::traced
