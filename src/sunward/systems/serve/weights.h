#pragma once

#include <optional>
#include <span>

#include "sunward/array.h"

namespace sunward::serve {

/// The length of every block of levels divides this.
constexpr int64_t kLongestBlock = 32;

/// Consecutive indices along one dimension.
struct Slice {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
  Slice times(int64_t width) const { return {first * width, count * width}; }
  bool operator==(const Slice&) const = default;
};

/// A vector, a matrix with a row for each output, or a stack of those: floats, or integer levels
/// whose blocks along a row share their parameters.
///
///     weight = level * scale - minimum
struct Weights {
  Array values;
  std::optional<Array> scales;  ///< Of f32, with a column for each block.
  std::optional<Array> minima;  ///< The same.

  int64_t depth() const { return values.dims().back(); }
  int64_t row_count() const { return values.size() / depth(); }
  int64_t block() const { return depth() / scales.value().dims().back(); }
  void read_row(int64_t row, std::span<float> to) const;
};

/// They must have one form.
Weights stacked(const std::vector<Weights>& matrices);
/// Of matrices of floats that have one type and depth.
Weights one_below_another(const std::vector<Weights>& matrices);
/// Of a matrix of floats.
Weights transposed(const Weights& matrix);

/// Of a matrix, or of each in a stack. They are copied, unless they are all.
Weights some_rows(const Weights& weights, const Slice& rows);
/// The same along the depth. Nothing if that would cut a block of levels.
std::optional<Weights> some_columns(const Weights& weights, const Slice& columns);

/// As f16 if that changes none of them. A step reads all scales, so their size counts.
Array compacted(const Array& floats);

/// As f32 or bf16, or as i8 or i4 in blocks of up to 32. Throws InputError for a weight that is not
/// finite, unless the type is f32.
Weights converted(const Weights& weights, DType type, int threads);

}  // namespace sunward::serve
