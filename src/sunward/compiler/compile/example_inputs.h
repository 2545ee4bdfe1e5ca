#pragma once

#include <map>
#include <string>
#include <vector>

#include "sunward/compiler/compile/program.h"
#include "sunward/core/graph/graph.h"

namespace sunward {

/// Of a graph without size symbols.
std::vector<Port> ports_of(const Graph& graph, const std::vector<TensorId>& tensors);

/// For each input, as Manifest::example_limits: integers take their range from the gathers that
/// they feed, and are otherwise 0 or 1, like a mask.
std::vector<int64_t> example_limits(const Graph& graph);

/// One array for each port: the one in `given` under its name, or seeded random values.
/// Throws InputError for an unknown name, or an array of the wrong type or shape.
std::vector<Array> example_inputs(const std::vector<Port>& ports,
                                  const std::vector<int64_t>& limits,
                                  const std::map<std::string, Array>& given = {});

}  // namespace sunward
