#include <algorithm>
#include <utility>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/add_node.h"
#include "sunward/compiler/rewrite/passes.h"
#include "sunward/compiler/rewrite/winograd.h"
#include "sunward/core/graph/passes.h"

namespace sunward {
namespace {

/// Of the phases' multiplies.
constexpr double kMostMultipliesLeft = 0.7;
constexpr int64_t kMostPhases = 16;

// Spatial dimensions are counted from 0. They follow the batch and the channels in a node's axes,
// and the channels in its reduce axes.

/// One of the convolutions, whose outputs go to `stride * position + place`.
struct Phase {
  Dims place;
  Node node;
  Contraction product;

  const Axis& tap(size_t dim) const { return node.reduce()->axes[dim + 1]; }
  /// The last input that the first output reads.
  Index window_end(size_t dim) const {
    return product.broadcast->indices[dim + 2].substitute(
        {{node.axes[dim + 2].name, 0}, {tap(dim).name, tap(dim).extent - 1}});
  }
};

/// By how much a map divides each spatial position in the first tensor that it reads.
Dims strides_of(const Node& map) {
  const Indices at = loads_in(map.body).at(0)->indices;
  Dims strides;
  for (size_t dim = 2; dim < std::min(at.size(), map.axes.size()); ++dim) {
    strides.push_back(1);
    at[dim].for_each_atom([&](const Atom& atom) {
      if (atom.kind == Atom::Kind::quotient && atom.right.is_constant())
        strides.back() = atom.right.value();
    });
  }
  return strides;
}

class PhaseMerger {
 public:
  explicit PhaseMerger(Graph& graph)
      : graph_(graph),
        producers_(producers_of(graph)),
        consumers_(consumers_of(graph)),
        old_nodes_(std::exchange(graph.nodes, {})) {}

  bool run(const std::function<bool(const Node&)>& may_change) {
    bool has_changed = false;
    for (Node node : old_nodes_) {
      const bool interleaves = node.is_map() && node.body->kind == ExprNode::Kind::select &&
                               node.inputs().size() > 1 && may_change(node);
      if (const auto view = interleaves ? merged_view(node) : std::nullopt) {
        node.body = *view;
        has_changed = true;
      }
      graph_.nodes.push_back(std::move(node));
    }
    return has_changed;
  }

 private:
  /// A convolution with constant weights that is padded with zeros, and has one reader.
  std::optional<Phase> find_phase(const Node& map, const Dims& place) const {
    Axes axes = map.axes;
    Substitution position;
    for (size_t dim = 0; dim < place.size(); ++dim) {
      Axis& axis = axes[dim + 2];
      axis.extent = ceil_quotient(axis.extent - place[dim], strides_[dim]);
      position[axis.name] = (axis.index() * strides_[dim]) + place[dim];
    }
    const Expr read = substitute(map.body, position);
    if (!is_plain_load(read) || read->indices != indices_of(axes) || producers_[read->source] < 0 ||
        consumers_[read->source].size() != 1 || graph_.is_output(read->source)) {
      return std::nullopt;
    }
    const Node& node = old_nodes_[producers_[read->source]];
    const auto product = find_contraction(graph_, node);
    if (!product || node.reduce()->axes.size() + 1 != axes.size() ||
        depends_on_sizes(extents_of(node.reduce()->axes)) || !node.axes[1].extent.is_constant() ||
        !is_plain_load(product->broadcast) || product->broadcast->indices.size() != axes.size() ||
        !is_plain_load(product->panel) || !is_constant(graph_, product->panel) ||
        !inside_tensor(graph_, product->panel).always() ||
        !std::ranges::is_permutation(inside_tensor(graph_, product->broadcast).non_negatives(),
                                     node.reduce()->domain.non_negatives())) {
      return std::nullopt;
    }
    const auto moves_weights = [&](const Axis& axis) {
      return axis != node.axes[1] && uses(product->panel, axis.name);
    };
    if (std::ranges::any_of(node.axes, moves_weights)) return std::nullopt;
    return Phase{place, node, *product};
  }

  bool find_phases(const Node& map) {
    strides_ = strides_of(map);
    phases_.clear();
    const int64_t count = element_count(strides_);
    if (strides_.size() + 2 != map.axes.size() || count < 2 || count > kMostPhases) return false;
    for (int64_t number = 0; number < count; ++number) {
      const auto phase = find_phase(map, to_dims(unflatten(number, to_shape(strides_))));
      if (!phase) return false;
      phases_.push_back(*phase);
    }
    return true;
  }

  /// The later places of a stride have their windows one input further on. Moved by as many places
  /// as there are of those, the outputs that share a window are neighbours.
  void find_shifts() {
    shifts_.assign(strides_.size(), 0);
    for (const Phase& phase : phases_) {
      for (size_t dim = 0; dim < strides_.size(); ++dim) {
        if (phase.window_end(dim) != phases_[0].window_end(dim))
          shifts_[dim] = std::max(shifts_[dim], strides_[dim] - phase.place[dim]);
      }
    }
  }

  /// The convolution of all phases, with just the image for its body.
  Node over_all_windows(const Node& map) const {
    const Phase& first = phases_[0];
    Axes axes = map.axes;
    axes[1].extent = axes[1].extent * std::ssize(phases_);
    const Axes& over = first.node.reduce()->axes;
    Indices at{axes[0].index(), over[0].index()};
    for (size_t dim = 0; dim < strides_.size(); ++dim) {
      Axis& axis = axes[dim + 2];
      const Axis& tap = over[dim + 1];
      axis.extent = ceil_quotient(axis.extent + shifts_[dim], strides_[dim]);
      at.push_back(axis.index() + tap.index() - (tap.extent - 1) + first.window_end(dim));
    }
    const Expr image = graph_.at(first.product.broadcast->source, at);
    return {0, axes, image, Reduce{Reducer::sum, over, inside_tensor(graph_, image)}, map.layers};
  }

  /// Whether the phase has the merged window. A smaller one would need weights of zero, which would
  /// let a NaN through.
  bool reads_the_same(const Phase& phase, const Node& merged) const {
    const Axes& over = merged.reduce()->axes;
    const Axis& channel = phase.node.reduce()->axes[0];
    Substitution own{{merged.axes[0].name, phase.node.axes[0].index()},
                     {over[0].name, channel.index()}};
    for (size_t dim = 0; dim < strides_.size(); ++dim) {
      own[merged.axes[dim + 2].name] =
          phase.node.axes[dim + 2].index() + ((phase.place[dim] + shifts_[dim]) / strides_[dim]);
      own[over[dim + 1].name] = phase.tap(dim).index();
    }
    return extents_of(phase.node.reduce()->axes) == extents_of(over) &&
           substitute(merged.body, own) == phase.product.broadcast;
  }

  /// Which run of the merged channels an output has.
  Index run_of(const Indices& position) const {
    Indices place;
    for (size_t dim = 0; dim < strides_.size(); ++dim)
      place.push_back((position[dim] + shifts_[dim]) % strides_[dim]);
    return flatten(place, to_shape(strides_));
  }

  Expr add_weights(const Node& merged) {
    const Axes& over = merged.reduce()->axes;
    Axes axes = over;
    axes.insert(axes.begin(), merged.axes[1]);
    Expr weight = constant(merged.body.type(), 0.0);
    for (const Phase& phase : phases_) {
      const Axis& output = phase.node.axes[1];
      Substitution own{
          {output.name, axes[0].index() - (run_of(to_shape(phase.place)) * output.extent)},
          {phase.node.reduce()->axes[0].name, over[0].index()}};
      const Predicate is_own = Predicate::inside(own[output.name], output.extent);
      for (size_t dim = 0; dim < strides_.size(); ++dim)
        own[phase.tap(dim).name] = over[dim + 1].index();
      weight = weight +
               guarded(is_own, substitute(phase.product.panel, own), constant(weight.type(), 0.0));
    }
    return graph_.at(add_node(graph_, {0, axes, weight, Map{}, merged.layers}), indices_of(axes));
  }

  bool gains(const Node& merged) const {
    const auto shape = find_winograd(graph_, merged);
    int64_t multiplies = 0;
    for (const Phase& phase : phases_) multiplies += point_count(phase.node.all_axes());
    return shape && shape->is_profitable() &&
           static_cast<double>(largest(shape->multiply_adds(shape->best_side()))) <
               kMostMultipliesLeft * static_cast<double>(multiplies);
  }

  std::optional<Expr> merged_view(const Node& map) {
    if (map.body.type() != DType::f32 || !find_phases(map)) return std::nullopt;
    find_shifts();
    Node merged = over_all_windows(map);
    if (!std::ranges::all_of(phases_, [&](auto& own) { return reads_the_same(own, merged); }))
      return std::nullopt;
    merged.body = merged.body * add_weights(merged);
    if (!gains(merged)) return std::nullopt;

    Indices at = indices_of(map.axes);
    at[1] = at[1] + (run_of({at.begin() + 2, at.end()}) * map.axes[1].extent);
    for (size_t dim = 0; dim < strides_.size(); ++dim)
      at[dim + 2] = (at[dim + 2] + shifts_[dim]) / strides_[dim];
    return graph_.at(add_node(graph_, merged), at);
  }

  Graph& graph_;
  std::vector<int> producers_;
  std::vector<std::vector<int>> consumers_;
  std::vector<Node> old_nodes_;
  // Of the map at hand.
  Dims strides_;
  Dims shifts_;
  std::vector<Phase> phases_;
};

}  // namespace

std::optional<Graph> merge_phases(Graph graph, const std::function<bool(const Node&)>& may_change) {
  if (!PhaseMerger(graph).run(may_change)) return std::nullopt;
  return remove_dead_nodes(std::move(graph));
}

}  // namespace sunward
