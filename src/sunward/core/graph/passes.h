#pragma once

#include <map>
#include <string>

#include "sunward/core/base/passes.h"
#include "sunward/core/graph/graph.h"

namespace sunward {

/// Throws InputError unless the graph is well formed: order, types, ranks, variables in scope,
/// limits, and every direct load inside its tensor wherever its guard and the domain hold.
void validate(const Graph& graph);

/// Fixes size symbols, by SizeSymbol::name. Throws InputError for an unknown name, or a value
/// outside the symbol's range.
Graph specialize(Graph graph, const std::map<std::string, int64_t>& sizes);

/// The same with a range for each: a single value fixes the symbol.
Graph narrow(Graph graph, const std::map<std::string, Range>& ranges);

/// Drops the nodes that no output, requirement or control needs, and the data of constants that
/// nothing reads.
Graph remove_dead_nodes(Graph graph);

Graph run_passes(Graph graph, const std::vector<Pass<Graph>>& passes);

}  // namespace sunward
