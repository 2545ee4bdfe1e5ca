#pragma once

#include <string>
#include <utility>
#include <vector>

#include "sunward/array.h"
#include "sunward/core/base/files.h"

namespace sunward {

/// Reads what numpy.save writes, in either byte order and either axis order. Throws InputError.
Array read_npy(const Path& path);

/// These two write atomically. NumPy has no bfloat16, so that is written as float32.
void write_npy(const Path& path, const Array& array);
/// A slash in a name becomes an underscore, and one is appended to a name that is taken.
void write_npz(const Path& path, const std::vector<std::pair<std::string, Array>>& arrays);

}  // namespace sunward
