#include "sunward/analysis/bound/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "sunward/analysis/bound/exact.h"
#include "sunward/analysis/bound/footprint.h"
#include "sunward/core/base/integers.h"
#include "sunward/core/graph/flat_indices.h"
#include "sunward/core/graph/quantized.h"

namespace sunward::bound {
namespace {

using Kind = ExprNode::Kind;

bool is_zero(const Expr& expr) { return expr == constant(expr.type(), 0.0); }

Expr without_casts(Expr expr) {
  while (expr->kind == Kind::cast) expr = Expr(expr->operands[0]);
  return expr;
}

/// `value` in `select(holds(condition), value, otherwise)`, whose condition joins `live`.
const Expr* chosen_by_index(const Expr& expr, Predicate& live) {
  if (expr->kind != Kind::select || expr->operands[0]->kind != Kind::test) return nullptr;
  live = live & expr->operands[0]->guard;
  return &expr->operands[1];
}

/// The factors of a product, and where it is not zero by its form.
void collect_factors(const Expr& product, std::vector<Expr>& factors, Predicate& live) {
  const Expr expr = without_casts(product);
  const bool zero_otherwise = expr->kind == Kind::select && is_zero(expr->operands[2]);
  if (const Expr* value = zero_otherwise ? chosen_by_index(expr, live) : nullptr) {
    collect_factors(*value, factors, live);
  } else if (expr->is(Op::mul)) {
    for (const Expr& operand : expr->operands) collect_factors(operand, factors, live);
  } else {
    factors.push_back(expr);
  }
}

bool uses_any(const Expr& expr, const Axes& axes) {
  return std::ranges::any_of(axes, [&](const Axis& axis) { return uses(expr, axis.name); });
}

void add_operations(Arithmetic& total, DType type, int64_t count, double least_each) {
  total.other_flops = exact_sum(total.other_flops, count);
  total.least[type].operations += least_each * static_cast<double>(count);
}

/// Of work at `points` points, keeps that at `live` of them.
void keep_share(Arithmetic& total, int64_t live, int64_t points) {
  if (live >= points) return;
  const double share = static_cast<double>(live) / static_cast<double>(points);
  total.other_flops = std::llround(share * static_cast<double>(total.other_flops));
  for (auto& [type, least] : total.least) {
    least.operations *= share;
    least.transcendentals *= share;
  }
}

/// A power with a constant exponent may be a few products.
bool is_transcendental(const ExprNode& part) {
  return part.kind == Kind::apply && info(part.op).cost == CostClass::transcendental &&
         !(part.is(Op::pow) && part.operands[1]->kind == Kind::constant);
}

/// At least the most points of these coupled axes that give one value of the indices.
double most_repeats(const Dims& dims, const Indices& indices, const Axes& axes,
                    PointCounter& counter) {
  const int64_t points = product(extents_of(axes)).value();
  if (footprint_of(dims, indices, axes, {}, counter).count == points) return 1;
  // With the other axes fixed, each value of one that an index steps along gives another element.
  int64_t longest = 1;
  for (const Axis& axis : axes) {
    const auto steps = [&](const Index& i) { return i.stride_of(axis.name).value_or(0) != 0; };
    if (std::ranges::any_of(indices, steps)) longest = std::max(longest, axis.extent.value());
  }
  return static_cast<double>(points) / static_cast<double>(longest);
}

double most_repeats(const Graph& graph, const Expr& load, const Axes& axes, PointCounter& counter) {
  const Dims dims = to_dims(graph.tensor(load->source).shape);
  double repeats = 1;
  for (const CoupledAxes& group : couple_axes(axes, load->indices)) {
    if (group.axes.empty()) continue;
    Indices own(dims.size());
    for (const size_t dim : group.formulas) own[dim] = load->indices[dim];
    repeats *= most_repeats(dims, own, group.axes, counter);
  }
  return repeats;
}

}  // namespace

Arithmetic& Arithmetic::operator+=(const Arithmetic& more) {
  contraction_flops = exact_sum(contraction_flops, more.contraction_flops);
  other_flops = exact_sum(other_flops, more.other_flops);
  for (const auto& [type, added] : more.least) least[type] += added;
  return *this;
}

/// The points of a node's axes at which a predicate holds. Sets of axes are bit masks.
class ArithmeticCounter::LivePoints {
 public:
  static constexpr uint64_t kAllAxes = ~uint64_t{0};

  LivePoints(Axes axes, const Predicate& live, PointCounter& counter) : axes_(std::move(axes)) {
    is_empty_ = std::ranges::count(axes_, Size(0), &Axis::extent) > 0;
    if (is_empty_) return;
    for (const CoupledAxes& coupled : couple_axes(axes_, live.non_negatives())) {
      Indices conditions;
      for (const size_t f : coupled.formulas) conditions.push_back(live.non_negatives()[f]);
      groups_.push_back({axes_of(conditions), counter.count(coupled.axes, conditions)});
      is_empty_ |= groups_.back().points == 0;
    }
  }

  uint64_t axes_of(const Indices& indices) const {
    uint64_t used = 0;
    for (size_t a = 0; a < axes_.size(); ++a) {
      const auto uses_it = [&](const Index& index) { return index.uses(axes_[a].name); };
      if (std::ranges::any_of(indices, uses_it)) used |= uint64_t{1} << a;
    }
    return used;
  }

  /// How many points differ in the `used` axes: at least this many, if those split a group.
  int64_t count(uint64_t used = kAllAxes) const {
    if (is_empty_) return 0;
    int64_t total = 1;
    for (const Group& group : groups_) {
      total = exact_product(total, ceil_div(group.points, volume(group.axes & ~used)));
      used &= ~group.axes;
    }
    return exact_product(total, volume(used));
  }

 private:
  struct Group {
    uint64_t axes = 0;
    int64_t points = 0;
  };

  int64_t volume(uint64_t chosen) const {
    int64_t total = 1;
    for (size_t a = 0; a < axes_.size(); ++a) {
      if ((chosen >> a & 1U) != 0) total = exact_product(total, axes_[a].extent.value());
    }
    return total;
  }

  Axes axes_;
  std::vector<Group> groups_;
  bool is_empty_ = false;
};

/// What is known of one part of an expression.
struct ArithmeticCounter::Facts {
  uint64_t axes = 0;
  bool is_constant = true;
  bool is_accumulator = false;

  /// The fewest instructions that the part itself takes, given the facts of its operands.
  static double least_cost(const ExprNode& part, const std::vector<Facts>& operands) {
    const bool adds = part.is(Op::add) || part.is(Op::sub);
    const bool with_constant = std::ranges::any_of(operands, &Facts::is_constant);
    // Scales and shifts can fold into weights, and an addend can be a sum's starting value.
    if (part.is(Op::neg) || (part.is(Op::div) && operands[1].is_constant)) return 0;
    if ((adds || part.is(Op::mul)) && with_constant) return 0;
    if (adds && std::ranges::any_of(operands, &Facts::is_accumulator)) return 0;
    // Two of these can be one multiply-add; dividing can be multiplying by a shared reciprocal.
    return adds || part.is(Op::mul) || part.is(Op::div) ? 0.5 : 1;
  }
};

ArithmeticCounter::Facts ArithmeticCounter::count_operations(const Expr& expr,
                                                             const LivePoints& points,
                                                             Arithmetic& total) const {
  std::unordered_map<Expr, Facts, ExprHash> known;
  for (const Expr& part : post_order(expr)) {
    Facts facts{points.axes_of(part->indices) | points.axes_of(part->guard.non_negatives())};
    std::vector<Facts> operands;
    for (const Expr& operand : part->operands) {
      operands.push_back(known.at(operand));
      facts.axes |= operands.back().axes;
      facts.is_constant &= operands.back().is_constant;
    }
    const bool computes =
        part->kind == Kind::apply || (part->kind == Kind::select && !operands[0].is_constant);
    if (part->is_load()) {
      facts.is_constant &= roles_->is_constant(part->source);
      facts.is_accumulator = is_accumulator_[part->source];
    } else if (!facts.is_constant) {
      const double cost = computes ? Facts::least_cost(*part, operands) : 0;
      facts.is_accumulator = cost == 0 && std::ranges::any_of(operands, &Facts::is_accumulator);
      if (computes) {
        const DType type = part->operands.back().type();
        const int64_t count = points.count(facts.axes);
        add_operations(total, type, count, is_transcendental(*part) ? 0 : cost);
        if (is_transcendental(*part))
          total.least[type].transcendentals += static_cast<double>(count);
      }
    }
    known.emplace(part, facts);
  }
  return known.at(expr);
}

/// The load that a factor comes to through casts and views of a single tensor, or zero.
ArithmeticCounter::Origin ArithmeticCounter::origin_of(const Expr& factor) const {
  Origin origin{factor, factor.type()};
  for (Expr& load = origin.load; load->is_load();) {
    // A product of widened short floats, as in attention, can run on their own units.
    if (is_short_float(load.type()) && bits_of(load.type()) < bits_of(origin.narrowest))
      origin.narrowest = load.type();
    const Node* node = roles_->producer(load->source);
    if (!load->operands.empty() || node == nullptr || !node->is_map()) break;
    if (const auto quantized = dequantized_by(*node))
      origin.level_bits = bits_of(quantized->levels.type());
    const Expr body = without_casts(node->body);
    if (is_zero(body)) return {body};
    if (!body->is_load() || !body->operands.empty()) break;
    const std::vector<Expr> behind = roles_->loads_behind(load);
    if (behind.empty()) return {constant(load.type(), 0.0)};
    load = behind[0];
  }
  return origin;
}

Product ArithmeticCounter::product_of(const Node& node, const std::vector<Origin>& operands) const {
  const Axes axes = node.all_axes();
  Product product{.is_tileable = true};
  for (size_t a = 0; a < axes.size(); ++a) {
    const auto users = std::ranges::count_if(
        operands, [&](const Origin& origin) { return uses(origin.load, axes[a].name); });
    product.is_tileable &= axes[a].extent == 1 || users + int{a < node.axes.size()} >= 2;
  }
  for (size_t side = 0; side < 2; ++side) {
    const auto& [load, narrowest, level_bits] = operands[side];
    product.is_tileable &= load->operands.empty();
    product.operands.at(side) = {load->source, level_bits.value_or(bits_of(narrowest)),
                                 most_repeats(roles_->graph(), load, axes, *counter_)};
  }
  return product;
}

std::optional<NodeCount> ArithmeticCounter::count_contraction(const Node& node) {
  const Reduce* reduce = node.reduce();
  if (reduce == nullptr || reduce->reducer != Reducer::sum) return std::nullopt;
  std::vector<Expr> factors;
  Predicate live = reduce->domain;
  collect_factors(node.body, factors, live);
  if (factors.size() < 2) return std::nullopt;

  // Axes of extent one vanish from indices, yet a matmul with K = 1 is still a matmul.
  const bool has_one_term = !reduce->axes.empty() && product(extents_of(reduce->axes)) == 1;
  std::vector<Origin> operands;
  DType narrowest = node.body.type();
  for (const Expr& factor : factors) {
    const Origin origin = origin_of(factor);
    if (is_zero(origin.load)) return std::optional<NodeCount>(std::in_place);
    if (has_one_term ? !origin.load->is_load() : !uses_any(origin.load, reduce->axes)) continue;
    if (!origin.load->is_load()) return std::nullopt;
    operands.push_back(origin);
    live = live & origin.load->guard;
    if (bits_of(origin.narrowest) < bits_of(narrowest)) narrowest = origin.narrowest;
  }
  if (operands.size() != 2 || operands[0].load == operands[1].load) return std::nullopt;
  // Their scales can wait until after a sum of integers.
  if (operands[0].level_bits && operands[1].level_bits) narrowest = DType::i8;

  const int64_t unmasked = LivePoints(node.all_axes(), live, *counter_).count();
  const int64_t terms = std::min(unmasked, constant_masks_.live_terms(node, factors));
  if (terms == 0) return std::optional<NodeCount>(std::in_place);
  std::optional<NodeCount> count(std::in_place);
  count->product = product_of(node, operands);
  count->arithmetic.contraction_flops = exact_product(2, terms);
  count->arithmetic.least[narrowest].multiply_adds = static_cast<double>(terms);
  return count;
}

/// A product that goes nowhere but into a sum is one contraction with it. That is how frameworks
/// spell a matrix by a vector, or a dot product. It counts here, where its operands are read.
std::optional<NodeCount> ArithmeticCounter::count_summed_product(const Node& node) {
  Expr term = node.body;
  if (!node.is_map() || !without_casts(term)->is(Op::mul)) return std::nullopt;
  for (const Node* own = &node; const Node* reader = roles_->only_reader(own->output);
       own = reader) {
    const Expr read = without_casts(reader->body);
    if (!read->is_load() || !read->operands.empty() || !read->guard.always() ||
        product(extents_of(reader->all_axes())) != product(extents_of(node.axes)))
      break;
    term = substitute(term, assign(own->axes, read->indices));
    if (reader->is_map()) continue;
    std::optional<NodeCount> count =
        count_contraction({reader->output, reader->axes, term, reader->kind});
    if (!count) break;
    // The cache-aware bound would take this node's elements for the sums.
    if (count->product) count->product->is_tileable = false;
    counted_sums_.insert(reader->output);
    return count;
  }
  return std::nullopt;
}

NodeCount ArithmeticCounter::count(const Node& node) {
  if (roles_->is_constant(node.output) || roles_->is_stand_in(node.output)) return NodeCount();
  const Predicate domain = masks_.add(node);
  if (counted_sums_.contains(node.output)) {
    is_accumulator_[node.output] = true;
    return NodeCount();
  }
  if (auto summed = count_summed_product(node)) return std::move(*summed);
  if (auto contraction = count_contraction(node)) {
    is_accumulator_[node.output] = true;
    return std::move(*contraction);
  }

  Arithmetic total;
  const LivePoints points(node.all_axes(), domain, *counter_);
  Predicate chosen = domain;
  const bool is_masked = node.body->kind == Kind::select &&
                         node.body->operands[2]->kind == Kind::constant &&
                         chosen_by_index(node.body, chosen) != nullptr;
  const LivePoints computed = is_masked ? LivePoints(node.all_axes(), chosen, *counter_) : points;
  const Facts body = count_operations(node.body, computed, total);
  is_accumulator_[node.output] = node.is_map() && body.is_accumulator;

  const auto* scatter = std::get_if<Scatter>(&node.kind);
  for (size_t d = 0; scatter != nullptr && d < scatter->position.size(); ++d) {
    count_operations(scatter->position[d], points, total);
  }
  if (!node.is_map() && (scatter == nullptr || scatter->combine)) {
    // Joining n values takes n - 1 steps, each of which may share a multiply-add.
    const bool has_one_term =
        node.reduce() != nullptr && product(extents_of(node.reduce()->axes)) == 1;
    add_operations(total, node.body.type(), points.count(), has_one_term ? 0 : 0.5);
  }
  if (total.other_flops > 0) keep_share(total, constant_masks_.live_points(node), computed.count());
  return {total};
}

}  // namespace sunward::bound
