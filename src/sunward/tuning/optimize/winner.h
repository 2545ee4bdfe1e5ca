#pragma once

#include <optional>
#include <string>

#include "sunward/tuning/optimize/optimize.h"

namespace sunward {

enum class Slower : uint8_t { refused, allowed };

/// Holds the whole judge's contest between two artifacts of a graph, whose sizes are fixed. It says
/// why `tuned` should not replace `verified`: it is wrong on some new input, or clearly slower.
std::optional<std::string> objection_to(const Path& tuned, const Path& verified, const Graph& graph,
                                        const OptimizeOptions& options, int threads,
                                        Slower slower = Slower::refused);

}  // namespace sunward
