#pragma once

#include "sunward/compiler/compile/artifact.h"
#include "sunward/compiler/compile/compiler.h"
#include "sunward/compiler/prove/check.h"
#include "sunward/tuning/optimize/optimize.h"

// What a result says about each kernel of a build.

namespace sunward {

/// All but its work, its times and its proof. `model` is the graph as written.
KernelReport describe_kernel(const Graph& model, const Group& group, const BuiltKernel& built,
                             const Manifest::Launch& launch);

// These two complete a result that has its kernels.

/// `proofs` go by step.
void report_proofs(const Build& build, const std::vector<std::optional<prove::CheckResult>>& proofs,
                   OptimizeResult& result);
void warn_of_scalar_code(const Build& build, OptimizeResult& result);

}  // namespace sunward
