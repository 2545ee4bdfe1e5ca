#pragma once

#include "sunward/base/files.h"
#include "sunward/graph/example.h"

namespace sunward {

/// Runs an artifact on the example's inputs, in a child process, and gives its largest error as a
/// share of an output's largest value. Throws VerificationError if rounding cannot explain that.
double compare_with_example(const Path& folder, const Example& example);

}  // namespace sunward
