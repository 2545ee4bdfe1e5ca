#pragma once

#include "sunward/compiler/schedule/schedule.h"

namespace sunward::prove {

/// What a kernel for this group must keep to. Inputs are tagged with their tensors' coordinates.
/// The assertions come from the group's nodes: which coordinates each output is made from, and
/// which meet in a product. Of `scheduled`, only the parameters and what is passed for them count.
tile::Invariants derive_invariants(const Problem& problem, const ScheduledKernel& scheduled);

}  // namespace sunward::prove
