#pragma once

#include <map>
#include <string>
#include <vector>

#include "sunward/core/graph/graph.h"

namespace sunward {

/// A graph without a flow whose work no call goes below: counts are at their least unless `dims`
/// names them, and a branch takes its cheaper side. It adds a sentence for each such choice.
Graph on_cheapest_path(Graph graph, const std::map<std::string, Range>& dims,
                       std::vector<std::string>& assumptions);

}  // namespace sunward
