#pragma once

#include <string>
#include <vector>

#include "sunward/base/array.h"
#include "sunward/base/files.h"

namespace sunward {

/// Where a safetensors file holds its arrays. Each is flat, and padded to start on a cache line.
struct WeightsFile {
  int64_t start = 0;  ///< Of the data, in the file.
  int64_t bytes = 0;
  std::vector<int64_t> offsets;  ///< From `start`.
  std::string signature;         ///< The header's first characters, with a fingerprint of the data.
};

WeightsFile write_weights(const Path& file, const std::vector<Array>& arrays);

}  // namespace sunward
