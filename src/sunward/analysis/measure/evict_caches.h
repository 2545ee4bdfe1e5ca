#pragma once

namespace sunward {

/// Pushes everything out of the caches of the CPUs that we may use, by reading twice their size.
void evict_caches();

}  // namespace sunward
