#include "sunward/analysis/bound/constant_masks.h"

#include <algorithm>

#include "sunward/analysis/bound/footprint.h"
#include "sunward/error.h"

namespace sunward::bound {
namespace {

/// From a product through a mask to a softmax is a few maps.
constexpr int kFarthestMask = 16;
constexpr int64_t kLargestCondition = 4000;
/// Models hide a score with anything from this down to minus infinity.
constexpr double kHidingScore = -1e4;

Expr everywhere() { return test({}); }
Expr nowhere() { return constant(DType::boolean, 0.0); }

Expr in_both(const Expr& a, const Expr& b) {
  if (a == nowhere() || b == everywhere() || a == b) return a;
  return b == nowhere() || a == everywhere() ? b : apply(Op::bit_and, a, b);
}

Expr in_either(const Expr& a, const Expr& b) {
  if (a == everywhere() || b == nowhere() || a == b) return a;
  return b == everywhere() || a == nowhere() ? b : apply(Op::bit_or, a, b);
}

int64_t points_of(const Axes& axes) { return product(extents_of(axes)).value(); }

}  // namespace

ConstantMasks::ConstantMasks(const Roles& roles, PointCounter& counter)
    : roles_(&roles),
      counter_(&counter),
      conditions_(roles, counter),
      is_of_softmax_(roles.graph().tensors.size()) {
  const std::vector<Node>& nodes = roles.graph().nodes;
  for (const Node& node : nodes) {
    if (roles.is_needed(node.output) && !roles.is_constant(node.output))
      live_in(node.output, Fill::zero);
  }
  for (const Node& node : nodes) {
    const std::optional<Fill> fill = fill_of(node.output);
    const auto is_of_softmax = [&](TensorId id) -> bool { return is_of_softmax_[id]; };
    is_of_softmax_[node.output] =
        fill == Fill::lowest || (fill && std::ranges::any_of(node.inputs(), is_of_softmax));
  }
}

Expr ConstantMasks::live_in(TensorId id, Fill fill, int depth) {
  const Node* node = roles_->producer(id);
  if (node == nullptr || !node->is_map() || depth == kFarthestMask) return everywhere();
  if (const auto found = live_.find({id, fill}); found != live_.end()) return found->second;
  Expr live = everywhere();
  try {
    live = live_in(node->body, node->axes, fill, depth + 1);
  } catch (const InputError&) {
    // Written out, its condition is past the size of any formula, so it is no mask.
  }
  return live_[{id, fill}] = live->tree_size > kLargestCondition ? everywhere() : live;
}

Expr ConstantMasks::live_in(const Expr& expr, const Axes& axes, Fill fill, int depth) {
  if (is_constant(expr)) return live_in_constant(expr, axes, fill);
  const auto live = [&](size_t operand, Fill own) {
    return live_in(expr->operands[operand], axes, own, depth);
  };
  switch (expr->kind) {
    case ExprNode::Kind::load: return live_in_load(expr, fill, depth);
    case ExprNode::Kind::cast: {
      const bool keeps_fill =
          fill == Fill::zero || (fill == Fill::lowest && is_float(expr->operands[0].type()));
      return keeps_fill ? live(0, fill) : everywhere();
    }
    case ExprNode::Kind::select: {
      const Expr if_true = live(1, fill);
      const Expr if_false = live(2, fill);
      if (if_true == if_false) return if_true;
      return in_either(in_both(live(0, Fill::zero), if_true),
                       in_both(live(0, Fill::one), if_false));
    }
    default: return live_in_operation(expr, axes, fill, depth);
  }
}

Expr ConstantMasks::live_in_constant(const Expr& expr, const Axes& axes, Fill fill) {
  const DType type = expr.type();
  const Expr value = conditions_.written_out(expr);
  if (fill == Fill::lowest)
    return apply(Op::less, constant(DType::f64, kHidingScore), cast(value, DType::f64));
  if (type == DType::boolean) return fill == Fill::zero ? value : apply(Op::bit_not, value);
  // A scale for each channel is a weight, even where it is zero.
  const auto varies = [&](const Axis& axis) { return uses(value, axis.name); };
  if (std::ranges::count_if(axes, varies) == 1) return everywhere();
  return apply(Op::bit_not, apply(Op::equal, value, constant(type, 0.0)));
}

Expr ConstantMasks::live_in_load(const Expr& load, Fill fill, int depth) {
  if (!load->operands.empty()) return everywhere();
  if (!load->guard.always()) return fill == Fill::zero ? test(load->guard) : everywhere();
  const Expr live = live_in(load->source, fill, depth);
  if (live == everywhere()) return everywhere();
  return substitute(live, assign(roles_->producer(load->source)->axes, load->indices));
}

Expr ConstantMasks::live_in_operation(const Expr& expr, const Axes& axes, Fill fill, int depth) {
  const auto live = [&](size_t operand, Fill own) {
    return live_in(expr->operands[operand], axes, own, depth);
  };
  const auto one_hides = [&] { return in_both(live(0, fill), live(1, fill)); };
  const auto both_must_hide = [&] {
    const Expr first = live(0, fill);
    return first == everywhere() ? first : in_either(first, live(1, fill));
  };
  const auto is_positive = [&](const Expr& factor) {
    const Expr value = is_constant(factor) ? conditions_.written_out(factor) : factor;
    return value->kind == ExprNode::Kind::constant && value->value.real > 0;
  };
  if (expr.type() == DType::boolean) {
    if (expr->is(Op::bit_not)) return live(0, fill == Fill::zero ? Fill::one : Fill::zero);
    if (!expr->is(Op::bit_and) && !expr->is(Op::bit_or)) return everywhere();
    return expr->is(Op::bit_and) == (fill == Fill::zero) ? one_hides() : both_must_hide();
  }
  if (fill == Fill::zero) {
    if (expr->is(Op::exp)) return live(0, Fill::lowest);
    if (expr->is(Op::mul)) return one_hides();
    // Sums are not followed, since that would evaluate every rotary table to find no zero.
    return expr->is(Op::div) ? live(0, fill) : everywhere();
  }
  if (expr->is(Op::add)) return one_hides();
  if (expr->is(Op::mul) && is_positive(expr->operands[0])) return live(1, fill);
  const bool scales = (expr->is(Op::mul) || expr->is(Op::div)) && is_positive(expr->operands[1]);
  return scales || expr->is(Op::sub) ? live(0, fill) : everywhere();
}

bool ConstantMasks::is_constant(const Expr& expr) const {
  if (expr->is_load() && !roles_->is_constant(expr->source)) return false;
  return std::ranges::all_of(expr->operands, [&](const Expr& part) { return is_constant(part); });
}

/// Whether it reads every element of its tensor, and each as often.
bool ConstantMasks::reads_evenly(const Expr& load, const Axes& axes) const {
  if (!load->is_load() || !load->operands.empty() || !load->guard.always()) return false;
  Axes used = axes;
  std::erase_if(used, [&](const Axis& axis) { return !uses(load, axis.name); });
  const Dims dims = to_dims(roles_->graph().tensor(load->source).shape);
  return points_of(used) == element_count(dims) &&
         footprint_of(dims, load->indices, used, {}, *counter_).count == element_count(dims);
}

std::optional<ConstantMasks::Fill> ConstantMasks::fill_of(TensorId id) const {
  for (const Fill fill : {Fill::lowest, Fill::zero}) {
    const auto found = live_.find({id, fill});
    if (found != live_.end() && found->second != everywhere()) return fill;
  }
  return std::nullopt;
}

Share ConstantMasks::live_share(TensorId id) {
  const std::optional<Fill> fill = fill_of(id);
  if (!fill) return {};
  if (const auto found = shares_.find(id); found != shares_.end()) return found->second;
  const Node& node = *roles_->producer(id);
  const Expr live = live_in(id, *fill);
  // Before a reshape, the same mask varies along fewer axes, and so has fewer points to evaluate.
  for (const Expr& load : loads_in(node.body)) {
    const std::optional<Fill> earlier = fill_of(load->source);
    if (earlier && live_in_load(load, *earlier, 0) == live && reads_evenly(load, node.axes))
      return shares_[id] = live_share(load->source);
  }
  return shares_[id] = conditions_.share_of(live, node.axes);
}

int64_t ConstantMasks::live_by_operands(const Node& node, const std::vector<Expr>& loads) {
  const Axes axes = node.all_axes();
  int64_t points = points_of(axes);
  for (const Expr& load : loads) {
    if (fill_of(load->source) && reads_evenly(load, axes))
      points = std::min(points, live_share(load->source).of(points_of(axes)));
  }
  return points;
}

/// A result that only feeds a mask is needed no more often than that mask is live.
int64_t ConstantMasks::live_by_readers(const Node& node, bool only_softmax) {
  const int64_t elements = points_of(node.axes);
  int64_t needed = elements;
  const Node* own = &node;
  for (int step = 0; own != nullptr && step < kFarthestMask; ++step) {
    if (fill_of(own->output) && (is_of_softmax_[own->output] || !only_softmax))
      needed = std::min(needed, live_share(own->output).of(points_of(own->axes)));
    own = roles_->only_reader(own->output);
    if (own != nullptr && !own->is_map()) break;
  }
  return elements == 0 ? 0 : Share{needed, elements}.of(points_of(node.all_axes()));
}

int64_t ConstantMasks::live_terms(const Node& node, const std::vector<Expr>& factors) {
  std::vector<Expr> zeroed;
  std::ranges::copy_if(factors, std::back_inserter(zeroed), [&](const Expr& factor) {
    return factor->is_load() && fill_of(factor->source) == Fill::zero;
  });
  return std::min(live_by_operands(node, zeroed), live_by_readers(node, false));
}

int64_t ConstantMasks::live_points(const Node& node) {
  if (node.is_map()) return live_by_readers(node, true);
  const bool joins_weights =
      node.reduce() != nullptr && node.body->is_load() && is_of_softmax_[node.body->source];
  return live_by_operands(node, joins_weights ? std::vector{node.body} : std::vector<Expr>());
}

}  // namespace sunward::bound
