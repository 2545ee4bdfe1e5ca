#pragma once

#include <optional>

#include "sunward/core/base/files.h"
#include "sunward/dtype.h"

namespace sunward {

/// Of f32, f16 and bf16, the type that most weights have in the folder's .safetensors files. It
/// reads only their headers, and passes over those that it cannot read, such as Git LFS pointers.
std::optional<DType> checkpoint_type(const Path& folder);

}  // namespace sunward
