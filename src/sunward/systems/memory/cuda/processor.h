#pragma once

#include "sunward/compiler/target/backend.h"
#include "sunward/systems/memory/processor.h"
#include "sunward/systems/memory/two_tiers.h"

namespace sunward::memory {

/// The GPU that modules are loaded on. Its slow tier is the host's pinned memory. `backend` must be
/// CUDA's, and outlive it.
std::unique_ptr<Processor> cuda_processor(const Backend& backend);
/// That GPU's memory, and the host's. Null if its driver cannot map the host's pages.
std::unique_ptr<TwoTiers> cuda_tiers(const Backend& backend);

/// Host memory that a GPU copies to and from at the link's full rate.
std::shared_ptr<std::byte> pinned_memory(int64_t bytes);

}  // namespace sunward::memory
