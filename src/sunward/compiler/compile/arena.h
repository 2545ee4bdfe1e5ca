#pragma once

#include <map>

#include "sunward/compiler/compile/compiler.h"

// The memory of a call's temporaries.

namespace sunward {

/// A buffer that is in use from one step to another, both included.
struct Lifetime {
  int64_t bytes = 0;
  size_t first = 0;
  size_t last = 0;
};

struct Arena {
  std::vector<int64_t> offsets;  ///< Multiples of 64.
  int64_t bytes = 0;
};

/// Places buffers so that those in use together do not overlap.
Arena plan_arena(const std::vector<Lifetime>& buffers);

bool is_weight(const Graph& graph, const Argument& argument);

/// The slots of the tensors that are neither inputs, outputs nor constants.
std::map<TensorId, Slot> place_temporaries(const Plan& plan, const Build& build,
                                           int64_t& arena_bytes);

}  // namespace sunward
