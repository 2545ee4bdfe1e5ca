#pragma once

#include "sunward/analysis/bound/roles.h"
#include "sunward/analysis/profile/recording.h"

namespace sunward::profile {

/// Which tensors lie in memory as the graph writes them.
enum class Layouts : uint8_t { all, of_inputs };

/// Notes how the nodes of these tensors go through memory. The kernel must have its demand.
void note_habits(const bound::Roles& roles, const std::vector<TensorId>& tensors, Layouts known,
                 Observation& kernel);

}  // namespace sunward::profile
