#pragma once

#include "sunward/systems/tables/operators/accumulators.h"

namespace sunward::tables {

/// For `quantile` and `nearest_quantile`, which keep every value.
std::unique_ptr<Accumulator> make_quantile(const Aggregate& aggregate, bool has_keys,
                                           Budget& budget);

}  // namespace sunward::tables
