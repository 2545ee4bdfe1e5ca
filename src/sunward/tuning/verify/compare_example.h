#pragma once

#include "sunward/core/graph/example.h"
#include "sunward/core/graph/graph.h"
#include "sunward/tuning/verify/artifact_calls.h"

namespace sunward {

struct Difference {
  double largest = 0;  ///< Infinite if a NaN or an infinity is on one side only.
  double scale = 0;    ///< The largest finite value that was expected.
};

Difference difference_of(const Array& got, const Array& expected);

/// Runs an artifact of `graph` on the example's inputs, and gives its largest error as a share of
/// an output's largest value. Throws VerificationError for an element whose error rounding cannot
/// explain. Each kernel may be off by `tolerance`, if that is more than the types' own.
/// Gives nothing if the shapes differ, and rounding alone changes them.
std::optional<double> compare_with_example(ArtifactCalls& calls, const Graph& graph,
                                           const Example& example, double tolerance);

}  // namespace sunward
