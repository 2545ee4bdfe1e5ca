#include "sunward/compiler/import/symbolic.h"

#include <cmath>
#include <numeric>

namespace sunward {
namespace {

using Known = std::optional<SymbolicValue>;

/// The largest denominator. With it, sizes times ratios stay exact in f32 for real models.
constexpr int64_t kFinestFraction = 1024;

/// Repeated products would otherwise double a formula at every node.
constexpr size_t kMaxFactors = 64;

size_t factor_count(const Size& size) {
  size_t count = 0;
  for (const Index::Term& term : size.terms()) count += term.factors.size();
  return count;
}

Scalar truth(bool holds) { return {.integer = holds ? 1 : 0}; }

Known from_ratio(const Ratio& ratio, DType type) {
  if (ratio.denominator > kFinestFraction || type == DType::boolean) return std::nullopt;
  if (factor_count(ratio.numerator) > kMaxFactors) return std::nullopt;
  if (!ratio.numerator.is_constant()) return ratio;
  const int64_t top = ratio.numerator.value();
  if (!is_float(type)) return convert({.integer = top}, DType::i64, type);
  return Scalar{.real = static_cast<double>(top) / static_cast<double>(ratio.denominator)};
}

Known decided(const Predicate& predicate) {
  if (!predicate.always() && !predicate.never()) return std::nullopt;
  return truth(predicate.always());
}

Known compare(Op op, const Size& left, const Size& right) {
  if (op == Op::less) return decided(Predicate::below(left, right));
  if (op == Op::less_equal) return decided(Predicate::at_least(right, left));
  if (left == right) return truth(true);
  const bool apart = (left - right - 1).never_negative() || (right - left - 1).never_negative();
  return apart ? Known(truth(false)) : std::nullopt;
}

std::optional<Ratio> divide(Op op, DType type, const Ratio& a, const Ratio& b) {
  if (b.numerator.range().min < 1) return std::nullopt;
  if (!is_float(type)) {
    if (!a.numerator.never_negative()) return std::nullopt;
    return Ratio{op == Op::div ? a.numerator / b.numerator : a.numerator % b.numerator};
  }
  if (op != Op::div) return std::nullopt;
  const Size top = a.numerator * b.denominator;
  if (top % b.numerator == 0) return Ratio{top / b.numerator, a.denominator};
  if (!b.numerator.is_constant()) return std::nullopt;
  return Ratio{top, (b.numerator * a.denominator).value()};
}

std::optional<Ratio> arithmetic(Op op, DType type, const Ratio& a, const Ratio& b) {
  const int64_t common = std::lcm(a.denominator, b.denominator);
  const Size left = a.numerator * (common / a.denominator);
  const Size right = b.numerator * (common / b.denominator);
  switch (op) {
    case Op::neg: return Ratio{-left, common};
    case Op::abs: return Ratio{max(left, -left), common};
    case Op::floor: return Ratio{left / common};
    case Op::ceil: return Ratio{(left + common - 1) / common};
    case Op::add: return Ratio{left + right, common};
    case Op::sub: return Ratio{left - right, common};
    case Op::mul: return Ratio{a.numerator * b.numerator, a.denominator * b.denominator};
    case Op::min: return Ratio{min(left, right), common};
    case Op::max: return Ratio{max(left, right), common};
    case Op::div:
    case Op::rem: return divide(op, type, a, b);
    default: return std::nullopt;
  }
}

Known apply_known(Op op, DType type, const Known& x, const Known& y) {
  if (!x || !y) return std::nullopt;
  if (std::holds_alternative<Scalar>(*x) && std::holds_alternative<Scalar>(*y)) {
    return apply(op, type, std::get<Scalar>(*x), std::get<Scalar>(*y));
  }
  const std::optional<Ratio> a = as_ratio(*x, type);
  const std::optional<Ratio> b = as_ratio(*y, type);
  if (!a || !b) return std::nullopt;
  if (is_comparison(op)) {
    return compare(op, a->numerator * b->denominator, b->numerator * a->denominator);
  }
  const std::optional<Ratio> result = arithmetic(op, type, *a, *b);
  return result ? from_ratio(*result, type) : std::nullopt;
}

/// Whether `type` holds every value of `size` exactly.
bool fits(const Size& size, DType type) {
  const Range range = size.range();
  const int64_t magnitude = std::max(range.max, -range.min);
  switch (type) {
    case DType::i64:
    case DType::f64: return true;
    case DType::i32: return magnitude <= INT32_MAX;
    case DType::f32: return magnitude <= 1 << 24;
    default: return false;
  }
}

Known cast_known(const Known& x, DType from, DType to) {
  if (!x) return std::nullopt;
  if (const auto* scalar = std::get_if<Scalar>(&*x)) return convert(*scalar, from, to);
  const auto& ratio = std::get<Ratio>(*x);
  if (to == DType::boolean) {
    return ratio.numerator.range().min > 0 ? Known(truth(true)) : std::nullopt;
  }
  if (!fits(ratio.numerator, to)) return std::nullopt;
  if (is_float(to) || ratio.denominator == 1) return ratio;
  if (!ratio.numerator.never_negative()) return std::nullopt;
  return from_ratio({ratio.numerator / ratio.denominator}, to);
}

/// Evaluates expressions at one value of every axis.
struct Point {
  const Graph& graph;
  const ElementReader& read;
  Substitution axes;

  std::optional<int64_t> integer(const Known& value) const {
    const Scalar* scalar = value ? std::get_if<Scalar>(&*value) : nullptr;
    return scalar != nullptr ? std::optional(scalar->integer) : std::nullopt;
  }

  Known load_value(const ExprNode& load) const {
    const Predicate guard = load.guard.substitute(axes);
    if (guard.never()) return constant(load.type, 0.0)->value;
    if (!guard.always()) return std::nullopt;
    Indices at = substitute(load.indices, axes);
    for (size_t i = 0; i < load.operands.size(); ++i) {
      const std::optional<int64_t> position = integer(value(load.operands[i]));
      if (!position) return std::nullopt;
      at[load.indirect_dims[i]] = *position;
    }
    const Shape& shape = graph.tensor(load.source).shape;
    for (size_t i = 0; i < at.size(); ++i) {
      if (!at[i].is_constant() || !Predicate::inside(at[i], shape[i]).always()) return std::nullopt;
    }
    return read(load.source, flatten(at, shape).value());
  }

  Known value(const Expr& expr) const {
    const std::vector<Expr>& operands = expr->operands;
    switch (expr->kind) {
      case ExprNode::Kind::constant: return expr->value;
      case ExprNode::Kind::index:
        return from_ratio({expr->indices[0].substitute(axes)}, DType::i64);
      case ExprNode::Kind::test: return decided(expr->guard.substitute(axes));
      case ExprNode::Kind::load: return load_value(*expr);
      case ExprNode::Kind::cast:
        return cast_known(value(operands[0]), operands[0].type(), expr.type());
      case ExprNode::Kind::select: {
        const std::optional<int64_t> condition = integer(value(operands[0]));
        return condition ? value(operands[*condition != 0 ? 1 : 2]) : std::nullopt;
      }
      case ExprNode::Kind::apply: break;
    }
    const Known first = value(operands[0]);
    return apply_known(expr->op, operands[0].type(), first,
                       operands.size() > 1 ? value(operands[1]) : first);
  }

  void move_to(const Axes& moving, int64_t offset) {
    const Indices at = unflatten(offset, extents_of(moving));
    for (size_t i = 0; i < at.size(); ++i) axes[moving[i].name] = at[i];
  }

  Known reduced(const Reduce& reduce, const Expr& body) {
    if (finds_position(reduce.reducer) || !reduce.domain.always()) return std::nullopt;
    Known total = identity_of(reduce.reducer, body.type());
    for (int64_t i = 0; i < product(extents_of(reduce.axes)).value(); ++i) {
      move_to(reduce.axes, i);
      total = i == 0 ? value(body)
                     : apply_known(combiner_of(reduce.reducer), body.type(), total, value(body));
    }
    return total;
  }
};

}  // namespace

std::optional<Ratio> as_ratio(const SymbolicValue& value, DType type) {
  if (const auto* ratio = std::get_if<Ratio>(&value)) return *ratio;
  const double real = convert(std::get<Scalar>(value), type, DType::f64).real;
  if (std::abs(real) > kMaxElements) return std::nullopt;
  for (int64_t denominator = 1; denominator <= kFinestFraction; denominator *= 2) {
    const double numerator = real * static_cast<double>(denominator);
    if (numerator == std::floor(numerator))
      return Ratio{static_cast<int64_t>(numerator), denominator};
  }
  return std::nullopt;
}

std::optional<SymbolicValues> evaluate_symbolic(const Graph& graph, const Node& node,
                                                const ElementReader& read) {
  if (!node.is_map() && node.reduce() == nullptr) return std::nullopt;
  Point point{graph, read, {}};
  SymbolicValues values;
  for (int64_t i = 0; i < product(extents_of(node.axes)).value(); ++i) {
    point.move_to(node.axes, i);
    const Known value =
        node.is_map() ? point.value(node.body) : point.reduced(*node.reduce(), node.body);
    if (!value) return std::nullopt;
    values.push_back(*value);
  }
  return values;
}

}  // namespace sunward
