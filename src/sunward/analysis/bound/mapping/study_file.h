#pragma once

#include <functional>
#include <string>

#include "sunward/analysis/bound/mapping/mapping.h"
#include "sunward/core/base/files.h"

namespace sunward::mapping {

/// Finds the machine that a file names.
using MachineFinder = std::function<Machine(const std::string& name)>;

/// docs/analysis/mapping.md has the format. These throw InputError with the line and the cause.
Study read_study(const Path& path, const MachineFinder& find_machine);
Study parse_study(std::string_view text, const MachineFinder& find_machine = {});

/// The `[mapping]` sections of a file, which read back as `mapping`.
std::string mapping_text(const Study& study, const Mapping& mapping);

}  // namespace sunward::mapping
