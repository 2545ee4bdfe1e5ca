#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "sunward/array.h"

// PyTorch's tensors cross through DLPack's table of C functions, which takes a tenth of the time
// that a way through NumPy does, and needs none of PyTorch's libraries to build.

namespace sunward::python {

/// Shares the memory of a plain, contiguous tensor on the CPU. Anything else gives nothing.
std::optional<Array> tensor_view_of(nanobind::handle tensor);
/// Whether PyTorch would do more with such a tensor than read its memory.
bool needs_pytorch(nanobind::handle tensor);
/// Shares the array's memory, and keeps it alive. Its type must be one that PyTorch has.
nanobind::object to_tensor(Array array);

}  // namespace sunward::python
