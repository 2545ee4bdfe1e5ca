#pragma once

#include <map>

#include "sunward/analysis/bound/updates.h"

namespace sunward::bound {

/// The outputs that can share memory with a state or another output, as the result of an in-place
/// operation or a view of another result does. Each has the number of elements that are its own.
std::map<TensorId, int64_t> find_aliases(const Roles& roles,
                                         const std::map<TensorId, Update>& updates,
                                         PointCounter& counter);

}  // namespace sunward::bound
