#pragma once

#include "sunward/tuning/suites/problem.h"

namespace sunward::suites {

/// Runs a module of the package's `_judge`.
Invocation python_invocation(const std::string& module, const Options& options);

Entry python_entry(const Options& options, bool writes_in_place);
/// The task and the options, and then `more`.
std::string python_recipe(const Task& task, const Options& options, const Json& more);

/// Where Python and its packages are installed.
std::vector<Path> python_folders();

}  // namespace sunward::suites
