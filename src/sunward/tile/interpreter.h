#pragma once

#include <vector>

#include "sunward/base/array.h"
#include "sunward/tile/kernel.h"

namespace sunward::tile {

/// Runs a kernel one element at a time, lowered or not, and writes into the output arguments. Each
/// argument has its parameter's type and number of elements. Floats are rounded only when stored.
///
/// A VerificationError names the first access outside a buffer, use of an element that this task
/// has not written, or element to which two tasks give different values. An indirect index outside
/// its dimension is an InputError.
void run_kernel(const Kernel& kernel, const std::vector<Array>& arguments);

}  // namespace sunward::tile
