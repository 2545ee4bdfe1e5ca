#pragma once

#include "sunward/core/graph/graph.h"
#include "sunward/model.h"

// An entry is batch-invariant if the bits of a row's results do not depend on how many other rows
// the call has, what they hold, or where the row lies. One kernel serves all sizes of a range and
// adds in one order, so that holds wherever the graph itself keeps its rows apart.

namespace sunward {

/// Throws InputError unless the size has a range, and is one whole dimension of each input and
/// output that has it.
void check_batch_dimensions(const Graph& graph, const std::string& batch);

/// If the entry declares it: runs a made-up batch, and then some of its rows in other orders and
/// numbers. Throws VerificationError if a bit differs.
void test_batch_invariance(const Model& entry);

}  // namespace sunward
