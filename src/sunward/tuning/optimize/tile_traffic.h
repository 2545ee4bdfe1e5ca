#pragma once

#include "sunward/compiler/schedule/schedule.h"

namespace sunward {

/// What a CPU product's schedule costs by the mapping model: its traffic into the second cache and
/// into registers, and its multiply-adds. Only good for ranking the schedules of one product.
double modelled_cycles(const ProductSizes& sizes, const Hardware& hardware,
                       const Schedule& schedule);

}  // namespace sunward
