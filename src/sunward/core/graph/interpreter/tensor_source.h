#pragma once

#include <cstdint>
#include <span>

#include "sunward/core/graph/interpreter.h"

namespace sunward::interpreter {

/// Where the interpreter gets the elements that a node loads.
class TensorSource {
 public:
  TensorSource() = default;
  TensorSource(const TensorSource&) = delete;
  TensorSource& operator=(const TensorSource&) = delete;
  virtual ~TensorSource() = default;

  /// The tensor's elements if all are in memory, else null.
  virtual const StridedValues* stored(TensorId id) = 0;
  /// Elements of a tensor that is not stored, by row-major offset.
  virtual void fetch(TensorId id, std::span<const int64_t> offsets, Scalar* values) = 0;
};

inline StridedValues row_major(const Array& array) {
  return {array, row_major_strides(array.dims())};
}

/// values[i] = array[base + offsets[i]], as a value of `type`. The offsets must be inside.
void gather(const Array& array, DType type, int64_t base, std::span<const int64_t> offsets,
            Scalar* values);
/// array[first + i] = values[i], rounded to the array's type.
void store(const Array& array, int64_t first, std::span<const Scalar> values);

}  // namespace sunward::interpreter
