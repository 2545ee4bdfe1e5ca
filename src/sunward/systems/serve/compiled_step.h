#pragma once

#include "sunward/systems/collectives/group.h"
#include "sunward/systems/memory/placer.h"
#include "sunward/systems/memory/sparse_attention.h"
#include "sunward/systems/serve/mixture/mixtures.h"
#include "sunward/systems/serve/step_graph.h"

namespace sunward::serve {

/// The first inputs, in the order of step_graph.h.
enum StepInput : uint8_t { kEmbeddings, kPositions, kWanted, kAngles };

/// A decoder's kernels, with the cache that they read and write.
class CompiledStep {
 public:
  virtual ~CompiledStep() = default;

  /// `inputs` are the first of step_graph.h, up to the angles. Gives the spans that failed.
  virtual memory::Failures run(const std::vector<Span>& batch, std::vector<Array> inputs,
                               const Array& log_probabilities) = 0;
  /// Of the last run, as in StepResult.
  virtual std::span<const Scored> best() const { return {}; }
  virtual void copy_page(const PageCopy& copy) = 0;
  /// What it adds to the engine's figures.
  virtual std::map<std::string, double> figures() = 0;
};

/// From the module of `step_graph`. Far pages need the placer.
std::unique_ptr<CompiledStep> dense_step(memory::CachedModule module, const Capacity& capacity,
                                         memory::Placer* placer);

/// From the module of `step_pieces`.
std::unique_ptr<CompiledStep> sparse_step(memory::CachedModule module,
                                          const memory::AttentionShape& shape,
                                          const memory::SparseOptions& options,
                                          const memory::Site& site);

/// From a device's module of `offloaded_pieces`.
std::unique_ptr<CompiledStep> offloaded_step(memory::CachedModule module, const Capacity& capacity,
                                             std::unique_ptr<Mixtures> mixtures);

/// As `spread_mixtures` takes them.
struct WholeExperts {
  ExpertBank bank;
  double tokens_for_a_copy = 0;
};

/// From the module of `shard_pieces`, and the experts if it banks them. All ranks of the group must
/// run each step, and only rank 0 gets its log-probabilities.
std::unique_ptr<CompiledStep> sharded_step(memory::CachedModule module,
                                           std::optional<WholeExperts> experts,
                                           std::unique_ptr<collectives::Group> group,
                                           const DecoderConfig& config, const Capacity& capacity,
                                           const memory::Site& site);

/// The entry's inputs with every size at its largest.
std::vector<Port> largest_inputs(const Model& entry);

}  // namespace sunward::serve
