#pragma once

#include <optional>
#include <vector>

#include "sunward/core/graph/ops/shapes.h"

// Operators that only move elements. Each is a Map of loads, or `x` itself where nothing moves.

namespace sunward::ops {

/// One extent may be -1, for whatever is left.
TensorId reshape(Builder& b, TensorId x, Shape shape);
/// Dimension i of the result is dimension `order[i]` of `x`.
TensorId transpose(Builder& b, TensorId x, const DimList& order);
TensorId squeeze(Builder& b, TensorId x, const DimList& dims);
/// `dims` are places in the result.
TensorId unsqueeze(Builder& b, TensorId x, const DimList& dims);
TensorId expand(Builder& b, TensorId x, const Shape& shape);
TensorId tile(Builder& b, TensorId x, const Shape& repeats);

/// The elements start, start + step and so on of one dimension.
struct Stride {
  size_t dim = 0;
  Size start;
  Size count;
  int64_t step = 1;
};

/// Python's `start:end:step`: negative places count from the end, and both are clamped.
Stride clamped_stride(const Shape& shape, size_t dim, const Size& start, const Size& end,
                      int64_t step);
TensorId slice(Builder& b, TensorId x, const std::vector<Stride>& strides);
TensorId flip(Builder& b, TensorId x, size_t dim);
std::vector<TensorId> split(Builder& b, TensorId x, size_t dim, const std::vector<Size>& sizes);
TensorId concat(Builder& b, const std::vector<TensorId>& parts, size_t dim);

/// Joins tensors along a new first dimension, and takes one of them again.
TensorId stack(Builder& b, const std::vector<TensorId>& parts);
TensorId unstack(Builder& b, TensorId x, const Size& position);
/// `x` with `part` in the place of a slice. Steps are positive, and what falls outside is dropped.
TensorId overlay(Builder& b, TensorId x, TensorId part, const std::vector<Stride>& strides);

enum class PadMode : uint8_t { constant, edge, reflect, wrap };

/// `before` and `after` have one amount per dimension, and negative ones crop. `fill` is for the
/// constant mode.
TensorId pad(Builder& b, TensorId x, const Shape& before, const Shape& after, PadMode mode,
             const Expr& fill);

/// Whether a pixel's place in its block varies slower or faster than its channel.
enum class BlockOrder : uint8_t { block_major, channel_major };

/// [n, c * block^2, h, w] to [n, c, h * block, w * block], and back.
TensorId depth_to_space(Builder& b, TensorId x, int64_t block, BlockOrder order);
TensorId space_to_depth(Builder& b, TensorId x, int64_t block, BlockOrder order);

}  // namespace sunward::ops
