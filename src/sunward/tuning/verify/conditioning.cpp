#include "sunward/tuning/verify/conditioning.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

namespace sunward {
namespace {

/// A near tie breaks the other way in almost half of the runs, so this many do not miss one.
constexpr int kShakenRuns = 32;
/// Two right implementations err independently, and a run only samples that error.
constexpr double kShakenMargin = 3;
/// An element that moves by this share of itself has no digit that the model determines.
constexpr double kUndetermined = 0.25;

/// Whether its result can be far from all that a few runs give, as near a pole or behind an index.
bool magnifies(const Expr& part) {
  if (part->is_load()) return !part->operands.empty();
  if (part->is(Op::div)) return part->operands[1]->kind != ExprNode::Kind::constant;
  return std::ranges::any_of(std::array{Op::pow, Op::exp, Op::expm1, Op::log, Op::log1p, Op::tan,
                                        Op::sinh, Op::cosh, Op::atanh},
                             [&](Op op) { return part->is(op); });
}

bool may_magnify_errors(const Graph& graph, TensorId tensor,
                        const std::map<TensorId, StridedValues>& known) {
  std::set<TensorId> needed{tensor};
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend() && !needed.empty(); ++node) {
    if (needed.erase(node->output) == 0) continue;
    if (std::holds_alternative<Scatter>(node->kind) ||
        std::ranges::any_of(post_order(node->body), magnifies))
      return true;
    for (const TensorId id : node->inputs()) {
      if (!known.contains(id) && !graph.tensor(id).data) needed.insert(id);
    }
  }
  return false;
}

bool explains(Scalar exact, Scalar other, DType type, double excess, bool may_magnify) {
  if (!is_float(type)) return exact.integer != other.integer;
  const auto stored = [&](Scalar value) {
    const double rounded = convert(value, type, type).real;
    return std::isfinite(rounded) && size_of(type) > 1 ? value.real : rounded;
  };
  const double moved = distance_between(stored(exact), stored(other));
  return std::isinf(moved) || (may_magnify && moved > kUndetermined * std::abs(exact.real)) ||
         kShakenMargin * moved >= excess;
}

std::vector<int64_t> offsets_of(const std::vector<Suspect>& suspects) {
  std::vector<int64_t> offsets;
  offsets.reserve(suspects.size());
  for (const Suspect& suspect : suspects) offsets.push_back(suspect.offset);
  return offsets;
}

}  // namespace

std::vector<Suspect> unexplained(const Graph& graph, TensorId tensor,
                                 const std::map<TensorId, StridedValues>& known,
                                 std::vector<Suspect> suspects, const Shaking& shaking,
                                 bool as_declared) {
  if (suspects.empty()) return {};
  const DType type = graph.tensor(tensor).type;
  const bool may_magnify = may_magnify_errors(graph, tensor, known);
  std::vector<Scalar> exact = interpret_elements(graph, tensor, offsets_of(suspects), known);
  for (int run = 0; run < kShakenRuns + (as_declared ? 1 : 0) && !suspects.empty(); ++run) {
    const std::vector<int64_t> offsets = offsets_of(suspects);
    const std::vector<Scalar> other =
        as_declared && run == 2
            ? interpret_elements(graph, tensor, offsets, known, Precision::declared)
            : interpret_shaken(graph, tensor, offsets, known, shaking, run);
    size_t kept = 0;
    for (size_t i = 0; i < other.size(); ++i) {
      if (explains(exact[i], other[i], type, suspects[i].excess, may_magnify)) continue;
      exact[kept] = exact[i];
      suspects[kept++] = suspects[i];
    }
    suspects.resize(kept);
  }
  return suspects;
}

int64_t terms_behind_an_element(const Graph& graph, const std::vector<int>& producers,
                                std::vector<TensorId> tensors) {
  std::ranges::sort(tensors, std::greater{}, [&](TensorId id) { return producers[id]; });
  std::map<TensorId, int64_t> needed;
  int64_t terms = 0;
  for (const TensorId id : tensors) {
    const Node& node = graph.nodes[producers[id]];
    const int64_t elements =
        std::min(std::max<int64_t>(needed[id], 1), product(graph.tensor(id).shape).value());
    const Axes swept = node.reduce() != nullptr ? node.reduce()->axes : Axes();
    if (!swept.empty()) terms += elements * product(extents_of(swept)).value();
    for (const Expr& read : loads_in(node.body)) {
      Axes moving = swept;
      std::erase_if(moving, [&](const Axis& axis) { return !uses(read, axis.name); });
      needed[read->source] =
          std::max(needed[read->source], elements * product(extents_of(moving)).value());
    }
  }
  return terms;
}

double distance_between(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isnan(a - b) ? INFINITY : std::abs(a - b);
}

double negligible_in(DType type) {
  if (type == DType::f16) return 6e-8;
  return type == DType::f64 ? 3e-308 : 3e-38;
}

}  // namespace sunward
