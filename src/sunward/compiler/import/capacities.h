#pragma once

#include <functional>

#include "sunward/compiler/import/options.h"
#include "sunward/core/graph/builder.h"

namespace sunward {

/// With more turns than this, a loop is never unrolled.
constexpr int64_t kMostUnrolled = 4096;

/// Whether a dimension's name is one that Builder gives to counts.
bool names_a_count(std::string_view name);

/// Imports a model, and again with a lower open capacity for as long as that makes its largest
/// tensor too large. Throws InputError if `options` names a count that the graph lacks.
Graph with_fitting_capacities(const ImportOptions& options,
                              const std::function<Graph(const FlowOptions&)>& import);

}  // namespace sunward
