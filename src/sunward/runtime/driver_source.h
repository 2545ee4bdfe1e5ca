#pragma once

#include <string>

#include "sunward/runtime/program.h"
#include "sunward/runtime/weights_file.h"

namespace sunward {

/// The text of model.h.
std::string header_text(const std::string& prefix);

/// Writes into `folder` the source that implements model.h for a program, and returns its main
/// file.
Path write_driver_source(const Path& folder, const Program& program, const WeightsFile& weights,
                         const std::string& prefix);

}  // namespace sunward
