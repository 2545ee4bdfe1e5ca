#pragma once

#include "sunward/optimize/standings.h"

namespace sunward {

/// Chooses, across the graph, which convolutions leave Winograd's algorithm. That changes more than
/// one kernel: the input gets a padded layout, which the kernel before it may then write.
class PlanChoice {
 public:
  /// `program` is the model with Winograd's algorithm wherever it suits.
  PlanChoice(const Graph& graph, const Setup& setup, const Judge& judge, const Compiler& compiler,
             Program program, Recollection& recollection, std::function<bool()> stop);

  /// Those that are remembered as faster, or prove so in a trial, if the whole model then is.
  std::set<LayerId> direct_layers(const std::vector<Kind>& kinds);
  int trials() const { return trials_; }

 private:
  struct Rivalry {
    Judge::Race race;
    std::vector<std::vector<LayerId>> layers;  ///< Of each of the challenger's steps.
  };

  std::optional<Rivalry> race_with(const std::vector<const Kind*>& direct) const;
  std::vector<const Kind*> winners_among(const std::vector<const Kind*>& candidates);
  std::set<LayerId> layers_of(const std::vector<const Kind*>& kinds) const;
  void remember(const Kind& kind, bool is_direct);

  const Graph& graph_;
  const Setup& setup_;
  const Judge& judge_;
  const Compiler& compiler_;
  Program program_;
  Recollection& recollection_;
  std::function<bool()> stop_;
  int trials_ = 0;
};

}  // namespace sunward
