#pragma once

#include <map>
#include <vector>

#include "sunward/core/graph/shaken.h"

namespace sunward {

/// An element that is farther from the expected value than a first, simple rule allows.
struct Suspect {
  int64_t offset = 0;
  double excess = 0;  ///< By how much. Infinite if a NaN or an infinity is on one side only.
};

/// Those of a tensor's suspects that the model's own rounding cannot explain, since the element
/// hardly moves when the interpreter is shaken. With `as_declared`, a run in the model's own types
/// counts too, which also rounds what is computed from constants.
std::vector<Suspect> unexplained(const Graph& graph, TensorId tensor,
                                 const std::map<TensorId, StridedValues>& known,
                                 std::vector<Suspect> suspects, const Shaking& shaking,
                                 bool as_declared);

/// About how many terms the interpreter evaluates for one element of the last of these tensors,
/// when it has to compute all of them.
int64_t terms_behind_an_element(const Graph& graph, const std::vector<int>& producers,
                                std::vector<TensorId> tensors);

/// Infinite unless both are finite, or the same.
double distance_between(double a, double b);

/// Below this, a kernel may flush a value of this type to zero.
double negligible_in(DType type);

}  // namespace sunward
