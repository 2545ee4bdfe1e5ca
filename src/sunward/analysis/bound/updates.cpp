#include "sunward/analysis/bound/updates.h"

#include <algorithm>

#include "sunward/error.h"

namespace sunward::bound {
namespace {

constexpr int kMostStepsToSplit = 2000;

/// Takes a state's new value apart, through views, into the regions that have one source each.
class UpdateFinder {
 public:
  UpdateFinder(const Roles& roles, PointCounter& counter, const State& state)
      : roles_(roles),
        counter_(counter),
        state_(state),
        shape_(roles.graph().tensor(state.output).shape),
        axes_(make_axes("i", shape_)) {}

  Update find() && {
    split(roles_.graph().at(state_.output, indices_of(axes_)), {});
    return std::move(update_);
  }

 private:
  /// Past the limit of steps, the rest counts as unchanged, which keeps the bound valid.
  void split(const Expr& value, const Predicate& region) {
    if (++steps_ > kMostStepsToSplit || counter_.count_where(axes_, region) == 0) return;
    if (value->kind == ExprNode::Kind::select && value->operands[0]->kind == ExprNode::Kind::test) {
      const Predicate& condition = value->operands[0]->guard;
      split(value->operands[1], region & condition);
      for (const Predicate& rest : complement(condition)) split(value->operands[2], region & rest);
    } else if (value->is_load() && value->operands.empty()) {
      split_load(value, region & value->guard);
      for (const Predicate& rest : complement(value->guard))
        add_change(constant(value.type(), 0.0), region & rest);
    } else {
      add_change(value, region);
    }
  }

  void split_load(const Expr& load, const Predicate& region) {
    const TensorId id = load->source;
    const Node* node = roles_.producer(id);
    if (id == state_.input && stays_put(load->indices, region)) return;
    if (node != nullptr && node->is_map() && (roles_.is_view(id) || id == state_.output)) {
      Indices indices = load->indices;
      for (Index& index : indices) index = index.recombined();
      return split(substitute(node->body, assign(node->axes, indices)), region);
    }
    const auto* scatter = node != nullptr ? std::get_if<Scatter>(&node->kind) : nullptr;
    if (scatter == nullptr || !split_scatter(load, scatter->base, region)) add_change(load, region);
  }

  /// A scatter is in place if any of what it starts from is. Otherwise this changes nothing.
  bool split_scatter(const Expr& load, TensorId base, const Predicate& region) {
    const size_t changes = update_.changes.size();
    const size_t lists = update_.scatters.size();
    const int64_t before = update_.changed_elements;
    split(roles_.graph().at(base, load->indices, load->guard), region);
    if (update_.changed_elements - before == counter_.count_where(axes_, region)) {
      update_.changes.resize(changes);
      update_.scatters.resize(lists);
      update_.changed_elements = before;
      return false;
    }
    std::vector<TensorId> overlapping{load->source};
    for (; update_.scatters.size() > lists; update_.scatters.pop_back())
      std::ranges::copy(update_.scatters.back(), std::back_inserter(overlapping));
    if (std::ranges::count(update_.scatters, overlapping) == 0)
      update_.scatters.push_back(std::move(overlapping));
    return true;
  }

  bool stays_put(const Indices& indices, const Predicate& region) const {
    if ((flatten(indices, shape_) - flatten(indices_of(axes_), shape_)).recombined() == 0)
      return true;
    Predicate same = region;
    for (size_t dim = 0; dim < axes_.size(); ++dim)
      same = same & Predicate::inside((indices[dim] - axes_[dim].index()).recombined(), 1);
    return counter_.count_where(axes_, same) == counter_.count_where(axes_, region);
  }

  void add_change(const Expr& value, const Predicate& region) {
    const int64_t elements = counter_.count_where(axes_, region);
    if (elements == 0) return;
    update_.changed_elements += elements;
    update_.changes.push_back({.output = state_.output,
                               .axes = axes_,
                               .body = guarded(region, value, constant(value.type(), 0.0))});
  }

  const Roles& roles_;
  PointCounter& counter_;
  State state_;
  Shape shape_;
  Axes axes_;
  Update update_;
  int steps_ = 0;
};

}  // namespace

std::map<TensorId, Update> find_updates(const Roles& roles, PointCounter& counter) {
  std::map<TensorId, Update> updates;
  for (const State& state : roles.graph().states) {
    try {
      updates[state.output] = UpdateFinder(roles, counter, state).find();
    } catch (const InputError&) {
      updates[state.output] = {};  // Its regions are too tangled to count, so the least counts.
    }
  }
  return updates;
}

}  // namespace sunward::bound
