#pragma once

#include <cstdint>
#include <span>

// A batch needs millions of new values in every round, which <random> is too slow to give.

namespace sunward {

/// Random bits for each place of a sequence.
uint64_t scrambled(uint64_t seed, uint64_t place);

/// Nearly normal values of this standard deviation, each the sum of three uniform ones.
void fill_bell_shaped(std::span<float> values, float deviation, uint64_t seed);

}  // namespace sunward
