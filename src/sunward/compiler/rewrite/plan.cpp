#include "sunward/compiler/rewrite/plan.h"

#include <algorithm>
#include <array>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/causal_convolutions.h"
#include "sunward/compiler/rewrite/masked_terms.h"
#include "sunward/compiler/rewrite/passes.h"
#include "sunward/compiler/rewrite/winograd.h"
#include "sunward/core/graph/passes.h"

namespace sunward {
namespace {

Graph folded(Graph graph, int threads) {
  graph = unmask_products(round_literals(std::move(graph)));
  graph = inline_views(std::move(graph));
  graph = fold_constants(std::move(graph), threads);
  graph = fold_scales(std::move(graph));
  return fold_constants(std::move(graph), threads);
}

Graph inlined(Graph graph, size_t most_inputs = SIZE_MAX) {
  graph = inline_maps(std::move(graph), most_inputs);
  // Only now are the masks inside their products.
  if (auto restored = restore_skipped_nans(graph)) graph = inline_maps(*restored, most_inputs);
  return cheapen_functions(std::move(graph));
}

std::set<TensorId> fused_in_device_attention(const Graph& graph) {
  std::set<TensorId> fused;
  for (const Group& group : fuse_for_device(graph, choose_layouts(graph))) {
    if (group.family != Family::attention) continue;
    for (const Stage& stage : group.stages) fused.insert(stage.node.output);
  }
  return fused;
}

Plan protected_plan(Plan plan) {
  protect_states(plan);
  return plan;
}

}  // namespace

Graph drop_empty_work(Graph graph) {
  const auto unless_empty = [&](const Expr& read) {
    const bool empty = read->operands.empty() && element_count(graph.tensor(read->source)) == 0;
    return empty ? constant(read.type(), 0.0) : read;
  };
  for (Node& node : graph.nodes) {
    node =
        map_expressions(node, [&](const Expr& expr) { return replace_loads(expr, unless_empty); });
  }
  return remove_dead_nodes(std::move(graph));
}

std::string_view name_of(Family family) {
  constexpr std::array<std::string_view, 9> kNames{
      "map", "contraction", "winograd", "window", "row", "attention", "ordered", "planar", "chain"};
  return kNames.at(static_cast<size_t>(family));
}

bool may_change_algorithm(const Node& node, Algorithms algorithms,
                          const std::set<LayerId>& direct) {
  return algorithms == Algorithms::fastest &&
         std::ranges::none_of(node.layers, [&](LayerId id) { return direct.contains(id); });
}

Plan make_plan(Graph graph, int threads, Algorithms algorithms, std::set<LayerId> direct) {
  for (const Node* causal : causal_convolutions(graph)) {
    direct.insert(causal->layers.begin(), causal->layers.end());
    if (causal->layers.empty()) algorithms = Algorithms::direct;
  }
  graph = isolate_hidden_terms(drop_empty_work(std::move(graph)));
  const auto may_change = [&](const Node& node) {
    return may_change_algorithm(node, algorithms, direct);
  };
  std::optional<Graph> merged = merge_phases(graph, may_change);
  const bool has_merged = merged.has_value();
  if (merged) graph = std::move(*merged);
  graph = pad_convolutions(std::move(graph), algorithms, direct);
  graph = folded(std::move(graph), threads);
  std::optional<Graph> less =
      algorithms == Algorithms::fastest ? skip_masked_work(graph) : std::nullopt;
  graph = inlined(simplify_reductions(refine_means(less.value_or(graph))));
  const auto takes_winograd = [&](const Node& node) {
    const auto product = find_contraction(graph, node);
    return product && is_constant(graph, product->panel) && may_change(node) &&
           suits_winograd(graph, node);
  };
  const size_t nodes = graph.nodes.size();
  graph = copy_at_the_edges(graph, takes_winograd);
  // Behind a copy, Winograd's kernel no longer stands for a node of the model.
  const bool has_less_work = less || has_merged || graph.nodes.size() > nodes;
  const std::vector<Layout> layouts = choose_layouts(graph, takes_winograd);
  return protected_plan({graph, layouts, fuse(graph, layouts, algorithms, direct), has_less_work});
}

Plan make_device_plan(Graph graph, int threads, int64_t units) {
  graph = isolate_hidden_terms(inline_widenings(drop_empty_work(std::move(graph))));
  graph = simplify_reductions(refine_means(folded(std::move(graph), threads)));
  // OpenCL promises a kernel 1,024 bytes of parameters, and a tensor takes 16.
  constexpr size_t kMostInputs = 48;
  graph = inlined(split_reductions(std::move(graph), units), kMostInputs);
  if (auto isolated = isolate_in_device_attention(graph, fused_in_device_attention(graph)))
    graph = inline_maps(*std::move(isolated), kMostInputs);
  const std::vector<Layout> layouts = choose_layouts(graph);
  return protected_plan({graph, layouts, fuse_for_device(graph, layouts)});
}

}  // namespace sunward
