#include "sunward/tuning/verify/trial_inputs.h"

#include <algorithm>
#include <cmath>

#include "sunward/analysis/measure/timing.h"
#include "sunward/compiler/compile/example_inputs.h"
#include "sunward/tuning/verify/quick_random.h"

namespace sunward {
namespace {

std::vector<double> some_values(const Array& array) {
  constexpr int64_t kMost = 4096;
  std::vector<double> values;
  for (int64_t i = 0; i < array.size(); i += (array.size() / kMost) | 1)
    values.push_back(array.real_at(i));
  return values;
}

bool is_mostly_one_value(std::vector<double> values) {
  std::erase_if(values, [](double value) { return std::isnan(value); });
  if (values.size() < 2) return values.empty() || values[0] == 0;
  return 4 * std::ranges::count(values, median(values)) > 3 * std::ssize(values);
}

/// Zeros and ones, or zeros and what stands for minus infinity.
bool holds_a_mask(const std::vector<double>& values) {
  const auto zeros = std::ranges::count(values, 0);
  const auto ones = std::ranges::count(values, 1);
  const auto closed = std::ranges::count_if(values, [](double value) { return value <= -9000; });
  const auto all = std::ssize(values);
  return (zeros > 0 && ones > 0 && zeros + ones == all) || (closed > 0 && zeros + closed == all);
}

double scale_of(const std::vector<double>& values) {
  std::vector<double> sizes;
  for (const double value : values) {
    if (std::isfinite(value) && value != 0) sizes.push_back(std::abs(value));
  }
  return sizes.empty() ? 1 : std::clamp(median(std::move(sizes)), 1e-6, 1e6);
}

/// An example without negative values may have no meaning with them, so most draws have none.
bool tries_both_signs(Trouble trouble) {
  return trouble == Trouble::ordinary || trouble == Trouble::ties || trouble == Trouble::large ||
         trouble == Trouble::smooth || trouble == Trouble::infinite_value;
}

/// Some trials keep to one end of a range, if a valid example may repeat a value.
ValueRange for_trouble(ValueRange values, Trouble trouble) {
  using enum ValueRange::Example;
  // Calls are not held to a total, and an empty group is what goes wrong.
  if (values.example == total && trouble == Trouble::zero_regions) values.example = any;
  if (values.example != any && values.example != ascending) return values;
  if (trouble == Trouble::huge_value) values.range.min = values.range.max;
  if (trouble == Trouble::zero_regions) values.range.max = values.range.min;
  return values;
}

bool gives_positions(const Node& node) {
  return std::holds_alternative<Sort>(node.kind) ||
         (node.reduce() != nullptr && finds_position(node.reduce()->reducer));
}

void mark_loads(const Expr& expr, std::vector<bool>& marked) {
  for (const Expr& read : loads_in(expr)) marked[read->source] = true;
}

void mark_checked_values(const Node& node, std::vector<bool>& marked) {
  for (const Expr& expr : node.expressions()) {
    for (const Expr& part : post_order(expr)) {
      const bool truncates = part->kind == ExprNode::Kind::cast && is_integer(part.type()) &&
                             is_float(part->operands[0].type());
      if (!part->is_load() && !truncates) continue;
      for (const Expr& operand : part->operands) mark_loads(operand, marked);
    }
  }
  if (const auto* scatter = std::get_if<Scatter>(&node.kind)) {
    for (const Expr& position : scatter->position) mark_loads(position, marked);
  }
}

double elements_of(const Tensor& tensor) {
  return static_cast<double>(element_count(to_dims(tensor.shape)));
}

}  // namespace

TrialInputs::TrialInputs(const Graph& graph, std::vector<Array> example)
    : example_(std::move(example)) {
  const std::vector<int64_t> limits = example_limits(graph);
  const std::vector<bool> constrained = constrained_inputs(graph);
  for (size_t i = 0; i < example_.size(); ++i) {
    Domain& domain = domains_.emplace_back(domain_of(example_[i], limits.at(i)));
    domain.is_constrained = constrained[i];
    domain.declared = graph.tensor(graph.inputs[i]).values;
  }
}

TrialInputs::Domain TrialInputs::domain_of(const Array& example, int64_t limit) {
  const std::vector<double> values = some_values(example);
  Domain domain{.is_degenerate = !values.empty() && is_mostly_one_value(values)};
  if (is_float(example.type())) {
    domain.is_mask = holds_a_mask(values);
    domain.is_signed = std::ranges::any_of(values, [](double value) { return value < 0; });
    domain.scale = scale_of(values);
    return domain;
  }
  domain.high = limit - 1;
  for (int64_t i = 0; i < example.size(); ++i) {
    domain.low = std::min(domain.low, example.at(i).integer);
    domain.high = std::max(domain.high, example.at(i).integer);
  }
  return domain;
}

Array TrialInputs::ordinary(size_t input, Trouble trouble, uint64_t seed) const {
  const Array& example = example_[input];
  const Domain& domain = domains_[input];
  if (domain.declared)
    return example_values(example.type(), example.dims(), for_trouble(*domain.declared, trouble),
                          seed);
  const Array array(example.type(), example.dims());
  if (domain.is_mask) {
    for (int64_t i = 0; i < array.size(); ++i)
      array.set(i, example.at(static_cast<int64_t>(scrambled(seed, i) % array.size())));
  } else if (is_float(array.type())) {
    const bool is_signed =
        domain.is_signed || (!domain.is_constrained && tries_both_signs(trouble));
    std::vector<float> values(array.size());
    fill_bell_shaped(values, static_cast<float>(domain.scale), seed);
    for (int64_t i = 0; i < array.size(); ++i)
      array.set(i, {.real = is_signed ? values[i] : std::abs(values[i])});
  } else {
    const auto low = static_cast<uint64_t>(domain.low);
    const uint64_t count = std::max<uint64_t>(static_cast<uint64_t>(domain.high) - low + 1, 1);
    for (int64_t i = 0; i < array.size(); ++i)
      array.set(i, {.integer = static_cast<int64_t>(low + (scrambled(seed, i) % count))});
  }
  return array;
}

std::vector<Array> TrialInputs::draw(Trouble trouble, uint64_t seed, bool cautious,
                                     bool half_range) const {
  seed = scrambled(seed, static_cast<uint64_t>(trouble));
  std::vector<Array> inputs;
  std::vector<Array> to_disturb;
  for (const Domain& domain : domains_) {
    const size_t place = inputs.size();
    if (cautious && domain.is_constrained) {
      inputs.push_back(example_[place]);
      continue;
    }
    inputs.push_back(ordinary(place, trouble, scrambled(seed, place)));
    if (!domain.is_mask && !domain.declared && !(domain.is_constrained && is_outlier(trouble)))
      to_disturb.push_back(inputs.back());
  }
  make_troublesome(to_disturb, trouble, seed, half_range);
  return inputs;
}

std::vector<Trouble> TrialInputs::troubles(int64_t count) const {
  std::vector<Trouble> all;
  for (int i = 0; i < kTroubleCount && !example_.empty(); ++i)
    all.push_back(static_cast<Trouble>(i));
  // A typical example has been the ordinary case already.
  if (!all.empty() && !is_degenerate()) std::ranges::rotate(all, all.begin() + 1);
  all.resize(std::min<int64_t>(count, std::ssize(all)));
  return all;
}

bool TrialInputs::is_degenerate() const {
  return std::ranges::any_of(domains_, &Domain::is_degenerate);
}

bool TrialInputs::has_constraints() const {
  return std::ranges::any_of(domains_, &Domain::is_constrained);
}

std::vector<bool> constrained_inputs(const Graph& graph) {
  std::vector<bool> marked;
  marked.reserve(graph.tensors.size());
  for (const Tensor& tensor : graph.tensors) marked.push_back(tensor.values.has_value());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    mark_checked_values(*node, marked);
    // The positions that a sort or an argmax gives are valid for any keys.
    if (!marked[node->output] || gives_positions(*node)) continue;
    for (const TensorId id : node->inputs()) marked[id] = true;
  }
  std::vector<bool> by_input;
  by_input.reserve(graph.inputs.size());
  for (const TensorId id : graph.inputs) by_input.push_back(marked[id]);
  return by_input;
}

double term_count(const Graph& graph) {
  double terms = 0;
  for (const Node& node : graph.nodes)
    terms += static_cast<double>(product(extents_of(node.all_axes())).value());
  return terms;
}

FrameworkEffort framework_effort(const Graph& graph, bool is_degenerate) {
  // In multiply-adds, of which a run in both precisions does several billion a second.
  constexpr double kPerNode = 3e5;
  constexpr double kPerElement = 8;
  constexpr double kPerElementPassed = 300;
  constexpr double kForAllDraws = 1e9;
  constexpr double kMostForOneDraw = 2e11;
  constexpr double kMostInFp64 = 5e10;
  constexpr double kMostElements = 1 << 27;  // That are copied, or widened, at one time.

  double passed = 0;
  for (const TensorId id : graph.inputs) passed += elements_of(graph.tensor(id));
  for (const TensorId id : graph.outputs) passed += elements_of(graph.tensor(id));
  double work = term_count(graph) + (kPerNode * static_cast<double>(graph.nodes.size() + 1)) +
                (kPerElementPassed * passed);
  double largest = passed;
  bool has_short_floats = false;
  for (const Tensor& tensor : graph.tensors) {
    work += kPerElement * elements_of(tensor);
    largest = std::max(largest, elements_of(tensor));
    has_short_floats |= is_short_float(tensor.type);
  }
  // Nothing else tells the error of short floats as well, so they are worth a longer wait.
  const bool in_fp64 =
      largest <= kMostElements && work <= kMostInFp64 * (has_short_floats ? 40 : 1);
  const bool affords_one = is_degenerate ? passed <= 4 * kMostElements
                                         : passed <= kMostElements && work <= kMostForOneDraw;
  // A framework cannot be stopped in a loop that some draw keeps from ending.
  if (std::ranges::any_of(graph.flow, [](const Control& own) {
        return own.kind == Control::Kind::loop && !own.turns;
      }))
    return {0, in_fp64};
  const double fewest = work <= 2 * kForAllDraws ? 2 : static_cast<double>(affords_one);
  return {static_cast<int64_t>(std::clamp<double>(kForAllDraws / work, fewest, kTroubleCount)),
          in_fp64};
}

}  // namespace sunward
