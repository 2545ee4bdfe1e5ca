#pragma once

#include <set>
#include <string>
#include <vector>

#include "sunward/compiler/import/options.h"
#include "sunward/core/base/files.h"
#include "sunward/core/graph/example.h"
#include "sunward/core/graph/graph.h"

namespace sunward {

/// A PyTorch or JAX model, as the Python package traced it. docs/compiler/frameworks.md has the
/// format.
struct OperatorList {
  std::string json;
  std::vector<Array> buffers;  ///< The bytes of weights and examples, which the JSON numbers.
};

/// What a benchmark's problem says beyond its reference.
struct ProblemTerms {
  double absolute_tolerance = 0;
  double relative_tolerance = 0;
  std::vector<std::string> notes;  ///< What its trace assumes.
};

struct TracedModel {
  Graph graph;
  std::vector<Example> examples;
  std::string mode;           ///< Of a PyTorch module: "train" or "eval".
  std::set<TensorId> frozen;  ///< The weights and results that get no gradient.
  std::optional<ProblemTerms> problem;
};

/// From the folder that the Python package wrote it to.
OperatorList read_operator_list(const Path& folder);

/// The model as a validated graph without dead nodes. Anything wrong with it is an InputError.
TracedModel import_traced(const OperatorList& list, const ImportOptions& options = {});

/// Of the dialect "aten" or "jaxpr". The tracer decomposes the others where the framework can.
std::vector<std::string> supported_traced_operators(const std::string& dialect);

}  // namespace sunward
