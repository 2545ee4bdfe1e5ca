#pragma once

#include <cstdint>
#include <vector>

#include "sunward/bound/arithmetic.h"
#include "sunward/bound/reads.h"

namespace sunward {

/// All that bounds need to know of a graph, whatever the machine.
struct GraphWork {
  /// One read, as the place in `reads` of the node that defines `reader`.
  struct Use {
    TensorId reader = 0;
    size_t place = 0;
  };

  /// A tensor, and the node that defines it.
  struct Entry {
    int64_t elements = 0;
    int64_t element_bits = 0;
    bool is_output = false;
    bool is_folded = false;  ///< A node computes it from constants, before the model runs.
    bool runs = false;       ///< Its node has to do something when the model runs.
    bound::Arithmetic arithmetic;
    std::vector<bound::Read> reads;
    std::vector<Use> uses;  ///< By nodes that run, in their order.
  };

  explicit GraphWork(const Graph& graph);

  std::vector<Entry> tensors;
  std::vector<Layer> layers;
  /// The tensors of the nodes that run, for each layer and last for those in none.
  std::vector<std::vector<TensorId>> layer_tensors;
};

}  // namespace sunward
