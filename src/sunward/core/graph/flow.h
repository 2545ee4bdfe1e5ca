#pragma once

#include <functional>
#include <set>

#include "sunward/core/graph/graph.h"

// Branches, loops and sizes from data. A graph's controls cut its nodes into stages: stage 0, then
// control 0, then stage 1 and so on. Within a stage it is an ordinary graph, so that rewrites,
// kernels and proofs need to know little of this:
//
//     count n: 0 to 100
//     total: i64[] = sum(k < 100) i64(x[k] > 0.0)
//     measure n = total
//     y: f32[i < n] = x[i]
//
// A count is a size symbol that a control sets. Kernels are proved for every value in its range. A
// variable is a tensor that no node defines: it holds what was last copied to it, and so carries
// values out of a branch or round a loop.

namespace sunward {

/// How many of the symbols the caller gives. The others are counts.
size_t given_sizes(const std::vector<SizeSymbol>& symbols);
inline size_t given_sizes(const Graph& graph) { return given_sizes(graph.symbols); }
/// Of the symbol that `size` is.
size_t place_of_symbol(const std::vector<SizeSymbol>& symbols, const Size& size);
bool uses_counts(const std::vector<SizeSymbol>& symbols, const Shape& shape);
/// The places of the counts in a node's formula, and in the shapes of its tensors.
std::set<size_t> counts_in(const Graph& graph, const Node& node);
/// `sizes` has a value for each of the first symbols.
Substitution values_of(const std::vector<SizeSymbol>& symbols, const Dims& sizes);
/// What a call fails with if the data takes a count out of its range.
std::string capacity_message(const SizeSymbol& count);

bool is_variable(const Graph& graph, TensorId id);
bool is_read_by_flow(const Graph& graph, TensorId id);
/// All of them, or those that nodes may read from this stage on.
std::vector<TensorId> variables_of(const Graph& graph, std::optional<size_t> stage = std::nullopt);

size_t stage_of(const Graph& graph, TensorId id);
/// Gives a stage to the nodes that rewrites added, and sorts the nodes by their stages.
void place_in_stages(Graph& graph);

/// How a flow's controls nest.
class Nesting {
 public:
  /// Throws InputError unless they pair up.
  explicit Nesting(const std::vector<Control>& flow);

  /// Of a branch its `otherwise`, of that or a loop its `end`, and of an `end` what it closes.
  size_t partner(size_t control) const { return partners_.at(control); }
  /// The controls that opened the regions around a stage, the outermost first.
  const std::vector<size_t>& around(size_t stage) const { return around_.at(stage); }
  /// Those of them that are loops.
  const std::vector<size_t>& loops_around(size_t stage) const { return loops_.at(stage); }
  /// Whether `earlier` has always run when `stage` does.
  bool sees(size_t stage, size_t earlier) const;

 private:
  std::vector<size_t> partners_;
  std::vector<std::vector<size_t>> around_;
  std::vector<std::vector<size_t>> loops_;
};

/// Throws InputError unless the controls are well formed, and nodes use only what they can see.
void check_flow(const Graph& graph);

/// How one kind of runner does the work of a flow. Controls are given by their places.
struct FlowActions {
  std::function<void(size_t stage, const Dims& sizes)> run_stage;
  std::function<int64_t(size_t control)> read;                  ///< Its source.
  std::function<void(size_t control, const Dims& sizes)> copy;  ///< Or rename.
};

/// Runs the stages in the order that the data decides. `sizes` has a place for each symbol. Throws
/// InputError if a count leaves its range. runtime/embedded/flow.h does the same in an artifact.
void follow(const std::vector<Control>& flow, const std::vector<SizeSymbol>& symbols, Dims sizes,
            const FlowActions& actions);

/// For counting the work of a call in which the stages ran this often: a graph without a flow, in
/// which the outputs need only what ran, and a loop takes one turn. Its counts must be fixed.
Graph without_flow(Graph graph, const std::vector<int64_t>& visits);

}  // namespace sunward
