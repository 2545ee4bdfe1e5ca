#pragma once

#include <optional>

#include "sunward/core/graph/ops/shapes.h"

// Statistics of 16-bit floats are taken in f32.

namespace sunward::ops {

/// What a row of nothing but -inf gives.
enum class EmptyRow : uint8_t { nan, zeros };

TensorId softmax(Builder& b, TensorId x, const DimList& dims, EmptyRow empty = EmptyRow::nan);
TensorId log_softmax(Builder& b, TensorId x, const DimList& dims);

/// The learned part of a normalisation: result * scale + shift.
struct Affine {
  std::optional<TensorId> scale;
  std::optional<TensorId> shift;
};

/// The statistics keep the rank of the input.
struct Normalized {
  TensorId result = 0;
  TensorId mean = 0;
  TensorId variance = 0;  ///< Dead unless the caller uses it.
  TensorId inverse_deviation = 0;
};

/// (x - mean) / sqrt(variance + epsilon) over `dims`. `affine` broadcasts to `x`.
Normalized layer_norm(Builder& b, TensorId x, const DimList& dims, const Affine& affine,
                      double epsilon);
/// x / sqrt(mean(x * x) + epsilon) over `dims`. `affine` broadcasts to `x`.
TensorId rms_norm(Builder& b, TensorId x, const DimList& dims, const Affine& affine,
                  double epsilon);

// These take [batch, channels, spatial...], and parameters of shape [channels].

TensorId batch_norm(Builder& b, TensorId x, TensorId mean, TensorId variance, const Affine& affine,
                    double epsilon);
/// With the statistics of this batch.
Normalized training_batch_norm(Builder& b, TensorId x, const Affine& affine, double epsilon);
TensorId instance_norm(Builder& b, TensorId x, const Affine& affine, double epsilon);
TensorId group_norm(Builder& b, TensorId x, int64_t groups, const Affine& affine, double epsilon);

struct LocalResponse {
  int64_t size = 1;
  double alpha = 0;
  double beta = 0;
  double bias = 0;
};

/// x / (bias + alpha / size * the sum of squares of `size` neighbouring channels)^beta
TensorId local_response_norm(Builder& b, TensorId x, const LocalResponse& options);

}  // namespace sunward::ops
