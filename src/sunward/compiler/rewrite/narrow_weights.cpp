#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <utility>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/add_node.h"
#include "sunward/compiler/rewrite/passes.h"
#include "sunward/error.h"

namespace sunward {
namespace {

/// An infinity would spoil the scale that it shares, and the largest f32 would round to one.
void check_can_be_rounded(const Tensor& weights) {
  constexpr float kLargestBf16 = 0x1.fep127F;
  const std::span values(reinterpret_cast<const float*>(weights.data->data()),
                         weights.data->size());
  const auto bad =
      std::ranges::find_if_not(values, [](float value) { return std::abs(value) <= kLargestBf16; });
  if (bad == values.end()) return;
  throw InputError("the weights {} hold {}, which cannot be rounded; leave the precision out",
                   quote(weights.name), *bad);
}

class WeightNarrower {
 public:
  WeightNarrower(Graph& graph, DType type) : graph_(graph), type_(type) {}

  void add(Node node) {
    const auto product = find_contraction(graph_, node);
    if (product && node.body.type() == DType::f32 && node.reduce()->domain.always() &&
        !slides(node) && is_plain_load(product->panel) && is_constant(graph_, product->panel)) {
      node = narrowed(node, *product);
    }
    graph_.nodes.push_back(std::move(node));
  }

 private:
  struct Narrow {
    TensorId values = 0;
    std::optional<TensorId> scales;
  };

  Node narrowed(Node node, const Contraction& product) {
    const Indices& at = product.panel->indices;
    // An output's weights share a scale, which can then wait until after the sum.
    std::vector<bool> is_summed;
    Indices output;
    for (const Index& index : at) {
      is_summed.push_back(std::ranges::any_of(
          node.reduce()->axes, [&](const Axis& axis) { return index.uses(axis.name); }));
      if (!is_summed.back()) output.push_back(index);
    }
    const std::pair key(product.panel->source, is_summed);
    if (!made_.contains(key)) made_[key] = make_narrow(key.first, is_summed);
    const auto [values, scales] = made_[key];
    node.body = product.broadcast * cast(graph_.at(values, at), DType::f32);
    if (!scales) return node;
    const TensorId unscaled = add_node(graph_, node);
    node.body = graph_.at(unscaled, indices_of(node.axes)) * graph_.at(*scales, output);
    node.kind = Map{};
    return node;
  }

  Narrow make_narrow(TensorId weights, const std::vector<bool>& is_summed) {
    check_can_be_rounded(graph_.tensor(weights));
    const Axes axes = make_axes("i", graph_.tensor(weights).shape);
    const Expr weight = graph_.at(weights, indices_of(axes));
    if (is_float(type_)) return {add_node(graph_, {0, axes, cast(weight, type_), Map{}})};
    if (type_ == DType::i4) {
      const auto dim = std::ranges::find(is_summed, true);
      return {dim == is_summed.end() ? weights
                                     : rounded_in_blocks(weights, dim - is_summed.begin())};
    }
    Axes outputs;
    Axes summed;
    for (size_t dim = 0; dim < axes.size(); ++dim)
      (is_summed[dim] ? summed : outputs).push_back(axes[dim]);
    // The floor keeps a column of zeros from dividing by zero.
    const Expr step = apply(Op::max, apply(Op::abs, weight) / constant(DType::f32, 127.0),
                            constant(DType::f32, 1e-37));
    const TensorId scales = add_node(graph_, {0, outputs, step, Reduce{Reducer::max, summed}});
    const Expr steps = apply(Op::round, weight / graph_.at(scales, indices_of(outputs)));
    return {add_node(graph_, {0, axes, cast(steps, type_), Map{}}), scales};
  }

  /// Gives the weights as floats again. Each block's largest one gets the level -8, whatever its
  /// sign.
  TensorId rounded_in_blocks(TensorId weights, size_t dim) {
    constexpr int64_t kBlock = 32;
    const Axes axes = make_axes("i", graph_.tensor(weights).shape);
    Axes blocks = axes;
    blocks[dim].extent = ceil_quotient(axes[dim].extent, kBlock);
    const Axis within{"r", kBlock};
    Indices at = indices_of(blocks);
    at[dim] = (at[dim] * kBlock) + within.index();
    const auto extreme = [&](Reducer reducer) {
      const Reduce over{reducer, {within}, Predicate::below(at[dim], axes[dim].extent)};
      return add_helper(graph_, {0, blocks, graph_.at(weights, at), over});
    };
    const Expr least = extreme(Reducer::min);
    const Expr most = extreme(Reducer::max);
    const Expr step =
        select(apply(Op::less, -least, most), most, least) / constant(DType::f32, -8.0);
    at = indices_of(axes);
    at[dim] = at[dim] / kBlock;
    const Expr scale = graph_.at(add_node(graph_, {0, blocks, step, Map{}}), at);
    // In a block of zeros this is NaN, which the cast makes 0.
    const Expr steps = apply(Op::round, graph_.at(weights, indices_of(axes)) / scale);
    const Expr levels = add_helper(graph_, {0, axes, cast(steps, type_), Map{}});
    return add_node(graph_, {0, axes, cast(levels, DType::f32) * scale, Map{}});
  }

  Graph& graph_;
  DType type_;
  std::map<std::pair<TensorId, std::vector<bool>>, Narrow> made_;
};

}  // namespace

std::optional<Graph> narrow_weights(Graph graph, DType type, int threads) {
  graph = fold_constants(inline_views(std::move(graph)), threads);
  graph = fold_constants(fold_scales(std::move(graph)), threads);
  const size_t tensors = graph.tensors.size();
  WeightNarrower narrower(graph, type);
  for (Node& node : std::exchange(graph.nodes, {})) narrower.add(std::move(node));
  if (graph.tensors.size() == tensors) return std::nullopt;
  return fold_all_but_dequantizers(std::move(graph), threads);
}

}  // namespace sunward
