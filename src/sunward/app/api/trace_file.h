#pragma once

#include "sunward/app/api/load_model.h"

// The package's Python programs, each in a child process.

namespace sunward {

/// Whether MODEL is one that only Python can load.
bool is_for_python(const Path& file);

/// The module writes its results into `folder`, or else why it refuses, which is thrown as an
/// InputError. `job` completes "could not".
void run_python_module(const std::string& module, const Path& folder,
                       const std::vector<std::string>& arguments, std::string_view job);

/// What sunward._trace takes to load this model.
std::vector<std::string> tracer_arguments(const ModelRequest& request, bool only_counted);

OperatorList trace_file(const ModelRequest& request, bool only_counted);

}  // namespace sunward
