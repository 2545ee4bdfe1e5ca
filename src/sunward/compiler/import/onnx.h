#pragma once

#include <string>
#include <vector>

#include "sunward/compiler/import/options.h"
#include "sunward/core/base/files.h"
#include "sunward/core/graph/graph.h"

namespace sunward {

/// The model as a validated graph without dead nodes, with one layer for each ONNX node. Anything
/// wrong with the file or the options is an InputError. Weights in external data stay mapped from
/// their files for as long as the graph lives.
Graph import_onnx(const Path& path, const ImportOptions& options = {});

/// In alphabetical order.
std::vector<std::string> supported_onnx_operators();

}  // namespace sunward
