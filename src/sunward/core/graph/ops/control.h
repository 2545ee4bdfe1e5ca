#pragma once

#include <functional>
#include <optional>

#include "sunward/core/graph/ops/shapes.h"

// Branches and loops. Each may build its bodies more than once, undoing the earlier tries, so a
// body must keep nothing of what it builds. A size that differs between the sides of a branch, or
// from turn to turn, becomes a count.

namespace sunward::ops {

using Tensors = std::vector<TensorId>;

/// `condition` has one element. If a side's shapes do not fit (a ShapeError), a call that would
/// take it fails with that message, as it does in the source.
Tensors branch(Builder& b, TensorId condition, const std::function<Tensors()>& if_true,
               const std::function<Tensors()>& if_false);

/// What one turn gives. For a whole loop, `collected` has all turns along a new first dimension.
struct Turn {
  Tensors carried;
  Tensors collected;
  std::optional<TensorId> goes_on;  ///< Of one element, in a loop that started with one.
};

using LoopBody = std::function<Turn(const Index& turn, const Tensors& carried)>;

/// At most `turns`, and while the condition holds, which is first `goes_on`. A few turns that are
/// known in advance are unrolled: see FlowOptions.
Turn loop(Builder& b, const Tensors& carried, const std::optional<Size>& turns,
          std::optional<TensorId> goes_on, const LoopBody& body);

/// x[turn], in a loop that has no more turns than `x` has rows.
TensorId row_of_turn(Builder& b, TensorId x, const Index& turn);

}  // namespace sunward::ops
