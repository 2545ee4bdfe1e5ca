#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "sunward/analysis/bound/demand.h"
#include "sunward/core/graph/graph.h"
#include "sunward/core/machine/machine.h"

// Exact counts of a model's work, and the times that no implementation of it beats. They are taken
// on the graph as imported, with its sizes fixed. docs/analysis/bounds.md says what is counted.

namespace sunward {

enum class CacheState : uint8_t {
  cold,  ///< Inputs and weights start in main memory.
  warm,  ///< The model runs again and again, so whatever fits in the caches may be there.
};

/// What is asked of the model, besides its outputs as written.
struct Counting {
  /// The gradients too: of the weights or, if it has none, of the inputs.
  bool backward = false;
  std::set<TensorId> frozen;       ///< Weights that get no gradient, and tensors that stop one.
  std::optional<DType> precision;  ///< Every float is stored and multiplied in this type.
  /// The graph is a benchmark's reference, which a solution need not follow: see problem.h.
  bool is_problem = false;
};

/// The bound on some nodes that run as one kernel.
struct KernelBound {
  Work work;
  double seconds = 0;
  /// The resource that sets `seconds`: "multiply-add", "arithmetic", "transcendental", "launch", a
  /// Memory::name, or "none".
  std::string limit;
};

KernelBound bound_of(const Demand& demand, const Machine& machine);

struct LayerBound {
  LayerId layer = 0;  ///< -1 stands for the nodes that are in no layer.
  std::string name;
  std::string operation;
  Work work;  ///< With the layer's own inputs and outputs.
  /// Its part of Bound::unfused_seconds, where all layers share the caches.
  double seconds = 0;
  std::string limit;
  double alone_seconds = 0;  ///< If it had the caches to itself. No kernel for it beats this.
  std::string alone_limit;
};

/// The least bytes between one level of memory and those nearer.
struct LevelTraffic {
  std::string name;
  double fused_bytes = 0;
  double cache_aware_bytes = 0;
};

struct Bound {
  Work work;                   ///< Its bytes are those of the model's inputs, weights and outputs.
  double unfused_seconds = 0;  ///< For running one layer after another.
  double fused_seconds = 0;    ///< For any way to do this work.
  std::string limit;           ///< Of `fused_seconds`.
  std::vector<LayerBound> layers;  ///< In the order of Graph::layers; then the backward ones.
  double cache_aware_seconds = 0;  ///< The same, with the traffic that finite caches force.
  std::string cache_aware_limit;
  std::string unfused_limit;  ///< That which sets the largest part of it.
  std::vector<LevelTraffic> traffic;
  bound::LeastByType least;
  int64_t resident_bytes = 0;  ///< Of the inputs, weights and outputs, touched or not.
};

struct GraphWork;

/// Counts a graph once, and then bounds any part of it in time proportional to that part.
class BoundModel {
 public:
  /// Throws InputError, naming the layer, for a node that cannot be counted.
  BoundModel(const Graph& graph, Machine machine, CacheState cache, const Counting& counting = {});

  /// The same counts, for another machine or state of the caches.
  BoundModel on(Machine machine, CacheState cache) const;
  const Machine& machine() const { return machine_; }
  const GraphWork& work() const { return *work_; }

  Bound whole() const;
  /// One kernel that does the work of the nodes that define these tensors, and writes those of
  /// them that any other node reads. Ids that no node of the graph defines are ignored.
  Demand demand_of_nodes(std::vector<TensorId> tensors) const;
  KernelBound bound_of_nodes(std::vector<TensorId> tensors) const;
  /// The same for all nodes of these layers.
  Demand demand_of_layers(const std::vector<LayerId>& layers) const;
  KernelBound bound_of_layers(const std::vector<LayerId>& layers) const;

  /// The same for the whole graph.
  Demand demand() const;

  /// The other layers whose results this one reads, through any views.
  std::vector<LayerId> sources_of(LayerId layer) const;

 private:
  void add_cache_aware(const Demand& demand, Bound& bound) const;
  void add_layers(Bound& bound) const;

  std::shared_ptr<const GraphWork> work_;
  Machine machine_;
  CacheState cache_;
};

Bound compute_bound(const Graph& graph, const Machine& machine, CacheState cache);

}  // namespace sunward
