#pragma once

#include <map>
#include <vector>

#include "sunward/core/graph/graph.h"

// The reference interpreter. It takes graphs without size symbols, and computes floats in fp64,
// rounding only at a cast. An indirect index outside its dimension is an InputError.

namespace sunward {

/// The graph's outputs, each rounded once to its type. It follows a flow, and sets its counts.
std::vector<Array> interpret(const Graph& graph, const std::vector<Array>& inputs, int threads = 1);

/// The output of one node that reads only constants. `node` need not be in `graph`, nor have an
/// output there: the result has `type` and `dims`.
Array evaluate_constant(const Graph& graph, const Node& node, DType type, const Dims& dims,
                        int threads = 1);

/// A tensor's elements in any layout: that at `indices` is `data.at(dot(indices, strides))`.
struct StridedValues {
  Array data;
  Dims strides;
};

enum class Precision : uint8_t {
  fp64,
  /// Rounds after every operation and every step of a reduction: the error that the model's own
  /// types cause.
  declared,
  /// fp64, but with every exponential, logarithm, tanh and erf of a narrower type one part in a
  /// million too large or too small: the error that approximating them causes.
  functions_high,
  functions_low,
};

/// Chosen elements of one tensor, by row-major offset, at the cost of only what they depend on.
/// It works back through the graph as far as the constants and the tensors in `known`.
std::vector<Scalar> interpret_elements(const Graph& graph, TensorId tensor,
                                       const std::vector<int64_t>& offsets,
                                       const std::map<TensorId, StridedValues>& known,
                                       Precision precision = Precision::fp64);

}  // namespace sunward
