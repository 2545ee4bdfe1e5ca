#pragma once

#include <map>
#include <string>

#include "sunward/compiler/compile/program.h"
#include "sunward/runtime/weights_file.h"

namespace sunward {

/// The text of model.h.
std::string header_text(const std::string& prefix, const std::vector<const Program*>& entries);

/// The headers of embedded/, by name.
std::map<std::string_view, std::string_view> embedded_headers();
/// The one of those that defines a device's class.
std::string device_header(Target target);
/// The fields of embedded/device.h's Form.
Dims form_of(const KernelSource& kernel);
/// Source that declares a CPU's kernels and defines `functions()`, a list of them.
std::string function_table(const std::vector<const CompiledKernel*>& kernels);

/// Writes into `folder` the source that implements model.h, and returns its main file. The
/// entries' weights are places in the one file.
Path write_driver_source(const Path& folder, const std::vector<const Program*>& entries,
                         const WeightsFile& weights, const std::string& prefix);

}  // namespace sunward
