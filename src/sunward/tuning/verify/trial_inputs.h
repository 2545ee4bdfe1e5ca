#pragma once

#include <vector>

#include "sunward/core/graph/graph.h"
#include "sunward/tuning/verify/trouble.h"

namespace sunward {

/// Draws troublesome inputs for a graph without size symbols. An example gives their scale, and
/// the range of integers, but need not be typical: zeros will do.
class TrialInputs {
 public:
  /// The example may leave out the graph's last inputs, which are then not drawn.
  TrialInputs(const Graph& graph, std::vector<Array> example);

  /// The same for the same arguments. The model may refuse them. It does not if `cautious`, since
  /// the inputs that an index or a requirement depends on are then the example's own.
  std::vector<Array> draw(Trouble trouble, uint64_t seed, bool cautious,
                          bool half_range = false) const;

  /// The `count` most worth drawing.
  std::vector<Trouble> troubles(int64_t count) const;
  /// Whether the example shows little, since most of some input is one value.
  bool is_degenerate() const;
  /// Whether `cautious` makes a difference.
  bool has_constraints() const;

 private:
  struct Domain {
    bool is_constrained = false;
    bool is_degenerate = false;
    bool is_mask = false;  ///< Floats that only take the example's values.
    bool is_signed = false;
    double scale = 1;
    int64_t low = 0;  ///< The range of integers, with both ends.
    int64_t high = 1;
    std::optional<ValueRange> declared;
  };

  static Domain domain_of(const Array& example, int64_t limit);
  Array ordinary(size_t input, Trouble trouble, uint64_t seed) const;

  std::vector<Array> example_;
  std::vector<Domain> domains_;
};

/// For each input, whether an index, a requirement or a cast to an integer depends on its values.
std::vector<bool> constrained_inputs(const Graph& graph);

/// The number of times that the nodes' bodies are evaluated, in a graph without size symbols.
double term_count(const Graph& graph);

/// How much a framework is asked to run, which goes by counted work so that it is repeatable.
struct FrameworkEffort {
  int64_t draws = 0;
  bool in_fp64 = false;
};
FrameworkEffort framework_effort(const Graph& graph, bool is_degenerate);

}  // namespace sunward
