#pragma once

#include <map>
#include <string>

#include "sunward/compiler/compile/program.h"
#include "sunward/runtime/weights_file.h"

namespace sunward {

/// Why a kernel failed on its data. It reports only that it did, so this names every cause.
std::string refusal_text(const Program& program);

/// The text of model.h.
std::string header_text(const std::string& prefix, Target target);

/// The headers of embedded/, by name.
std::map<std::string_view, std::string_view> embedded_headers();
/// The one of those that defines a device's class.
std::string device_header(Target target);
/// The fields of embedded/device.h's Form.
Dims form_of(const KernelSource& kernel);
/// Source that declares a CPU's kernels and defines `functions()`, a list of them.
std::string function_table(const std::vector<const CompiledKernel*>& kernels);

/// Writes into `folder` the source that implements model.h for a program, and returns its main
/// file.
Path write_driver_source(const Path& folder, const Program& program, const WeightsFile& weights,
                         const std::string& prefix);

}  // namespace sunward
