#pragma once

#include <map>
#include <string>
#include <vector>

#include "sunward/compiler/compile/program.h"

namespace sunward {

/// A model at one value of each of its sizes, with inputs to run it on.
struct Workload {
  Dims sizes;
  Graph reference;  ///< The unoptimised graph, with those sizes fixed.
  std::vector<Array> inputs;
  /// How often each stage runs. A loop's turn, among the sizes, is the one that gets checked.
  std::vector<int64_t> visits;
  std::map<size_t, bool> forced;  ///< Branches that take this side, whatever the data says.
  size_t weight_inputs = 0;       ///< The last so many are weights, whose values no check changes.

  /// That graph, or one rewritten from it, with the tables and the path that these inputs
  /// give: for a bound.
  Graph with_own_tables(Graph graph) const;
};

/// The graph with a value for each of its first symbols.
Graph at_sizes(const Graph& graph, const Dims& sizes);

/// Inputs that are not given are made up. Throws InputError if a given one does not fit. Counts
/// that `sizes` leaves out are guessed, and each stage is taken to run once.
Workload make_workload(const Graph& graph, const Dims& sizes,
                       const std::map<std::string, Array>& given = {});

/// As in `sizes_for`, with the inputs given by name.
Dims sizes_of_given(const std::vector<SizeRange>& ranges, const std::vector<std::string>& names,
                    const std::map<std::string, Array>& given);
/// The same for a graph's own ranges and inputs.
Dims sizes_of_given(const Graph& graph, const std::map<std::string, Array>& given);

/// The graph with the sizes that its first inputs have, and with its counts guessed.
Graph at_sizes_of(const Graph& graph, const std::vector<Array>& inputs);

/// Where else kernels should be checked: at both ends of the ranges, and with ragged tails.
std::vector<Dims> other_sizes(const std::vector<SizeRange>& ranges, const Dims& checked);

}  // namespace sunward
