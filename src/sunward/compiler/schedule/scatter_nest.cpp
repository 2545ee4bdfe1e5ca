#include "sunward/compiler/schedule/scatter_nest.h"

#include <algorithm>

namespace sunward {

ScatterNest make_scatter_nest(KernelBuilder& builder, const Problem& problem) {
  const Graph& graph = problem.plan.graph;
  const Node& node = problem.group.stages[0].node;
  const auto& scatter = std::get<Scatter>(node.kind);
  const Tensor& output = graph.tensor(node.output);
  ScatterNest nest{.in_order = node.axes, .all = make_axes("e", output.shape)};
  Indices direct(nest.all.size());
  std::vector<size_t> indirect_dims;
  std::vector<Expr> positions;
  for (size_t dim = 0; dim < nest.all.size(); ++dim) {
    const auto own = std::ranges::find_if(nest.in_order, [&](const Axis& axis) {
      return axis.extent == nest.all[dim].extent &&
             scatter.position[dim] == index_value(axis.index());
    });
    if (own == nest.in_order.end()) {
      indirect_dims.push_back(dim);
      positions.push_back(scatter.position[dim]);
      continue;
    }
    direct[dim] = own->index();
    nest.owned.push_back(nest.all[dim] = *own);
    nest.in_order.erase(own);
  }
  const Expr target =
      builder.bind(indirect_load(node.output, output.type, direct, indirect_dims, positions));
  const Expr update = builder.bind(node.body);
  nest.update = tile::store(
      target, scatter.combine ? apply(combiner_of(*scatter.combine), target, update) : update);
  // One buffer names the output in both steps, since a kernel's parameters never overlap.
  const Indices element = target->operands.empty()
                              ? Indices{flatten(indices_of(nest.all), output.shape)}
                              : indices_of(nest.all);
  nest.copy = tile::store(builder.at(target->source, element),
                          builder.bind(graph.at(scatter.base, indices_of(nest.all))));
  return nest;
}

}  // namespace sunward
