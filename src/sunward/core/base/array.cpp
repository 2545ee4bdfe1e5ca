#include "sunward/array.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "sunward/core/base/address_space.h"
#include "sunward/core/base/integers.h"
#include "sunward/error.h"

namespace sunward {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kHugePage = int64_t{2} << 20;

[[noreturn]] void out_of_memory(int64_t bytes) {
  throw Error("out of memory: could not allocate {} bytes", bytes);
}

std::shared_ptr<std::byte> allocate_huge(int64_t bytes, int flags = 0) {
  size_t mapped = bytes + kHugePage;
  void* start =
      mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  if (start == MAP_FAILED) out_of_memory(bytes);
  const auto unmap = [start, mapped](std::byte*) { munmap(start, mapped); };
  void* aligned = std::align(kHugePage, bytes, start, mapped);
  madvise(aligned, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(aligned), unmap};
}

template <class T>
Array filled(DType type, Dims dims, const std::vector<T>& values, DType value_type) {
  Array array(type, std::move(dims));
  if (std::ssize(values) != array.size()) {
    throw Error("{} values do not fill {}", values.size(), describe(type, array.dims()));
  }
  for (int64_t i = 0; i < array.size(); ++i) {
    array.set(i, convert(read_scalar(value_type, values.data(), i), value_type, type));
  }
  return array;
}

}  // namespace

int64_t element_count(const Dims& dims) {
  if (dims.size() > kMaxRank) {
    throw InputError("a tensor has {} dimensions; the limit is {}", dims.size(), kMaxRank);
  }
  int64_t count = 1;
  for (const int64_t extent : dims) {
    if (extent < 0) throw InputError("the shape [{}] has a negative extent", fmt::join(dims, ", "));
    if (extent > kMaxElements / count) {
      throw InputError("the shape [{}] is past the limit of 2^44 elements", fmt::join(dims, ", "));
    }
    count *= std::max<int64_t>(extent, 1);
  }
  return std::ranges::count(dims, 0) > 0 ? 0 : count;
}

Dims row_major_strides(const Dims& dims) {
  Dims strides(dims.size(), 1);
  for (size_t i = dims.size(); i-- > 1;) strides[i - 1] = strides[i] * dims[i];
  return strides;
}

std::string describe(DType type, const Dims& dims) {
  return fmt::format("{}[{}]", numpy_name_of(type), fmt::join(dims, ", "));
}

std::shared_ptr<std::byte> allocate(int64_t bytes) {
  if (bytes >= kHugePage) return allocate_huge(bytes);
  const int64_t padded = round_up(std::max<int64_t>(bytes, 1), kCacheLine);
  void* data = std::aligned_alloc(kCacheLine, padded);
  if (data == nullptr) out_of_memory(bytes);
  std::memset(data, 0, padded);
  return {static_cast<std::byte*>(data), std::free};
}

std::shared_ptr<std::byte> reserve(int64_t bytes) {
  return bytes >= kHugePage ? allocate_huge(bytes, MAP_NORESERVE) : allocate(bytes);
}

std::shared_ptr<std::byte> zero_pages(int64_t bytes) {
  void* pages = mmap(nullptr, bytes + 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) out_of_memory(bytes);
  return {static_cast<std::byte*>(pages), [bytes](std::byte* start) { munmap(start, bytes + 1); }};
}

Array::Array(DType type, Dims dims)
    : type_(type),
      dims_(std::move(dims)),
      size_(element_count(dims_)),
      data_(allocate(byte_size())) {}

Array::Array(DType type, Dims dims, std::shared_ptr<std::byte> data)
    : type_(type), dims_(std::move(dims)), size_(element_count(dims_)), data_(std::move(data)) {}

Array Array::of_reals(DType type, Dims dims, const std::vector<double>& values) {
  return filled(type, std::move(dims), values, DType::f64);
}

Array Array::of_integers(DType type, Dims dims, const std::vector<int64_t>& values) {
  return filled(type, std::move(dims), values, DType::i64);
}

}  // namespace sunward
