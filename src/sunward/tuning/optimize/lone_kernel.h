#pragma once

#include "sunward/compiler/compile/program.h"
#include "sunward/compiler/prove/check.h"
#include "sunward/tuning/optimize/optimize.h"

// A tile kernel by itself, as an artifact.

namespace sunward {

/// One step. Its ports are the kernel's parameters, where an `inout` is a state.
Program program_of(const tile::Kernel& kernel, const Backend& backend);

struct LoneKernel {
  prove::CheckResult check;
  int threads = 1;
  bool runs_here = false;
};

/// Checks and compiles a text, and writes the artifact into the empty `folder`. Of the options,
/// only those count that choose the hardware. Throws VerificationError if the kernel is refuted.
LoneKernel build_lone_kernel(const std::string& text, const Path& origin,
                             const OptimizeOptions& options, const Path& folder);

}  // namespace sunward
