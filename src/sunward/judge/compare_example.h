#pragma once

#include "sunward/graph/example.h"
#include "sunward/judge/artifact_calls.h"

namespace sunward {

struct Difference {
  double largest = 0;   ///< Infinite if a NaN or an infinity is on one side only.
  int64_t unequal = 0;  ///< Elements.
  double scale = 0;     ///< The largest finite value that was expected.
};

Difference difference_of(const Array& got, const Array& expected);

/// Runs an artifact on the example's inputs, and gives its largest error as a share of an output's
/// largest value. Throws VerificationError if rounding cannot explain that. Each kernel may be off
/// by `tolerance`, if that is more than the types' own.
double compare_with_example(ArtifactCalls& calls, const Manifest& manifest, const Example& example,
                            double tolerance);

}  // namespace sunward
