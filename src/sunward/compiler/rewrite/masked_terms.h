#pragma once

#include <functional>
#include <optional>
#include <set>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/value_facts.h"

// A register tile multiplies the terms that a sum leaves out by zero, and attention skips terms
// that the model multiplies by zero. The two differ only where the other factor is infinite or NaN.
// These rewrites make up for that, at the cost of one pass over that factor.

namespace sunward {

/// Keeps what a product's domain hides, such as a causal mask's future, out of its result.
///
///     sum(a * b where c)  ->  all of b is finite ? the register tile's sum : the plain sum
///
/// The plain sum is skipped while `b` is finite. That would take a softmax's weights out of their
/// kernel, so attention keeps its domain, and its kernel sums again where it must. So does
/// Winograd's, for weights that are not constant.
Graph isolate_hidden_terms(Graph graph,
                           std::function<bool(const Graph&, const Node&)> takes_winograd);

/// The same for attention on a device that no one kernel does: `fused` has the tensors of those
/// kernels, which leave out hidden values by themselves. Gives nothing if the graph has no other.
std::optional<Graph> isolate_in_device_attention(Graph graph, const std::set<TensorId>& fused);

/// Whether it is such a product of weights and values, along one axis.
bool weighs_values(const ValueFacts& facts, const Node& node, const Contraction& product);

/// Appends `node`, with NaN wherever the model multiplies a zero by a value of `factor` that is not
/// finite. It does so at each step of `depth` that is not `live`, and `node` need not.
void add_with_skipped_nans(Graph& graph, const Node& node, const Expr& factor, const Axis& depth,
                           const Predicate& live);

/// That for each product whose left factor is zero beyond a diagonal, since its kernel may skip
/// those terms. Gives nothing if the graph has none.
std::optional<Graph> restore_skipped_nans(Graph graph);

}  // namespace sunward
