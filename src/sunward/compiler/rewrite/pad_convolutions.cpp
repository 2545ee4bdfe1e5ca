#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/passes.h"
#include "sunward/compiler/rewrite/winograd.h"

namespace sunward {
namespace {

/// The first and the last position that is read, by dimension.
struct Reach {
  Indices first;
  Indices last;
};

Reach reach_of(const Expr& read) {
  Reach reach;
  for (const Index& index : read->indices) {
    reach.first.push_back(index.lowest());
    reach.last.push_back(index.highest());
  }
  return reach;
}

/// Widens `reach` to take in `other`, if they differ by little: the phases of a transposed
/// convolution then share one copy.
bool absorb(Reach& reach, const Reach& other) {
  constexpr int64_t kNear = 2;
  const auto is_near = [](const Index& a, const Index& b) {
    return (a - b).is_constant() && std::abs((a - b).value()) <= kNear;
  };
  if (!std::ranges::equal(reach.first, other.first, is_near) ||
      !std::ranges::equal(reach.last, other.last, is_near)) {
    return false;
  }
  for (size_t dim = 0; dim < reach.first.size(); ++dim) {
    if ((other.first[dim] - reach.first[dim]).value() < 0) reach.first[dim] = other.first[dim];
    if ((other.last[dim] - reach.last[dim]).value() > 0) reach.last[dim] = other.last[dim];
  }
  return true;
}

/// A part of an image, with zeros outside it.
struct PaddedCopy {
  TensorId source = 0;
  Reach reach;
  std::optional<TensorId> made;

  /// Reads the same element of the copy, which the first reader adds to the graph.
  Expr redirect(Graph& graph, const Expr& read, const std::vector<LayerId>& layers) {
    if (!made) add_to(graph, layers);
    Indices shifted;
    std::ranges::transform(read->indices, reach.first, std::back_inserter(shifted), std::minus{});
    return graph.at(*made, shifted);
  }

  void add_to(Graph& graph, const std::vector<LayerId>& layers) {
    const Tensor image = graph.tensor(source);
    Axes axes;
    Indices from;
    Predicate inside;
    for (size_t dim = 0; dim < image.shape.size(); ++dim) {
      axes.push_back({"i" + std::to_string(dim), reach.last[dim] - reach.first[dim] + 1});
      from.push_back(axes.back().index() + reach.first[dim]);
      inside = inside & Predicate::inside(from.back(), image.shape[dim]);
    }
    made = graph.add_tensor({"", image.type, extents_of(axes)});
    graph.nodes.push_back({*made, axes, graph.at(source, from, inside), Map{}, layers});
  }
};

/// Whether the node's domain does nothing but keep it inside its image.
bool only_pads(const Graph& graph, const Node& node, const Contraction& contraction) {
  const Predicate& domain = node.reduce()->domain;
  const auto& [image, weights, column_dim] = contraction;
  return !domain.always() && is_plain_load(image) && is_plain_load(weights) &&
         inside_tensor(graph, weights).always() &&
         std::ranges::is_permutation(inside_tensor(graph, image).non_negatives(),
                                     domain.non_negatives());
}

}  // namespace

Graph pad_convolutions(Graph graph, Algorithms algorithms, const std::set<LayerId>& direct) {
  std::vector<PaddedCopy> copies;
  std::map<TensorId, size_t> copy_for;
  for (const Node& node : graph.nodes) {
    const auto contraction = find_contraction(graph, node);
    if (!contraction || !only_pads(graph, node, *contraction)) continue;
    if (may_change_algorithm(node, algorithms, direct) && suits_winograd(graph, node)) continue;
    const PaddedCopy own{contraction->broadcast->source, reach_of(contraction->broadcast)};
    if (copies.empty() || copies.back().source != own.source ||
        !absorb(copies.back().reach, own.reach)) {
      copies.push_back(own);
    }
    copy_for[node.output] = copies.size() - 1;
  }
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (const auto found = copy_for.find(node.output); found != copy_for.end()) {
      const Contraction product = find_contraction(graph, node).value();
      node.body =
          copies[found->second].redirect(graph, product.broadcast, node.layers) * product.panel;
      std::get<Reduce>(node.kind).domain = {};
    }
    graph.nodes.push_back(std::move(node));
  }
  return graph;
}

}  // namespace sunward
