#pragma once

#include "sunward/core/base/passes.h"
#include "sunward/core/tile/kernel.h"

namespace sunward::tile {

/// Throws InputError unless the kernel is well formed: variables and buffers in scope, ranks and
/// types. Where its accesses lie is the prover's question.
void validate(const Kernel& kernel);

Kernel run_passes(Kernel kernel, const std::vector<Pass<Kernel>>& passes);

}  // namespace sunward::tile
