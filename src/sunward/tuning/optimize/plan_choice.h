#pragma once

#include "sunward/tuning/optimize/best_build.h"

namespace sunward {

/// Chooses, across the graph, which convolutions leave Winograd's algorithm. That changes more than
/// one kernel: the input gets a padded layout, which the kernel before it may then write.
class PlanChoice {
 public:
  /// `program` is the model with Winograd's algorithm wherever it suits.
  PlanChoice(const Graph& graph, const Setup& setup, const Verifier& verifier,
             const Compiler& compiler, Program program, TuningLog& log, std::function<bool()> stop);

  /// Those that are remembered as faster, or prove so in a trial, if the whole model then is.
  std::set<LayerId> direct_layers(const std::vector<Tunable>& tunables);
  int trials() const { return trials_; }

 private:
  struct Rivalry {
    Verifier::Race race;
    std::vector<std::vector<LayerId>> layers;  ///< Of each of the challenger's steps.
  };

  std::optional<Rivalry> race_with(const std::vector<const Tunable*>& direct) const;
  std::vector<const Tunable*> winners_among(const std::vector<const Tunable*>& candidates);
  std::set<LayerId> layers_of(const std::vector<const Tunable*>& tunables) const;
  void remember(const Tunable& tunable, bool is_direct);

  const Graph& graph_;
  const Setup& setup_;
  const Verifier& verifier_;
  const Compiler& compiler_;
  Program program_;
  TuningLog& log_;
  std::function<bool()> stop_;
  int trials_ = 0;
};

}  // namespace sunward
