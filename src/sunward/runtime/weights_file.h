#pragma once

#include <string>
#include <vector>

#include "sunward/array.h"
#include "sunward/core/base/files.h"

namespace sunward {

/// Where a safetensors file holds its arrays. Each is flat, and padded to start on a cache line.
struct WeightsFile {
  int64_t start = 0;  ///< Of the data, in the file.
  int64_t bytes = 0;
  std::vector<int64_t> offsets;  ///< From `start`.
  uint64_t checksum = 0;         ///< Of the whole file.
};

WeightsFile write_weights(const Path& file, const std::vector<Array>& arrays);

/// The model.so that goes with a file of the first format does not check its data, so this does, by
/// the fingerprint in the header. That was taken without the arrays' padding, so a file in which
/// too many arrays end in zeros cannot be judged, and counts as whole. So does any of a later
/// format.
bool is_damaged_first_format(const Path& file);

}  // namespace sunward
