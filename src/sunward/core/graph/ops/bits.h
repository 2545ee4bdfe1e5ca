#pragma once

#include "sunward/core/graph/ops/complex.h"

namespace sunward::ops {

/// The same bits as another type of that width. The graph has no such operation, so floats go by
/// arithmetic and tables: exactly, except that a NaN of 32 or 64 bits, or of any width as the
/// input, stands for all NaNs.
TensorId bit_cast(Builder& b, TensorId x, DType type);

/// The float beside `x` in the direction of `goal`. They broadcast.
TensorId next_after(Builder& b, TensorId x, TensorId goal);

/// Threefry-2x32 with 20 rounds, which is JAX's generator. All are u32, and broadcast.
Pair threefry(Builder& b, const Pair& key, const Pair& counter);

}  // namespace sunward::ops
