#pragma once

#include <map>
#include <vector>

#include "sunward/analysis/bound/points.h"
#include "sunward/analysis/bound/roles.h"

namespace sunward::bound {

/// How a state's new value differs from its old one. In place, the rest is neither read nor
/// written.
struct Update {
  /// Maps over the state's axes, each of which is zero but for some of the elements that change.
  std::vector<Node> changes;
  int64_t changed_elements = 0;  ///< Of those.
  /// The scatters that write into the state. Each list has some that may write the same elements.
  std::vector<std::vector<TensorId>> scatters;
};

/// By each state's output.
std::map<TensorId, Update> find_updates(const Roles& roles, PointCounter& counter);

}  // namespace sunward::bound
