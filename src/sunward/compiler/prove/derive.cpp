#include "sunward/compiler/prove/derive.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "sunward/compiler/prove/footprints.h"
#include "sunward/compiler/prove/invert.h"
#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/winograd.h"
#include "sunward/core/graph/tables.h"

namespace sunward::prove {
namespace {

using tile::Assertion;

/// Where a parameter holds elements of a tensor.
struct Placement {
  tile::Region region;
  Indices coordinates;
  Axes summed;  ///< Axes in `coordinates` that packing adds up.
};

struct Part {
  std::string name;
  Axes coordinates;
  std::vector<Placement> placements;
  std::map<std::string, Index> labels;  ///< In terms of `coordinates`.
};

bool uses_any(const Index& index, const Axes& axes) {
  return std::ranges::any_of(axes, [&](const Axis& axis) { return index.uses(axis.name); });
}

class Deriver {
 public:
  Deriver(const Problem& problem, const ScheduledKernel& scheduled)
      : plan_(problem.plan),
        group_(problem.group),
        scheduled_(scheduled),
        footprints_(plan_.graph, group_) {
    for (const InputPart& input : footprints_.parts()) parts_.push_back(place(input));
  }

  tile::Invariants derive() && {
    for (const Stage& stage : group_.stages) {
      if (is_product(stage.node)) add_meetings(stage.node);
    }
    for (tile::BufferId id = 0; id < std::ssize(scheduled_.arguments); ++id) {
      if (scheduled_.kernel.buffers[id].scope == tile::Scope::output) add_results(id);
    }
    for (const Part& part : parts_) add_tags(part);
    const Substitution buffers = tables_as_buffers();
    return buffers.empty() ? std::move(invariants_) : invariants_.substitute(buffers);
  }

 private:
  Substitution tables_as_buffers() const {
    Substitution names;
    for (size_t id = 0; id < scheduled_.arguments.size(); ++id) {
      const Argument& argument = scheduled_.arguments[id];
      if (argument.packing || !plan_.graph.tensor(argument.tensor).values) continue;
      names.insert(
          replacing_table(table_of(argument.tensor).name, {scheduled_.kernel.buffers[id].name}));
    }
    return names;
  }

  tile::Region whole(tile::BufferId id) const {
    return {id, make_axes("at", scheduled_.kernel.buffers[id].shape)};
  }

  Indices coordinates_at(TensorId tensor, const Index& offset) const {
    const Layout& layout = plan_.layouts[tensor];
    const Indices arranged = unflatten(offset, layout.arrange(plan_.graph.tensor(tensor).shape));
    Indices coordinates(arranged.size());
    for (size_t i = 0; i < arranged.size(); ++i) coordinates[layout.order[i]] = arranged[i];
    return coordinates;
  }

  Placement plain_placement(tile::BufferId id) const {
    const tile::Region region = whole(id);
    const Argument& argument = scheduled_.arguments[id];
    const Index offset = flatten(indices_of(region.axes), extents_of(region.axes));
    return {region, coordinates_at(argument.tensor, offset + argument.offset)};
  }

  Placement packed_placement(tile::BufferId id, TensorId tensor, const Expr& read) const {
    const auto& [sources, node] = *scheduled_.arguments[id].packing;
    Placement placement{whole(id)};
    if (node.reduce() != nullptr) placement.summed = node.reduce()->axes;
    const Axes& own = placement.region.axes;
    const Substitution position = assign(
        node.axes, unflatten(flatten(indices_of(own), extents_of(own)), extents_of(node.axes)));
    for (const Index& margin : read->guard.non_negatives()) {
      if (uses_any(margin, placement.summed)) continue;
      placement.region.domain =
          placement.region.domain & Predicate::at_least(margin.substitute(position), 0);
    }
    const Index offset = flatten(read->indices, sources.tensor(read->source).shape);
    for (const Index& coordinate : coordinates_at(tensor, offset))
      placement.coordinates.push_back(
          Prover(Deadline::max()).simplified(Facts(read->guard), coordinate).substitute(position));
    return placement;
  }

  /// Packed constants are known by their memory, so two tensors that share it get no labels.
  bool has_own_memory(TensorId tensor) const {
    const std::optional<Array>& data = plan_.graph.tensor(tensor).data;
    return !data || std::ranges::none_of(footprints_.parts(), [&](const InputPart& other) {
      const std::optional<Array>& others = plan_.graph.tensor(other.tensor).data;
      return other.tensor != tensor && others && others->data() == data->data();
    });
  }

  std::vector<Placement> placements_of(TensorId tensor) const {
    const std::optional<Array>& data = plan_.graph.tensor(tensor).data;
    if (!data && is_winograd_weight(tensor)) return {};
    std::vector<Placement> all;
    for (tile::BufferId id = 0; id < std::ssize(scheduled_.arguments); ++id) {
      const std::optional<Packing>& packing = scheduled_.arguments[id].packing;
      if (!packing && scheduled_.arguments[id].tensor == tensor) all.push_back(plain_placement(id));
      if (!packing || !data) continue;
      for (const Expr& read : loads_in(packing->node.body)) {
        if (packing->sources.tensor(read->source).data->data() != data->data()) continue;
        if (!read->operands.empty() || !has_own_memory(tensor)) return {};
        all.push_back(packed_placement(id, tensor, read));
      }
    }
    return all;
  }

  Part place(const InputPart& input) const {
    Part part{.coordinates = make_axes("d", plan_.graph.tensor(input.tensor).shape),
              .placements = placements_of(input.tensor)};
    if (part.placements.empty()) return part;
    const std::string& buffer = scheduled_.kernel.buffers[part.placements[0].region.buffer].name;
    part.name = buffer;
    for (int count = 1; std::ranges::count(parts_, part.name, &Part::name) > 0; ++count)
      part.name = fmt::format("{}_{}", buffer, count);
    if (std::ranges::count(footprints_.parts(), input.tensor, &InputPart::tensor) == 1) return part;
    for (auto& [region, coordinates, summed] : part.placements) {
      for (size_t dim = 0; dim < coordinates.size(); ++dim) {
        if (uses_any(coordinates[dim], summed)) continue;
        region.domain = region.domain & Predicate::at_least(coordinates[dim], input.box[dim].min) &
                        Predicate::at_least(input.box[dim].max, coordinates[dim]);
      }
    }
    return part;
  }

  /// The name of a label with this formula of the part's coordinates, if all its elements have one.
  static std::optional<std::string> label(Part& part, const Index& formula) {
    const auto is_lost = [&](const Placement& placement) {
      return uses_any(formula.substitute(assign(part.coordinates, placement.coordinates)),
                      placement.summed);
    };
    if (part.placements.empty() || std::ranges::any_of(part.placements, is_lost)) return {};
    for (const auto& [name, known] : part.labels) {
      if (known == formula) return name;
    }
    const auto coordinate = std::ranges::find(part.coordinates, formula, &Axis::index);
    const std::string name = coordinate != part.coordinates.end()
                                 ? part.name + "." + coordinate->name
                                 : fmt::format("{}.k{}", part.name, part.labels.size());
    part.labels[name] = formula;
    return name;
  }

  void add_tags(const Part& part) {
    for (const Placement& placement : part.placements) {
      tile::Tag tag{part.name, placement.region};
      for (const auto& [name, formula] : part.labels)
        tag.labels.push_back(
            {name, formula.substitute(assign(part.coordinates, placement.coordinates))});
      if (!tag.labels.empty() && !tag.region.domain.never())
        invariants_.tags.push_back(std::move(tag));
    }
  }

  std::vector<Route> in_factor(const Node& product, size_t side) const {
    std::vector<Route> routes = footprints_.of_expression(product.body->operands[side]);
    std::erase_if(routes, [](const Route& route) { return route.is_reduced; });
    return routes;
  }

  bool has_part(const Node& product, size_t side, size_t part) const {
    return std::ranges::count(in_factor(product, side), part, &Route::part) > 0;
  }

  /// A part that only this factor reads, and the formula of its coordinates that gives `depth`.
  std::optional<std::pair<size_t, Index>> depth_in(const Node& product, size_t side,
                                                   const Axis& depth) const {
    const std::vector<Route> routes = in_factor(product, side);
    for (const Route& route : routes) {
      const Axes& coordinates = parts_[route.part].coordinates;
      Equations equations{route.element, indices_of(coordinates), product.all_axes()};
      equations.unknowns.insert(equations.unknowns.end(), route.free.begin(), route.free.end());
      // The node's axes may have the names of coordinates.
      Axes apart = coordinates;
      for (Axis& axis : apart) axis = {"$" + axis.name, axis.extent};
      equations.targets = indices_of(apart);
      Prover prover(Deadline::max());
      const Substitution inverse = invert(equations, prover, {});
      if (!inverse.contains(depth.name) || has_part(product, 1 - side, route.part)) continue;
      const Index formula =
          inverse.at(depth.name).substitute(assign(apart, indices_of(coordinates)));
      const auto agrees = [&](const Route& other) {
        return other.part != route.part ||
               formula.substitute(assign(coordinates, other.element)) == depth.index();
      };
      if (std::ranges::all_of(routes, agrees)) return std::pair(route.part, formula);
    }
    return std::nullopt;
  }

  /// A meeting holds for every product of the kernel, so its parts may meet in no other.
  bool meet_elsewhere(const Node& product, size_t a, size_t b) const {
    return std::ranges::any_of(group_.stages, [&](const Stage& stage) {
      const Node& other = stage.node;
      return &other != &product && is_product(other) &&
             ((has_part(other, 0, a) && has_part(other, 1, b)) ||
              (has_part(other, 1, a) && has_part(other, 0, b)));
    });
  }

  void add_meetings(const Node& product) {
    for (const Axis& depth : product.reduce()->axes) {
      const auto left = depth_in(product, 0, depth);
      const auto right = depth_in(product, 1, depth);
      if (!left || !right || meet_elsewhere(product, left->first, right->first)) continue;
      const auto own = label(parts_[left->first], left->second);
      const auto other = label(parts_[right->first], right->second);
      if (own && other) invariants_.meetings.push_back({Assertion::Kind::meets, *own, *other});
    }
  }

  /// Where every route reads all that it ranges over.
  static Predicate interior_of(const std::vector<Route>& routes) {
    Predicate interior;
    for (const Route& route : routes) {
      // A sum over a count of 0 reads nothing.
      for (const Axis& axis : route.free) interior = interior & Predicate::at_least(axis.extent, 1);
      for (const Index& margin : route.guard.non_negatives()) {
        const std::optional<Index> least = extreme_over(margin, route.free, false);
        interior = interior & Predicate::at_least(least.value_or(-1), 0);
      }
    }
    return interior;
  }

  /// The values of one coordinate that the routes lead to. The label is left to the caller.
  static Assertion hull_of(const std::vector<Route>& routes, size_t dim) {
    Assertion hull{Assertion::Kind::spans};
    for (const Route& route : routes) {
      const Index& index = route.element[dim];
      const std::optional<Index> least = extreme_over(index, route.free, false);
      const std::optional<Index> most = extreme_over(index, route.free, true);
      if (!least || (!route.is_exact && uses_any(index, route.free)) ||
          (!route.is_exact && !route.guard.always()) || route.guard.reads_tables())
        hull.kind = Assertion::Kind::within;
      const Index begin = least.value_or(index.range().min);
      const Index end = most.value_or(index.range().max) + 1;
      hull.begin = &route == routes.data() ? begin : min(hull.begin, begin);
      hull.end = &route == routes.data() ? end : max(hull.end, end);
    }
    return hull;
  }

  void assert_of(const tile::Region& region, const Assertion& assertion) {
    if (region.domain.never()) return;
    auto result = std::ranges::find_if(invariants_.results, [&](const tile::Result& old) {
      return old.region.buffer == region.buffer && old.region.domain == region.domain;
    });
    if (result == invariants_.results.end()) result = invariants_.results.insert(result, {region});
    result->assertions.push_back(assertion);
  }

  void add_results(tile::BufferId output) {
    const TensorId tensor = scheduled_.arguments[output].tensor;
    const Placement placement = plain_placement(output);
    const Substitution element =
        assign(make_axes("e", plan_.graph.tensor(tensor).shape), placement.coordinates);
    for (size_t part = 0; part < parts_.size(); ++part) {
      std::vector<Route> routes = footprints_.of_tensor(tensor);
      std::erase_if(routes, [&](const Route& route) { return route.part != part; });
      if (routes.empty()) continue;
      const bool is_patched = is_winograd_image(footprints_.parts()[part].tensor);
      tile::Region interior = placement.region;
      interior.domain = interior_of(routes).substitute(element);
      for (size_t dim = 0; dim < parts_[part].coordinates.size(); ++dim) {
        Assertion hull = hull_of(routes, dim);
        if (is_patched) hull = widened_to_patch(hull, dim);
        add_hull(parts_[part], dim, hull.substitute(element), interior);
      }
    }
  }

  Expr winograd_image() const {
    return find_contraction(plan_.graph, group_.stages[0].node).value().broadcast;
  }
  bool is_winograd_image(TensorId tensor) const {
    return group_.family == Family::winograd && winograd_image()->source == tensor;
  }

  /// Unless they are constant, the choice of each patch's algorithm depends on all of them.
  bool is_winograd_weight(TensorId tensor) const {
    return group_.family == Family::winograd &&
           find_contraction(plan_.graph, group_.stages[0].node)->panel->source == tensor;
  }

  /// Each pixel of a Winograd patch is made from the inputs of all.
  Assertion widened_to_patch(const Assertion& hull, size_t dim) const {
    const Node& node = group_.stages[0].node;
    const WinogradShape shape = find_winograd(plan_.graph, node).value();
    int64_t reach = 0;
    for (const WinogradLine& line : shape.lines) {
      if (winograd_image()->indices[dim].uses(node.axes[line.dim].name))
        reach += line.outputs(WinogradLine::kLargestSide) - 1;
    }
    return {Assertion::Kind::within, "", "", hull.begin - reach, hull.end + reach};
  }

  void add_hull(Part& part, size_t dim, Assertion hull, const tile::Region& interior) {
    const Axis& coordinate = part.coordinates[dim];
    const bool is_whole =
        (-hull.begin).never_negative() && (hull.end - coordinate.extent).never_negative();
    const bool spans = hull.kind == Assertion::Kind::spans && !interior.domain.never();
    if (coordinate.extent == 1 || (is_whole && !spans)) return;
    const std::optional<std::string> name = label(part, coordinate.index());
    if (!name) return;
    hull.label = *name;
    if (spans) assert_of(interior, hull);
    hull.kind = Assertion::Kind::within;
    if (!is_whole && !(spans && interior.domain.always()))
      assert_of({interior.buffer, interior.axes}, hull);
  }

  const Plan& plan_;
  const Group& group_;
  const ScheduledKernel& scheduled_;
  Footprints footprints_;
  std::vector<Part> parts_;
  tile::Invariants invariants_;
};

}  // namespace

tile::Invariants derive_invariants(const Problem& problem, const ScheduledKernel& scheduled) {
  if (problem.group.family == Family::ordered) return {};
  return Deriver(problem, scheduled).derive();
}

}  // namespace sunward::prove
