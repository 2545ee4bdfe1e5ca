#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "sunward/dtype.h"

namespace sunward {

using Dims = std::vector<int64_t>;

/// The values from `min` to `max`, both included.
struct Range {
  int64_t min = 0;
  int64_t max = 0;

  bool operator==(const Range&) const = default;
};

/// The integers that a tensor may hold. A call fails if one lies outside, so they can be indices.
struct ValueRange {
  /// What else a valid example needs. Calls are not held to it.
  enum class Example : uint8_t {
    any,
    ascending,  ///< As offsets are.
    distinct,   ///< As the pages of a pool are, as far as the range has values.
    total,      ///< They add up to `total`, as the sizes of groups do.
  };

  Range range;
  Example example = Example::any;
  int64_t total = 0;
};

std::string_view name_of(ValueRange::Example example);
/// Throws InputError, listing the choices.
ValueRange::Example find_example(std::string_view name);

/// No tensor may have more elements or dimensions than this.
constexpr int64_t kMaxElements = int64_t{1} << 44;
constexpr size_t kMaxRank = 32;

/// Throws InputError for a negative extent, or past the limits above.
int64_t element_count(const Dims& dims);
Dims row_major_strides(const Dims& dims);
/// "float32[1, 3, 224, 224]"
std::string describe(DType type, const Dims& dims);

/// Zeroed memory, aligned to a cache line, and in huge pages when it is large.
std::shared_ptr<std::byte> allocate(int64_t bytes);

/// Zeros that can only be read, and take no memory.
std::shared_ptr<std::byte> zero_pages(int64_t bytes);

/// Dense row-major elements. Copies share their memory.
class Array {
 public:
  Array() : Array(DType::f32, {0}) {}
  /// All zeros.
  Array(DType type, Dims dims);
  /// A view of `data`, which it keeps alive.
  Array(DType type, Dims dims, std::shared_ptr<std::byte> data);

  static Array of_reals(DType type, Dims dims, const std::vector<double>& values);
  static Array of_integers(DType type, Dims dims, const std::vector<int64_t>& values);

  DType type() const { return type_; }
  const Dims& dims() const { return dims_; }
  int64_t size() const { return size_; }
  int64_t byte_size() const { return size_ * size_of(type_); }
  std::byte* data() const { return data_.get(); }
  std::span<std::byte> bytes() const { return {data(), static_cast<size_t>(byte_size())}; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data()), bytes().size()}; }

  Scalar at(int64_t offset) const { return read_scalar(type_, data(), offset); }
  double real_at(int64_t offset) const { return convert(at(offset), type_, DType::f64).real; }
  void set(int64_t offset, Scalar value) const { write_scalar(type_, data(), offset, value); }

 private:
  DType type_;
  Dims dims_;
  int64_t size_;
  std::shared_ptr<std::byte> data_;
};

/// Seeded integers that keep to the range and to its kind of example.
Array example_values(DType type, const Dims& dims, const ValueRange& values, uint64_t seed);

}  // namespace sunward
