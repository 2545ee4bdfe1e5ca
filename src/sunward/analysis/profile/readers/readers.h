#pragma once

#include <string_view>

#include "sunward/analysis/profile/recording.h"
#include "sunward/core/base/files.h"

// Other profilers' files. Whatever is wrong with one is an InputError with its line and the cause.

namespace sunward::profile {

/// Tells the kind by the contents, which may be compressed with gzip. In a PyTorch trace, the runs
/// are the annotations whose names start with `marker`.
Recording read_trace(const Path& file, std::string_view marker = "ProfilerStep#");

/// These give nothing for text of another kind.
std::optional<Recording> parse_timeline(const std::string& text, std::string_view marker);
std::optional<Recording> parse_nsight_compute(std::string_view text);
std::optional<Recording> parse_perf_stat(std::string_view text);

}  // namespace sunward::profile
