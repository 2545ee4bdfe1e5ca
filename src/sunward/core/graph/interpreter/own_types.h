#pragma once

#include <vector>

#include "sunward/core/graph/graph.h"

namespace sunward {

/// The graph's outputs, with the rounding and the overflows of compiled code: a short float is
/// computed in f32 and rounded once for each node. It shows what an importer built without waiting
/// for a compiler. A requirement that fails is an InputError with its message.
std::vector<Array> interpret_in_own_types(Graph graph, const std::vector<Array>& inputs);

}  // namespace sunward
