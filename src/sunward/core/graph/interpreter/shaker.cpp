#include "sunward/core/graph/interpreter/shaker.h"

#include <array>
#include <cfloat>
#include <cmath>

namespace sunward::interpreter {
namespace {

/// A few roundings in the type that operations on `type` are computed in.
double arithmetic_error(DType type) { return type == DType::f64 ? 0x1p-50 : 0x1p-22; }

/// What storing a result adds to that. Types of 8 bits or fewer are rounded only at a cast.
double storage_error(DType type) {
  if (type == DType::bf16) return 0x1.8p-8;
  return type == DType::f16 ? 0x1.8p-11 : 0;
}

double largest_value(DType type) {
  if (type == DType::f64) return DBL_MAX;
  return type == DType::f16 ? 65504 : FLT_MAX;
}

double smallest_normal(DType type) {
  if (type == DType::f64) return DBL_MIN;
  return type == DType::f16 ? 0x1p-14 : FLT_MIN;
}

/// Relative to the result.
double error_of(Op op, DType type) {
  switch (op) {
    case Op::neg:
    case Op::abs:
    case Op::floor:
    case Op::ceil:
    case Op::round:
    case Op::copysign:
    case Op::min:
    case Op::max: return 0;
    default: break;
  }
  const bool is_approximated = info(op).cost == CostClass::transcendental;
  return ((is_approximated ? 4 : 1) * arithmetic_error(type)) + storage_error(type);
}

/// A mask may be applied by arithmetic or by skipping terms, which leaves out a NaN under it.
std::optional<double> if_masked(Op op, double a, double b) {
  if (op == Op::mul && (a == 0 || b == 0)) return 0;
  if (op == Op::add && (a == -INFINITY || b == -INFINITY)) return -INFINITY;
  return std::nullopt;
}

}  // namespace

uint64_t Shaker::bits() {  // SplitMix64.
  uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
  mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
  return (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
}

double Shaker::noise() { return static_cast<double>(static_cast<int64_t>(bits())) * 0x1p-63; }

double Shaker::disturbed(double value, double error, DType type) {
  if (!std::isfinite(value)) return value;
  value += error * noise();
  const double size = std::abs(value);
  if (size > largest_value(type)) return std::copysign(INFINITY, value);
  if (size >= smallest_normal(type)) return value;
  // The sign of a zero goes by the order of operations, and subnormal numbers may be flushed.
  if (size == 0) return coin() ? 0.0 : -0.0;
  if (type == DType::f16) return convert({.real = value}, type, type).real;
  return coin() ? value : 0;
}

double Shaker::unsettled(double value) {
  return std::array<double, 4>{value, NAN, INFINITY, -INFINITY}[bits() >> 62];
}

void Shaker::shake(const ExprNode& node, const Scalar* a, const Scalar* b,
                   std::span<Scalar> values) {
  if (node.kind == ExprNode::Kind::cast) shake_cast(node, a, values);
  if (node.kind == ExprNode::Kind::apply && is_comparison(node.op)) make_ties(node, a, b, values);
  if (node.kind != ExprNode::Kind::apply || !is_float(node.type)) return;
  const double relative = error_of(node.op, node.type);
  // Rewrites move constants through sums, so the error of one goes by its operands.
  const bool is_sum = node.op == Op::add || node.op == Op::sub;
  const double of_operands = is_sum ? arithmetic_error(node.type) / 2 : 0;
  const bool skips_masked = coin();
  for (size_t i = 0; i < values.size(); ++i) {
    double& value = values[i].real;
    if (std::isnan(value) && skips_masked)
      value = if_masked(node.op, a[i].real, b[i].real).value_or(value);
    // Processors differ in the sign that they give a NaN.
    if (node.op == Op::copysign && std::isnan(b[i].real) && coin()) value = -value;
    double error = relative * std::abs(value);
    if (is_sum) error += of_operands * (std::abs(a[i].real) + std::abs(b[i].real));
    value = disturbed(value, error, node.type);
  }
}

/// Random errors alone would never make two values equal, as rounding them to their type does. So
/// those tie that lie closer than they move.
void Shaker::make_ties(const ExprNode& node, const Scalar* a, const Scalar* b,
                       std::span<Scalar> values) {
  if (!is_float(node.operands[0].type())) return;
  const size_t place = gaps_.size();
  std::vector<double>& gaps = gaps_.emplace_back();
  for (size_t i = 0; i < values.size(); ++i) gaps.push_back(a[i].real - b[i].real);
  if (place >= earlier_gaps_.size() || earlier_gaps_[place].size() != gaps.size()) return;
  for (size_t i = 0; i < gaps.size(); ++i) {
    if (std::abs(gaps[i]) < 2 * std::abs(gaps[i] - earlier_gaps_[place][i]))
      values[i].integer = node.op == Op::less ? 0 : 1;
  }
}

void Shaker::shake_cast(const ExprNode& node, const Scalar* from, std::span<Scalar> values) {
  if (!is_float(node.operands[0].type())) return;
  for (size_t i = 0; i < values.size(); ++i) {
    Scalar& value = values[i];
    if (storage_error(node.type) > 0) {
      value.real =
          disturbed(value.real, storage_error(node.type) * std::abs(value.real), node.type);
    } else if (is_integer(node.type) && shaking_.as_any_framework &&
               convert(value, node.type, DType::f64).real != std::trunc(from[i].real)) {
      value = convert({.integer = static_cast<int64_t>(bits())}, DType::i64, node.type);
    }
  }
}

double Shaker::reduce(Reducer reducer, DType type, std::span<const double> terms) {
  return reducer == Reducer::sum ? sum(type, terms) : product(type, terms);
}

double Shaker::sum(DType type, std::span<const double> terms) {
  double total = 0;
  double sizes = 0;
  double squares = 0;
  for (const double term : terms) {
    total += term;
    sizes += std::abs(term);
    squares += term * term;
  }
  const bool overflows = sizes > largest_value(type) && std::isfinite(sizes);
  const bool infinities_cancel = std::isnan(total) && !std::isnan(sizes);
  if (overflows || infinities_cancel) return unsettled(total);
  // Equal terms round alike, so their errors add up instead of cancelling.
  const double drift = std::sqrt(static_cast<double>(terms.size())) * std::abs(total) / 2;
  const double share = type == DType::f64 ? 1e-12 : shaking_.sum_error;
  const double error = (share * std::min(std::sqrt(squares), sizes)) +
                       (arithmetic_error(type) * (sizes + drift)) +
                       (storage_error(type) * std::abs(total));
  return disturbed(total, error, type);
}

double Shaker::product(DType type, std::span<const double> terms) {
  double total = 1;
  double most = 1;
  double least = 1;
  for (const double term : terms) {
    total *= term;
    if (std::isfinite(term) && term != 0) (std::abs(term) > 1 ? most : least) *= std::abs(term);
  }
  if (most > largest_value(type) || least < smallest_normal(type)) return unsettled(total);
  const double each = arithmetic_error(type) + storage_error(type);
  return disturbed(total, each * std::sqrt(static_cast<double>(terms.size())) * std::abs(total),
                   type);
}

Scalar Shaker::shake_step(Reducer reducer, DType type, Scalar so_far, Scalar next, Scalar result) {
  if (!is_float(type) || (reducer != Reducer::sum && reducer != Reducer::product)) return result;
  const double size =
      reducer == Reducer::sum ? std::abs(so_far.real) + std::abs(next.real) : std::abs(result.real);
  return {.real =
              disturbed(result.real, (arithmetic_error(type) + storage_error(type)) * size, type)};
}

}  // namespace sunward::interpreter
