#pragma once

#include "sunward/core/graph/interpreter.h"

// Monte Carlo arithmetic: the interpreter with a random error wherever a right implementation may
// have one. How far an element then moves shows how much of it the model really determines.

namespace sunward {

struct Shaking {
  /// The error of a sum in fp32 or a shorter type, as a share of the root of its terms' squares.
  double sum_error = 0;
  /// Also varies what the graph defines but frameworks leave open: the order of equal keys in a
  /// sort, which of several writes to one place stays, and a cast that is out of range.
  bool as_any_framework = false;
};

/// As `interpret_elements`. Only values that depend on `known` are disturbed. Every fourth seed
/// runs twice, to find the comparisons whose operands may round to one value.
std::vector<Scalar> interpret_shaken(const Graph& graph, TensorId tensor,
                                     const std::vector<int64_t>& offsets,
                                     const std::map<TensorId, StridedValues>& known,
                                     const Shaking& shaking, uint64_t seed);

}  // namespace sunward
