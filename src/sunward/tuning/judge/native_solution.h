#pragma once

#include <string>
#include <vector>

#include "sunward/tuning/judge/contestant.h"

// Entries and recipes for embedded/solution_host.h, which runs solutions that are machine code.

namespace sunward {

/// Without a sandbox. For a device, the arrays of a call are copied there before its clock starts.
Entry native_entry(Target target, int threads);

/// The command, with `-o FILE` added, must build a library that has
///
///     extern "C" const char* sunward_prepare(void** arrays);
///     extern "C" const char* sunward_call(void** arrays);
///
/// Both get the inputs, parameters and outputs in that order, and give null or a complaint.
std::string library_recipe(const std::vector<std::string>& command);

/// The source must have the kernels `run`, and `sunward_shape`, which writes six sizes for its
/// launch.
std::string opencl_recipe(const std::string& source);

/// The artifact's inputs must be the problem's, and then any of its parameters by name. Throws a
/// Fault if it does not fit.
std::string artifact_recipe(const Path& artifact, const Signature& signature, int threads);
/// Where the host should keep an artifact's arrays. An OpenCL model takes only host memory.
Target host_for_artifact(Target built_for);

}  // namespace sunward
