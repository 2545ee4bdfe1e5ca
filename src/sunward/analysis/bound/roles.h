#pragma once

#include <vector>

#include "sunward/core/graph/graph.h"

namespace sunward::bound {

/// What each tensor of a graph is, for the purpose of counting.
class Roles {
 public:
  explicit Roles(const Graph& graph);

  const Graph& graph() const { return *graph_; }
  /// Null for an input or a stored constant.
  const Node* producer(TensorId id) const;
  /// Whether some output depends on it.
  bool is_needed(TensorId id) const { return needed_[id]; }
  /// Whether it is known before the model runs.
  bool is_constant(TensorId id) const { return constant_[id]; }
  /// Whether its node only rearranges, pads or joins other tensors, whatever their values.
  bool is_view(TensorId id) const { return view_[id]; }
  /// Whether it stands for the result of an operator that was left out.
  bool is_stand_in(TensorId id) const { return stand_in_[id]; }
  /// The node that reads it, if it is no output and is read in one place only. Otherwise null.
  const Node* only_reader(TensorId id) const;

  /// The loads that a load of a Map node's tensor comes to, under that load's guard.
  std::vector<Expr> loads_behind(const Expr& load) const;

 private:
  const Graph* graph_;
  std::vector<int> producers_;
  std::vector<std::vector<int>> readers_;  ///< Those that are needed.
  std::vector<bool> needed_;
  std::vector<bool> constant_;
  std::vector<bool> view_;
  std::vector<bool> stand_in_;
};

/// The distinct loads, each guarded by the conditions on indices under which its value is used.
std::vector<Expr> live_loads(const Expr& expr);

}  // namespace sunward::bound
