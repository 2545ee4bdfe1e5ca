#pragma once

#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

namespace sunward::profile {

/// Pairs places in two lists, in order, for the most likeness in all; 0 is none. The lists must
/// keep in step within a few hundred places, which makes the cost linear.
std::vector<std::pair<size_t, size_t>> align(size_t first_count, size_t second_count,
                                             const std::function<int(size_t, size_t)>& likeness);

}  // namespace sunward::profile
