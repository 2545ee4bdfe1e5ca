#include <algorithm>
#include <array>

#include "sunward/compiler/lower/loops.h"
#include "sunward/compiler/lower/register_life.h"
#include "sunward/compiler/lower/strip_mine.h"

namespace sunward::tile {
namespace {

bool has_lane_form(Op op, DType operands) {
  using enum Op;
  constexpr std::array kOnFloats{neg, abs, sqrt, exp, expm1, log, log1p, tanh, erf,       erfc,
                                 add, sub, mul,  div, min,   max, equal, less, less_equal};
  constexpr std::array kOnMasks{bit_not, bit_and, bit_or, bit_xor};
  if (operands == DType::boolean) return std::ranges::count(kOnMasks, op) > 0;
  return operands == DType::f32 && std::ranges::count(kOnFloats, op) > 0;
}

/// Lanes test their conditions in 32 bits.
bool is_lane_condition(const Predicate& predicate, const Axis& lane) {
  constexpr int64_t kLimit = int64_t{1} << 30;
  return std::ranges::all_of(predicate.non_negatives(), [&](const Index& margin) {
    return !margin.uses(lane.name) || (margin.stride_of(lane.name) &&
                                       margin.range().min > -kLimit && margin.range().max < kLimit);
  });
}

bool is_lane_access(const Kernel& kernel, const Expr& element, const Axis& lane) {
  const auto step =
      flatten(element->indices, kernel.buffers[element->source].shape).step_of(lane.name);
  if (!step || !is_lane_condition(element->guard, lane)) return false;
  if (!element->operands.empty()) {
    // A position is checked once for all lanes, so they must agree on whether it is read.
    const auto varies = [&](const Expr& position) { return uses(position, lane.name); };
    if (element->guard.uses(lane.name) || std::ranges::any_of(element->operands, varies))
      return false;
  }
  return element.type() == DType::f32 || element.type() == DType::boolean;
}

bool is_lane_part(const Kernel& kernel, const Expr& part, const Axis& lane) {
  using Kind = ExprNode::Kind;
  switch (part->kind) {
    case Kind::constant: return true;
    case Kind::index: return false;
    case Kind::test: return is_lane_condition(part->guard, lane);
    case Kind::load: return is_lane_access(kernel, part, lane);
    case Kind::cast: return part.type() == DType::f32 && part->operands[0].type() == DType::boolean;
    case Kind::select: return part.type() == DType::f32;
    case Kind::apply: break;
  }
  return has_lane_form(part->op, part->operands[0].type());
}

}  // namespace

bool runs_on_lanes(const Kernel& kernel, const Operation& operation, const Axis& lane) {
  const Expr& target = operation.target;
  return target.type() == DType::f32 && target->operands.empty() &&
         is_lane_access(kernel, target, lane) && is_lane_condition(operation.domain, lane) &&
         std::ranges::all_of(post_order(operation.value), [&](const Expr& part) {
           return !uses(part, lane.name) || is_lane_part(kernel, part, lane);
         });
}

bool all_runs_on_lanes(const Kernel& kernel) {
  return std::ranges::all_of(operations_in(kernel.body), [&](const Operation& operation) {
    const Axis* lane = vector_axis(operation.axes);
    if (lane == nullptr) lane = vector_axis(operation.reduce_axes);
    return lane == nullptr || largest(lane->extent) <= 1 || runs_on_lanes(kernel, operation, *lane);
  });
}

}  // namespace sunward::tile
