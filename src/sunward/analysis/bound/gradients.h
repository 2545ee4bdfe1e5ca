#pragma once

#include "sunward/analysis/bound/graph_work.h"

namespace sunward::bound {

/// Adds the least work of the backward pass, as further entries and layers. It builds no graph, so
/// it serves every kind of model. Throws InputError if no output depends on anything trainable.
void add_gradients(const Roles& roles, const std::set<TensorId>& frozen, GraphWork& work);

}  // namespace sunward::bound
