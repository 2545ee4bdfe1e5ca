#include <cmath>

#include "sunward/compiler/rewrite/passes.h"

namespace sunward {

Graph pad_sorts(Graph graph) {
  for (Node& node : graph.nodes) {
    const auto* sort = std::get_if<Sort>(&node.kind);
    if (sort == nullptr || node.axes[sort->dim].extent.is_constant()) continue;
    const Axis old = node.axes[sort->dim];
    const Axis& axis = node.axes[sort->dim] = {old.name, largest(old.extent)};
    const DType type = node.body.type();
    // The sort is stable, so a real key of the same value still comes first.
    const Expr last =
        is_float(type) && !sort->descending
            ? constant(type, NAN)
            : constant(type, identity_of(sort->descending ? Reducer::max : Reducer::min, type));
    node.body = guarded(Predicate::below(axis.index(), old.extent),
                        substitute(node.body, {{old.name, axis.index()}}), last);
  }
  return graph;
}

}  // namespace sunward
