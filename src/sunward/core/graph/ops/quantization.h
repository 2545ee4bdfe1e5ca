#pragma once

#include <optional>

#include "sunward/core/graph/builder.h"

namespace sunward::ops {

/// real = (integer - zero_point) * scale. Each parameter has one element, or one for each place
/// along `axis`, or with `block` the tensor's shape with that many places along `axis` sharing one.
struct Quantization {
  TensorId scale = 0;
  std::optional<TensorId> zero_point;
  int64_t axis = 1;
  int64_t block = 0;
  bool saturate = true;  ///< For floats. Integers always do.
};

/// Rounds ties to even, and saturates.
TensorId quantize(Builder& b, TensorId x, const Quantization& quantization, DType type);
TensorId dequantize(Builder& b, TensorId x, const Quantization& quantization, DType type);

/// The u8 quantisation that covers zero and all of `x`.
Quantization fit_quantization(Builder& b, TensorId x);

/// The symmetric i8 quantisation that covers each `block` along the last dimension of `x`.
Quantization fit_blocks(Builder& b, TensorId x, int64_t block);

/// The integers of `type` that a u8 tensor packs, lowest bits first, as a matrix. Each row starts a
/// new byte, and they lie `pitch` bytes apart.
TensorId unpack_rows(Builder& b, TensorId bytes, DType type, const Shape& shape, const Size& pitch);

/// x - zero_point as i32, for exact integer products. It has one element, or runs along `axis`.
TensorId without_zero_point(Builder& b, TensorId x, std::optional<TensorId> zero_point,
                            int64_t axis);

}  // namespace sunward::ops
