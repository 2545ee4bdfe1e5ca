#pragma once

#include <optional>

#include "sunward/core/graph/ops/complex.h"

namespace sunward::ops {

struct FourierOptions {
  size_t dim = 0;
  int64_t length = 0;    ///< The input is cut to this, or padded with zeros.
  bool inverse = false;  ///< The exponent is positive.
  double scale = 1;
  /// The graph is only counted. A bound may assume no algorithm, so it gets a stand-in that reads
  /// and writes as much, and adds each input once.
  bool only_counted = false;
};

// Discrete Fourier transforms of any fixed length, in n log n work. Short floats give f32.

Pair fourier(Builder& b, const Pair& x, const FourierOptions& options);
/// With `one_sided`, only the first length / 2 + 1 frequencies.
Pair fourier_of_real(Builder& b, TensorId x, bool one_sided, const FourierOptions& options);
/// `x` has those frequencies of a real signal.
TensorId fourier_to_real(Builder& b, const Pair& x, const FourierOptions& options);

}  // namespace sunward::ops
