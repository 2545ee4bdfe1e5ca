#include "sunward/compiler/prove/footprints.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace sunward::prove {
namespace {

bool overlap(const std::vector<Range>& a, const std::vector<Range>& b) {
  return std::ranges::equal(a, b,
                            [](Range x, Range y) { return x.min <= y.max && y.min <= x.max; });
}

Route substituted(Route route, const Substitution& values) {
  route.element = substitute(route.element, values);
  route.guard = route.guard.substitute(values);
  return route;
}

void add_new(std::vector<Route>& routes, std::vector<Route> more) {
  for (Route& route : more) {
    const auto is_same = [&](const Route& old) {
      return old.part == route.part && old.element == route.element && old.guard == route.guard &&
             old.is_exact == route.is_exact && old.is_reduced == route.is_reduced;
    };
    if (std::ranges::none_of(routes, is_same)) routes.push_back(std::move(route));
  }
}

/// The routes of a reduction's body become those of its result.
void reduce_over(std::vector<Route>& routes, const Node& node) {
  Axes free = node.reduce()->axes;
  for (Axis& axis : free) axis.name = fmt::format("t{}_{}", node.output, axis.name);
  for (Route& route : routes) {
    route.guard = route.guard & node.reduce()->domain;
    route = substituted(route, assign(node.reduce()->axes, indices_of(free)));
    route.free.insert(route.free.end(), free.begin(), free.end());
    route.is_reduced |= !is_product(node);
  }
}

/// Where one factor is masked, a kernel may leave the other unread.
void share_masks(std::vector<Route>& routes) {
  Predicate masks;
  for (const Route& route : routes) {
    for (const Index& margin : route.guard.non_negatives()) {
      const auto is_used = [&](const Axis& axis) { return margin.uses(axis.name); };
      if (std::ranges::none_of(route.free, is_used)) masks = masks & Predicate::at_least(margin, 0);
    }
  }
  for (Route& route : routes) route.guard = route.guard & masks;
}

}  // namespace

bool is_product(const Node& node) {
  return node.reduce() != nullptr && node.reduce()->reducer == Reducer::sum &&
         node.body->is(Op::mul);
}

std::optional<Index> extreme_over(const Index& index, const Axes& free, bool is_most) {
  Substitution ends;
  for (const Axis& axis : free) {
    const std::optional<Index> step = index.step_of(axis.name);
    if (!step) return std::nullopt;
    ends[axis.name] = step->never_negative() == is_most ? axis.extent - 1 : 0;
  }
  return index.substitute(ends);
}

Footprints::Footprints(const Graph& graph, const Group& group) : graph_(graph) {
  std::set<TensorId> own;
  for (const Stage& stage : group.stages) {
    for (const Expr& read : loads_in(stage.node.body)) {
      if (!own.contains(read->source)) add_part(read);
    }
    own.insert(stage.node.output);
  }
  for (const Stage& stage : group.stages) {
    const Node& node = stage.node;
    std::vector<Route> routes = of_expression(node.body);
    if (group.family == Family::attention && is_product(node)) share_masks(routes);
    if (node.reduce() != nullptr) reduce_over(routes, node);
    // Stages name their axes alike, so a tensor's routes use names of their own.
    const Axes element = make_axes("e", extents_of(node.axes));
    for (Route& route : routes) route = substituted(route, assign(node.axes, indices_of(element)));
    add_new(by_tensor_[node.output], std::move(routes));
  }
}

std::vector<Range> Footprints::box_of(const Expr& read) const {
  std::vector<Range> box;
  for (const Size& extent : graph_.tensor(read->source).shape) {
    const size_t dim = box.size();
    const Range reach = read->indices[dim].range();
    box.push_back({0, largest(extent) - 1});
    if (std::ranges::count(read->indirect_dims, dim) > 0) continue;
    box[dim] = {std::clamp<int64_t>(reach.min, 0, std::max<int64_t>(box[dim].max, 0)),
                std::clamp<int64_t>(reach.max, 0, std::max<int64_t>(box[dim].max, 0))};
  }
  return box;
}

void Footprints::add_part(const Expr& read) {
  InputPart part{read->source, box_of(read)};
  const auto touches = [&](const InputPart& old) {
    return old.tensor == part.tensor && overlap(old.box, part.box);
  };
  for (auto old = std::ranges::find_if(parts_, touches); old != parts_.end();
       old = std::ranges::find_if(parts_, touches)) {
    for (size_t dim = 0; dim < part.box.size(); ++dim) {
      part.box[dim] = {std::min(part.box[dim].min, old->box[dim].min),
                       std::max(part.box[dim].max, old->box[dim].max)};
    }
    parts_.erase(old);
  }
  parts_.push_back(std::move(part));
}

std::vector<Route> Footprints::of_load(const Expr& read) const {
  const Shape& shape = graph_.tensor(read->source).shape;
  Route step{.element = read->indices, .guard = read->guard};
  for (const size_t dim : read->indirect_dims) {
    step.element[dim] =
        step.free.emplace_back(fmt::format("p{}_{}", read->source, dim), shape[dim]).index();
  }
  const auto stage = by_tensor_.find(read->source);
  if (stage == by_tensor_.end()) {
    const auto holds_it = [&](const InputPart& part) {
      return part.tensor == read->source && overlap(part.box, box_of(read));
    };
    step.part = std::ranges::find_if(parts_, holds_it) - parts_.begin();
    return {step};
  }
  std::vector<Route> routes;
  for (const Route& inner : stage->second) {
    Route& route =
        routes.emplace_back(substituted(inner, assign(make_axes("e", shape), step.element)));
    route.guard = route.guard & step.guard;
    route.free.insert(route.free.end(), step.free.begin(), step.free.end());
  }
  return routes;
}

std::vector<Route> Footprints::of_expression(const Expr& expr) const {
  std::vector<Route> routes = expr->is_load() ? of_load(expr) : std::vector<Route>();
  for (Route& route : routes) route.is_exact &= expr->operands.empty();
  const bool is_test =
      expr->kind == ExprNode::Kind::select && expr->operands[0]->kind == ExprNode::Kind::test;
  for (size_t i = 0; i < expr->operands.size(); ++i) {
    std::vector<Predicate> cases{expr->guard};
    if (is_test && i == 1) cases = {expr->operands[0]->guard};
    if (is_test && i == 2) cases = complement(expr->operands[0]->guard);
    std::vector<Route> own = of_expression(expr->operands[i]);
    for (Route& route : own) {
      if (cases.size() == 1) route.guard = route.guard & cases[0];
      route.is_exact &= cases.size() == 1;
    }
    add_new(routes, std::move(own));
  }
  return routes;
}

}  // namespace sunward::prove
