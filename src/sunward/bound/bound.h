#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "sunward/graph/graph.h"
#include "sunward/machine/machine.h"

// Exact counts of a model's work, and the times that no implementation of it beats. They are taken
// on the graph as imported, with its sizes fixed. docs/bounds.md says what is counted.

namespace sunward {

enum class CacheState : uint8_t {
  cold,  ///< Inputs and weights start in main memory.
  warm,  ///< The model runs again and again, so whatever fits in the caches may be there.
};

struct Work {
  int64_t contraction_flops = 0;  ///< Live terms of matmuls and convolutions, two for each.
  int64_t other_flops = 0;
  int64_t bytes_read = 0;  ///< Distinct bytes.
  int64_t bytes_written = 0;

  bool operator==(const Work&) const = default;
};

/// The bound on some nodes that run as one kernel.
struct KernelBound {
  Work work;
  double seconds = 0;
  /// The resource that sets `seconds`: "multiply-add", "arithmetic", a Memory::name, or "none".
  std::string limit;
};

struct LayerBound {
  LayerId layer = 0;  ///< -1 stands for the nodes that are in no layer.
  std::string name;
  std::string operation;
  Work work;  ///< With the layer's own inputs and outputs.
  double seconds = 0;
  std::string limit;
};

struct Bound {
  Work work;                   ///< Its bytes are those of the model's inputs, weights and outputs.
  double unfused_seconds = 0;  ///< For running one layer after another.
  double fused_seconds = 0;    ///< For any way to do this work.
  std::string limit;           ///< Of `fused_seconds`.
  std::vector<LayerBound> layers;  ///< In the order of Graph::layers.
};

struct GraphWork;

/// Counts a graph once, and then bounds any part of it in time proportional to that part.
class BoundModel {
 public:
  /// Throws InputError, naming the layer, for a node that cannot be counted.
  BoundModel(const Graph& graph, Machine machine, CacheState cache);

  Bound whole() const;
  /// One kernel that does the work of the nodes that define these tensors, and writes those of
  /// them that any other node reads. Ids that no node of the graph defines are ignored.
  KernelBound bound_of_nodes(std::vector<TensorId> tensors) const;
  /// The same for all nodes of these layers.
  KernelBound bound_of_layers(const std::vector<LayerId>& layers) const;

 private:
  std::shared_ptr<const GraphWork> work_;
  Machine machine_;
  CacheState cache_;
};

Bound compute_bound(const Graph& graph, const Machine& machine, CacheState cache);

}  // namespace sunward
