#pragma once

#include <optional>

#include "sunward/graph/graph.h"

// A register tile multiplies the terms that a sum leaves out by zero, and attention skips terms
// that the model multiplies by zero. The two differ only where the other factor is infinite or NaN.
// These rewrites make up for that, at the cost of one pass over that factor.

namespace sunward {

/// Keeps what a product's domain hides, such as a causal mask's future, out of its result.
///
///     sum(a * b where c)  ->  all of b is finite ? the register tile's sum : the plain sum
///
/// The plain sum is skipped while `b` is finite. After a softmax it needs only the values of `b`
/// that are not, so the weights can stay inside their kernel.
Graph isolate_hidden_terms(Graph graph);

/// Appends `node`, with NaN wherever the model multiplies a zero by a value of `factor` that is not
/// finite. It does so at each step of `depth` that is not `live`, and `node` need not.
void add_with_skipped_nans(Graph& graph, const Node& node, const Expr& factor, const Axis& depth,
                           const Predicate& live);

/// That for each product whose left factor is zero beyond a diagonal, since its kernel may skip
/// those terms. Gives nothing if the graph has none.
std::optional<Graph> restore_skipped_nans(Graph graph);

}  // namespace sunward
