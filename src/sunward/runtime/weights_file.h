#pragma once

#include <functional>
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

/// An array that is made while it is written, so that no more than a piece need be in memory.
struct WeightSource {
  std::string name;  ///< Distinct. A user's text.
  DType type = DType::f32;
  int64_t elements = 0;
  std::function<void(const std::function<void(std::string_view)>& put)> write;
};

/// Into a new file, in a folder that nobody reads yet.
WeightsFile stream_weights(const Path& file, const std::vector<WeightSource>& sources);

/// The model.so that goes with a file of the first format does not check its data, so this does, by
/// the fingerprint in the header. That was taken without the arrays' padding, so a file in which
/// too many arrays end in zeros cannot be judged, and counts as whole. So does any of a later
/// format.
bool is_damaged_first_format(const Path& file);

}  // namespace sunward
