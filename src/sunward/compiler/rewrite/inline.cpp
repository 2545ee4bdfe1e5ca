#include <algorithm>
#include <set>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/grouped_product.h"
#include "sunward/compiler/rewrite/passes.h"
#include "sunward/compiler/rewrite/variable_weights.h"
#include "sunward/core/graph/flow.h"
#include "sunward/core/graph/passes.h"

namespace sunward {
namespace {

/// Inlining stops at this many operations, which bounds compile time and register pressure.
constexpr int64_t kLargestBody = 600;
/// And at this many divisions in one view, as in a long chain of shuffles.
constexpr int kMostDivisions = 24;

std::vector<Expr> reads_of(const Node& reader, TensorId tensor) {
  std::vector<Expr> reads;
  for (const Expr& expr : reader.expressions()) {
    std::ranges::copy_if(loads_in(expr), std::back_inserter(reads),
                         [&](const Expr& read) { return read->source == tensor; });
  }
  return reads;
}

/// An indirect load, and a scatter's base, need the tensor in memory.
bool can_inline(const Node& map, const Node& reader) {
  const auto* scatter = std::get_if<Scatter>(&reader.kind);
  return (scatter == nullptr || scatter->base != map.output) &&
         std::ranges::all_of(reads_of(reader, map.output),
                             [](const Expr& read) { return read->operands.empty(); });
}

/// Whether the value is one that its type can hold. Kernels compute short floats in f32.
bool is_rounded(const Expr& value) {
  if (!is_short_float(value.type())) return true;
  if (value->kind == ExprNode::Kind::constant)
    return convert(value->value, value.type(), value.type()).real == value->value.real;
  if (value->kind == ExprNode::Kind::select)
    return is_rounded(value->operands[1]) && is_rounded(value->operands[2]);
  return value->kind != ExprNode::Kind::apply;
}

/// The value that a map would leave in memory, which every reader must see.
Expr as_stored(const Expr& value) {
  if (value->kind == ExprNode::Kind::constant && is_float(value.type()))
    return constant(value.type(), convert(value->value, value.type(), value.type()));
  return is_rounded(value) ? value : cast(widened(value), value.type());
}

Node with_inlined(Node reader, const Node& map) {
  const auto expand = [&](const Expr& read) {
    if (read->source != map.output) return read;
    const Expr value = as_stored(substitute(map.body, assign(map.axes, read->indices)));
    return guarded(read->guard, value, constant(value.type(), 0.0));
  };
  for (const LayerId layer : map.layers) {
    const auto place = std::ranges::lower_bound(reader.layers, layer);
    if (place == reader.layers.end() || *place != layer) reader.layers.insert(place, layer);
  }
  return map_expressions(std::move(reader),
                         [&](auto& expr) { return replace_loads(expr, expand); });
}

bool has_tame_indices(const Node& map) {
  int divisions = 0;
  for (const Index& index : indices_in(map.body)) {
    index.for_each_atom([&](const Atom& atom) { divisions += atom.is_variable() ? 0 : 1; });
  }
  return divisions <= kMostDivisions;
}

class MapInliner {
 public:
  MapInliner(Graph& graph, size_t most_inputs, int most_read_twice)
      : graph_(graph),
        nesting_(graph.flow),
        most_inputs_(most_inputs),
        most_read_twice_(most_read_twice),
        epilogue_(graph.tensors.size()),
        follows_ragged_(graph.tensors.size()) {
    for (const auto& readers : consumers_of(graph)) {
      readers_.emplace_back(readers.begin(), readers.end());
    }
    find_epilogues();
    for (const Node& node : graph.nodes) {
      const auto follows = [&](TensorId id) -> bool { return follows_ragged_[id]; };
      follows_ragged_[node.output] =
          node.is_map()
              ? std::ranges::any_of(node.inputs(), follows)
              : is_ragged(node) && std::ranges::none_of(node.reduce()->axes, [&](const Axis& axis) {
                  return node.reduce()->domain.uses(axis.name);
                });
    }
  }

  /// Goes backwards, so that the branches of a diamond have joined before its top is decided.
  void run() {
    for (int place = static_cast<int>(graph_.nodes.size()); place-- > 0;) {
      const Node& map = graph_.nodes[place];
      if (!map.is_map() || is_result(graph_, map.output) || !should_inline(map)) continue;
      const std::set<int>& readers = readers_[map.output];
      for (const int reader : readers) {
        graph_.nodes[reader] = with_inlined(graph_.nodes[reader], map);
      }
      for (const TensorId input : map.inputs()) {
        readers_[input].erase(place);
        readers_[input].insert(readers.begin(), readers.end());
      }
    }
  }

 private:
  /// Marks the maps that could run in the registers of the reduction before them.
  void find_epilogues() {
    std::vector<bool> leads(graph_.tensors.size());
    for (const Node& node : graph_.nodes) {
      epilogue_[node.output] = std::ranges::any_of(node.inputs(), [&](TensorId input) {
        return leads[input] && reads_one_to_one(graph_, node, input);
      });
      const bool stays_in_memory = std::ranges::any_of(
          readers_[node.output], [&](int reader) { return !graph_.nodes[reader].is_map(); });
      leads[node.output] = !stays_in_memory && (epilogue_[node.output] || slides(node) ||
                                                find_grouped_product(graph_, node) ||
                                                find_contraction(graph_, node).has_value());
    }
  }

  bool should_inline(const Node& map) const {
    const std::set<int>& readers = readers_[map.output];
    if (lies_between_ragged_sums(map)) return true;
    const bool shared = readers.size() > 1;
    if (shared && (readers.size() > 2 || !is_cheap_to_repeat(map))) return false;
    return has_tame_indices(map) && std::ranges::all_of(readers, [&](int place) {
             const Node& reader = graph_.nodes[place];
             return can_inline(map, reader) && fits(map, reader) && is_profitable(map, reader) &&
                    !enters_loop(map, reader);
           });
  }

  /// It would then be computed in every turn.
  bool enters_loop(const Node& map, const Node& reader) const {
    return nesting_.loops_around(stage_of(graph_, reader.output)).size() >
           nesting_.loops_around(stage_of(graph_, map.output)).size();
  }

  /// Such as attention's weights. On its own, it would be computed where no reader looks.
  bool lies_between_ragged_sums(const Node& map) const {
    const auto takes_it = [&](int place) {
      const Node& reader = graph_.nodes[place];
      return is_ragged(reader) && can_inline(map, reader) && fits(map, reader) &&
             used_by(reader.reduce()->axes, reads_of(reader, map.output).at(0)).size() ==
                 reader.reduce()->axes.size();
    };
    return follows_ragged_[map.output] && std::ranges::all_of(readers_[map.output], takes_it);
  }

  /// Such as x - mean: one simple operation, on few tensors of full size.
  bool is_cheap_to_repeat(const Node& map) const {
    if (epilogue_[map.output] || map.body->kind != ExprNode::Kind::apply ||
        map.body->tree_size > 3 || info(map.body->op).cost != CostClass::simple) {
      return false;
    }
    return std::ranges::count_if(map.inputs(), [&](TensorId input) {
             return element_count(graph_.tensor(input)) >= point_count(map.axes);
           }) <= most_read_twice_;
  }

  bool fits(const Node& map, const Node& reader) const {
    if (map.inputs().size() > 1 && map.inputs().size() + reader.inputs().size() > most_inputs_)
      return false;
    const std::function<int64_t(const Expr&)> size = [&](const Expr& expr) {
      int64_t total = expr->is_load() && expr->source == map.output ? map.body->tree_size : 1;
      for (const Expr& operand : expr->operands) total += size(operand);
      return total;
    };
    return std::ranges::all_of(reader.expressions(),
                               [&](const Expr& expr) { return size(expr) <= kLargestBody; });
  }

  bool is_profitable(const Node& map, const Node& reader) const {
    if (epilogue_[map.output])
      return reads_one_to_one(graph_, reader, map.output) && !widens_for_a_product(reader);
    if (const auto contraction = find_contraction(graph_, reader)) {
      // Without packed weights, a kernel copies its operands anyway.
      return !is_constant(graph_, contraction->panel) && !slides(reader) &&
             !convolution_weights(reader) && !reads_of(reader, map.output).empty() &&
             readers_[map.output].size() == 1;
    }
    return evaluations(reader, map.output) <= point_count(map.axes);
  }

  /// Such a copy is no tensor of the model. If it took the place of a product's result,
  /// verification would have to interpret through one product after another.
  bool widens_for_a_product(const Node& reader) const {
    const auto multiplies = [&](int place) {
      return find_contraction(graph_, graph_.nodes[place]).has_value();
    };
    return reader.is_map() && unwidened(reader.body) != reader.body &&
           is_plain_load(unwidened(reader.body)) &&
           std::ranges::any_of(readers_[reader.output], multiplies);
  }

  /// A guarded load of a pad or a concatenation runs once for each element that it reaches.
  int64_t evaluations(const Node& reader, TensorId tensor) const {
    int64_t total = 0;
    for (const Expr& read : reads_of(reader, tensor)) {
      const auto moves_once = [&](const Axis& axis) {
        return axis.extent == 1 || std::ranges::any_of(read->indices, [&](const Index& index) {
                 return index.step_of(axis.name).value_or(0) != 0;
               });
      };
      const bool once = reader.is_map() && std::ranges::all_of(reader.axes, moves_once);
      const int64_t points = point_count(reader.all_axes());
      total += once ? std::min(points, element_count(graph_.tensor(tensor))) : points;
    }
    return total;
  }

  Graph& graph_;
  Nesting nesting_;
  size_t most_inputs_;
  int most_read_twice_;
  std::vector<std::set<int>> readers_;
  std::vector<bool> epilogue_;
  /// Made by maps from a sum of which the data leaves out whole elements, as of attention's scores.
  std::vector<bool> follows_ragged_;
};

Graph inline_all(Graph graph, bool (*wanted)(const Node&)) {
  const std::vector<int> producers = producers_of(graph);
  for (Node& node : graph.nodes) {
    for (const TensorId input : node.inputs()) {
      if (producers[input] < 0) continue;
      const Node& map = graph.nodes[producers[input]];
      if (wanted(map) && has_tame_indices(map) && can_inline(map, node)) {
        node = with_inlined(node, map);
      }
    }
  }
  return remove_dead_nodes(std::move(graph));
}

}  // namespace

Graph inline_views(Graph graph) { return inline_all(std::move(graph), is_view); }

Graph inline_widenings(Graph graph) {
  return inline_all(std::move(graph), [](const Node& node) {
    const Expr narrow = unwidened(node.body);
    return node.is_map() && narrow != node.body && is_plain_load(narrow);
  });
}

Graph inline_maps(Graph graph, size_t most_inputs) {
  place_in_stages(graph);
  MapInliner(graph, most_inputs, 1).run();
  return remove_dead_nodes(std::move(graph));
}

Graph inline_maps_for_device(Graph graph, size_t most_inputs) {
  place_in_stages(graph);
  MapInliner(graph, most_inputs, 2).run();
  return remove_dead_nodes(std::move(graph));
}

}  // namespace sunward
