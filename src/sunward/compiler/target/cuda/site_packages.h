#pragma once

#include <string_view>
#include <vector>

#include "sunward/core/base/files.h"

namespace sunward::cuda {

/// Where pip may have put NVIDIA's packages, in the environment that Sunward is installed in,
/// and in that of SUNWARD_PYTHON.
std::vector<Path> site_packages();

/// Those of a folder, if there is one, whose names begin with `start`.
std::vector<Path> entries_of(const Path& folder, std::string_view start);

}  // namespace sunward::cuda
