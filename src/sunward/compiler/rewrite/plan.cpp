#include "sunward/compiler/rewrite/plan.h"

#include <algorithm>
#include <array>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/causal_convolutions.h"
#include "sunward/compiler/rewrite/masked_terms.h"
#include "sunward/compiler/rewrite/passes.h"
#include "sunward/compiler/rewrite/permuted_outputs.h"
#include "sunward/compiler/rewrite/variable_weights.h"
#include "sunward/compiler/rewrite/winograd.h"
#include "sunward/core/graph/flow.h"
#include "sunward/core/graph/passes.h"
#include "sunward/core/graph/quantized.h"

namespace sunward {
namespace {

using Rewrite = std::function<Graph(Graph)>;

/// `pass`, with its other arguments given.
template <class... Arguments>
Rewrite with(Graph (*pass)(Graph, Arguments...), std::decay_t<Arguments>... arguments) {
  return [=](Graph graph) { return pass(std::move(graph), arguments...); };
}

/// For a pass that gives nothing where it saves no work. `saved` is set if it does.
Rewrite if_it_saves(const std::function<std::optional<Graph>(Graph)>& pass, bool& saved) {
  return [pass, &saved](Graph graph) {
    std::optional<Graph> less = pass(graph);
    saved |= less.has_value();
    return less ? *std::move(less) : graph;
  };
}

/// Only after inlining are the masks inside their products.
Graph restore_nans(Graph graph, size_t most_inputs) {
  const std::optional<Graph> restored = restore_skipped_nans(graph);
  return restored ? inline_maps(*restored, most_inputs) : graph;
}

std::set<TensorId> fused_in_device_attention(Graph graph) {
  place_in_stages(graph);
  std::set<TensorId> fused;
  for (const Group& group : fuse_for_device(graph, choose_layouts(graph))) {
    if (group.family != Family::attention) continue;
    for (const Stage& stage : group.stages) fused.insert(stage.node.output);
  }
  return fused;
}

Graph isolate_in_attention(Graph graph, size_t most_inputs) {
  const auto isolated = isolate_in_device_attention(graph, fused_in_device_attention(graph));
  return isolated ? inline_maps(*isolated, most_inputs) : graph;
}

/// Only the graph as written shows these, since the passes move its padding.
std::vector<const Node*> harmed_by_winograd(const Graph& graph) {
  std::vector<const Node*> nodes = causal_convolutions(graph);
  for (const Node& node : graph.nodes) {
    if (has_bare_corners(graph, node)) nodes.push_back(&node);
  }
  return nodes;
}

Plan protected_plan(Plan plan) {
  protect_states(plan);
  scatter_in_place(plan);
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
  constexpr std::array<std::string_view, 11> kNames{"map",   "contraction", "winograd", "window",
                                                    "row",   "attention",   "ordered",  "planar",
                                                    "chain", "paged",       "grouped"};
  return kNames.at(static_cast<size_t>(family));
}

size_t stage_of(const Graph& graph, const Group& group) {
  return stage_of(graph, group.stages.back().node.output);
}

std::vector<size_t> counts_of(const Graph& graph, const Group& group) {
  std::set<size_t> places;
  for (const Stage& stage : group.stages) places.merge(counts_in(graph, stage.node));
  return {places.begin(), places.end()};
}

bool may_change_algorithm(const Node& node, Algorithms algorithms,
                          const std::set<LayerId>& direct) {
  return algorithms == Algorithms::fastest &&
         std::ranges::none_of(node.layers, [&](LayerId id) { return direct.contains(id); });
}

Plan make_plan(Graph graph, int threads, Algorithms algorithms, std::set<LayerId> direct,
               NarrowUnits narrow) {
  graph = run_passes(std::move(graph),
                     {{"widen_products", with(widen_products, narrow.has_bf16_dots)}});
  for (const Node* node : harmed_by_winograd(graph)) {
    direct.insert(node->layers.begin(), node->layers.end());
    if (node->layers.empty()) algorithms = Algorithms::direct;
  }
  const auto may_change = [&](const Node& node) {
    return may_change_algorithm(node, algorithms, direct);
  };
  const auto takes_winograd = [&](const Graph& own, const Node& node) {
    return may_change(node) && suits_winograd(own, node);
  };
  const auto merge = [&](Graph own) { return merge_phases(std::move(own), may_change); };
  const auto skip = [&](Graph own) {
    return algorithms == Algorithms::fastest ? skip_masked_work(std::move(own)) : std::nullopt;
  };
  // Behind a copy, Winograd's kernel no longer stands for a node of the model.
  const auto copy = [&](const Graph& own) {
    Graph more = copy_at_the_edges(own, std::bind_front(takes_winograd, std::cref(own)));
    return more.nodes.size() > own.nodes.size() ? std::optional(std::move(more)) : std::nullopt;
  };
  // Without byte products, Winograd's algorithm in f32 is faster than the direct one in integers.
  const auto keep_narrow = [&](Graph own) {
    return inline_dequantizers(std::move(own), threads, narrow.integers != DotProducts::none,
                               [&](const Graph& now, const Node& node) {
                                 return narrow.integers == DotProducts::pairs && may_change(node) &&
                                        suits_winograd(now, node);
                               });
  };
  bool has_less_work = false;
  graph = run_passes(std::move(graph),
                     {
                         {"check_ranges", check_ranges},
                         {"drop_empty_work", drop_empty_work},
                         {"pad_sorts", pad_sorts},
                         {"isolate_hidden_terms", with(isolate_hidden_terms, takes_winograd)},
                         {"merge_phases", if_it_saves(merge, has_less_work)},
                         {"pad_convolutions", with(pad_convolutions, algorithms, direct)},
                         {"round_literals", round_literals},
                         {"unmask_products", unmask_products},
                         {"inline_views", inline_views},
                         {"inline_dequantizers", keep_narrow},
                         {"fold_constants", with(fold_constants, threads)},
                         {"fold_scales", fold_scales},
                         {"fold_constants", with(fold_constants, threads)},
                         {"skip_masked_work", if_it_saves(skip, has_less_work)},
                         {"read_permuted_outputs", read_permuted_outputs},
                         {"refine_means", refine_means},
                         {"simplify_reductions", simplify_reductions},
                         {"inline_maps", with(inline_maps, SIZE_MAX)},
                         {"restore_skipped_nans", with(restore_nans, SIZE_MAX)},
                         {"cheapen_functions", cheapen_functions},
                         {"lay_out_group_weights", lay_out_group_weights},
                         {"copy_at_the_edges", if_it_saves(copy, has_less_work)},
                         {"copy_variable_weights", copy_variable_weights},
                     });
  place_in_stages(graph);
  const std::vector<Layout> layouts =
      choose_layouts(graph, std::bind_front(takes_winograd, std::cref(graph)));
  return protected_plan({graph, layouts, fuse(graph, layouts, algorithms, direct), has_less_work});
}

Plan make_device_plan(Graph graph, int threads, int64_t units, DotProducts dot_products) {
  // OpenCL promises a kernel 1,024 bytes of parameters, and a tensor takes 16.
  constexpr size_t kMostInputs = 48;
  // Weights alone are better widened once, for the libraries and for copies that convert nothing.
  const auto keep_narrow = [&](Graph own) {
    if (dot_products == DotProducts::none || !has_quantized_products(own)) return own;
    return inline_dequantizers(std::move(own), threads, true,
                               [](const Graph&, const Node&) { return false; });
  };
  graph = run_passes(std::move(graph),
                     {
                         {"check_ranges", check_ranges},
                         {"drop_empty_work", drop_empty_work},
                         {"pad_sorts", pad_sorts},
                         {"inline_widenings", inline_widenings},
                         {"isolate_hidden_terms", with(isolate_hidden_terms, {})},
                         {"round_literals", round_literals},
                         {"unmask_products", unmask_products},
                         {"inline_views", inline_views},
                         {"inline_dequantizers", keep_narrow},
                         {"fold_constants", with(fold_constants, threads)},
                         {"fold_scales", fold_scales},
                         {"fold_constants", with(fold_constants, threads)},
                         {"refine_means", refine_means},
                         {"simplify_reductions", simplify_reductions},
                         {"split_reductions", with(split_reductions, units)},
                         {"inline_maps", with(inline_maps_for_device, kMostInputs)},
                         {"restore_skipped_nans", with(restore_nans, kMostInputs)},
                         {"cheapen_functions", cheapen_functions},
                         {"isolate_in_attention", with(isolate_in_attention, kMostInputs)},
                     });
  place_in_stages(graph);
  const std::vector<Layout> layouts = choose_layouts(graph);
  return protected_plan({graph, layouts, fuse_for_device(graph, layouts)});
}

}  // namespace sunward
