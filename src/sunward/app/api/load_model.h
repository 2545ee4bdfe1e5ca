#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "sunward/compiler/gemm/description.h"
#include "sunward/compiler/import/traced.h"
#include "sunward/core/base/files.h"
#include "sunward/core/graph/graph.h"

namespace sunward {

/// A model as a user names it, on the command line or in Python.
struct ModelRequest {
  Path file;
  std::map<std::string, Range> dims;
  /// Real inputs, whose shapes fix the dimensions that `dims` does not.
  std::vector<Array> positional_inputs;
  std::map<std::string, Array> named_inputs;
  std::vector<std::string> settings;   ///< NAME=VALUE, for a Python file's constants.
  bool eval = false;                   ///< Puts a Python file's module in evaluation mode.
  std::optional<OperatorList> traced;  ///< Takes the place of the file, which then only names it.
  /// Nothing here can run the build, so a benchmark's problem needs no examples of its inputs.
  bool is_only_compiled = false;
};

/// A bound takes the largest of a range of sizes, and reads few weights. A reference is for the
/// interpreter.
enum class Purpose : uint8_t { optimize, bound, reference };

struct LoadedModel {
  Graph graph;                          ///< For a bound, with every size fixed.
  std::map<std::string, Array> inputs;  ///< The real ones, checked against the graph.
  std::map<std::string, int64_t> dims_at_maximum;
  std::vector<std::string> assumptions;  ///< What a bound takes the data to decide.
  std::vector<Example> examples;
  std::string mode;
  std::set<TensorId> frozen;
  std::shared_ptr<const gemm::Description> description;  ///< Of a `.gemm` file.
  std::optional<ProblemTerms> problem;
  std::vector<LeftOut> left_out;  ///< Only for a bound.
};

/// Throws InputError.
LoadedModel load_model(const ModelRequest& request, Purpose purpose);

}  // namespace sunward
