#pragma once

#include <optional>

#include "sunward/core/graph/graph.h"

namespace sunward {

/// out = t[j, i]; z = f(t[i, j])  ->  z = f(out[j, i]), so that `t` is stored only as the output.
/// That is how a tensor leaves with its channels innermost, as one saved for a backward pass does.
Graph read_permuted_outputs(Graph graph);

struct StridedTensor {
  TensorId tensor = 0;
  Dims strides;
};

/// In a graph of fixed sizes: that `t`, and where it lies in the output's memory.
std::optional<StridedTensor> tensor_behind_output(const Graph& graph, TensorId output);

}  // namespace sunward
