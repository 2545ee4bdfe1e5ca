#pragma once

#include <string>
#include <vector>

#include "sunward/base/files.h"
#include "sunward/graph/graph.h"
#include "sunward/import/options.h"

namespace sunward {

/// The model as a validated graph without dead nodes, with one layer for each ONNX node. Anything
/// wrong with the file or the options is an InputError. Weights in external data stay mapped from
/// their files for as long as the graph lives.
Graph import_onnx(const Path& path, const ImportOptions& options = {});

/// In alphabetical order.
std::vector<std::string> supported_onnx_operators();

}  // namespace sunward
