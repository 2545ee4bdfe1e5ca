#include "sunward/systems/serve/weights.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "sunward/core/base/parallel.h"
#include "sunward/error.h"

namespace sunward::serve {
namespace {

constexpr size_t kBlock = kLongestBlock;

float* floats_of(const Array& array) { return reinterpret_cast<float*>(array.data()); }

int level_at(const Array& levels, int64_t offset) {
  const int spare = 8 - bits_of(levels.type());
  const auto bits = static_cast<uint8_t>(levels.data()[offset]);
  return is_signed_integer(levels.type()) ? static_cast<int8_t>(bits << spare) >> spare : bits;
}

Array stacked_arrays(const std::vector<Array>& arrays) {
  Dims dims = arrays.at(0).dims();
  dims.insert(dims.begin(), std::ssize(arrays));
  Array all(arrays[0].type(), dims);
  std::byte* next = all.data();
  for (const Array& own : arrays) {
    if (own.type() != arrays[0].type() || own.dims() != arrays[0].dims())
      throw InputError("the experts of one layer differ in their types");
    next = std::ranges::copy(own.bytes(), next).out;
  }
  return all;
}

/// Along the dimension that is `from_end` before the last.
Array sliced(const Array& all, int64_t from_end, const Slice& slice) {
  Dims dims = all.dims();
  const auto dim = dims.end() - 1 - from_end;
  const int64_t whole = std::exchange(*dim, slice.count);
  if (whole == slice.count) return all;
  const int64_t bytes = element_count({dim + 1, dims.end()}) * size_of(all.type());
  const Array some(all.type(), dims);
  for (int64_t outer = 0; outer < some.byte_size() / (slice.count * bytes); ++outer) {
    std::copy_n(all.data() + (((outer * whole) + slice.first) * bytes), slice.count * bytes,
                some.data() + (outer * slice.count * bytes));
  }
  return some;
}

Weights sliced(const Weights& weights, int64_t from_end, const Slice& values, const Slice& blocks) {
  const auto of_blocks = [&](const std::optional<Array>& all) {
    return all ? std::optional(sliced(*all, from_end, blocks)) : std::nullopt;
  };
  return {sliced(weights.values, from_end, values), of_blocks(weights.scales),
          of_blocks(weights.minima)};
}

/// Rounds one block of weights to levels from `-top` or `-top - 1` to `top`.
class BlockRounder {
 public:
  explicit BlockRounder(DType type)
      : top_(type == DType::i8 ? INT8_MAX : 7), least_(type == DType::i8 ? -INT8_MAX : -8) {}

  /// Gives the scale that leaves the least weighted squared error for the levels.
  float round(std::span<const float> block, std::byte* levels) const {
    const float largest = std::ranges::max(block, {}, [](float own) { return std::abs(own); });
    if (std::abs(largest) < 1e-36F) return 0;
    std::array<float, kBlock> shares{};
    std::array<float, kBlock> importance{};
    float mean = 0;
    for (size_t i = 0; i < block.size(); ++i) shares[i] = block[i] / largest;
    for (const float share : shares) mean += share * share / static_cast<float>(block.size());
    // Large weights matter more to a model than their squared errors say.
    for (size_t i = 0; i < kBlock; ++i) importance[i] = (shares[i] * shares[i]) + mean;
    const float place = top_ == INT8_MAX ? least_ : best_place(shares, importance);
    const int mask = top_ == INT8_MAX ? 0xff : 0xf;
    float product = 0;
    float squares = 0;
    for (size_t i = 0; i < block.size(); ++i) {
      const float level = level_of(shares[i] * place);
      levels[i] = static_cast<std::byte>(static_cast<int>(level) & mask);
      product += importance[i] * level * shares[i];
      squares += importance[i] * level * level;
    }
    return product / squares * largest;
  }

 private:
  /// Adding 1.5 * 2^23 rounds without a call, and lets loops use vectors.
  float level_of(float steps) const {
    const float whole = (steps + 0x1.8p23F) - 0x1.8p23F;
    const float raised = whole < least_ ? least_ : whole;
    return raised > top_ ? top_ : raised;
  }

  /// With few levels it pays to try several places for the largest weight.
  float best_place(const std::array<float, kBlock>& shares,
                   const std::array<float, kBlock>& importance) const {
    constexpr std::array kPlaces{-8.0F, -8.9F, -8.6F, -8.3F, -7.75F, -7.5F, -7.25F, -7.0F};
    std::array<float, kPlaces.size()> products{};
    std::array<float, kPlaces.size()> squares{};
    for (size_t k = 0; k < kBlock; ++k) {
#pragma GCC unroll 1  // Once unrolled, it would not become vectors.
      for (size_t i = 0; i < kPlaces.size(); ++i) {
        const float level = level_of(shares[k] * kPlaces[i]);
        products[i] += importance[k] * level * shares[k];
        squares[i] += importance[k] * level * level;
      }
    }
    // What the levels explain of the weights' sum of squares.
    for (size_t i = 0; i < kPlaces.size(); ++i) products[i] *= products[i] / squares[i];
    return kPlaces[std::ranges::max_element(products) - products.begin()];
  }

  float top_;
  float least_;
};

/// The nearest f16, for a value in its range. The sum has no room for further digits.
float rounded_to_f16(float value) {
  const auto power = std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0x7f800000);
  const float large = std::max(power, 0x1p-14F) * 0x1.8p13F;
  return (value + large) - large;
}

/// Rounds them to f16, which `compacted` can then store, unless that loses the row's accuracy.
void shorten(std::span<float> scales) {
  const float largest =
      std::abs(std::ranges::max(scales, {}, [](float own) { return std::abs(own); }));
  if (largest < 0x1p-16F || largest > 0x1p15F) return;
  for (float& scale : scales) scale = rounded_to_f16(scale);
}

void write_row(const Weights& to, int64_t row, std::span<const float> values) {
  const DType type = to.values.type();
  const int64_t first = row * to.depth();
  if (type == DType::f32) {
    std::ranges::copy(values, floats_of(to.values) + first);
    return;
  }
  constexpr float kLargest = 1e30F;  // A block's sums must not overflow.
  if (!std::ranges::all_of(values, [](float own) { return std::abs(own) <= kLargest; }))
    throw InputError("a weight is not finite, or too large to round; leave the precision out");
  if (type == DType::bf16) {
    for (int64_t k = 0; k < to.depth(); ++k) to.values.set(first + k, {.real = values[k]});
    return;
  }
  const int64_t block = to.block();
  const std::span scales(floats_of(*to.scales) + (first / block), to.depth() / block);
  for (int64_t k = 0; k < to.depth(); k += block) {
    scales[k / block] =
        BlockRounder(type).round(values.subspan(k, block), to.values.data() + first + k);
  }
  shorten(scales);
}

}  // namespace

void Weights::read_row(int64_t row, std::span<float> to) const {
  const int64_t first = row * depth();
  if (scales) {
    const int64_t length = block();
    for (int64_t k = 0; k < depth(); ++k) {
      const int64_t own = (first + k) / length;
      to[k] = (static_cast<float>(level_at(values, first + k)) * floats_of(*scales)[own]) -
              (minima ? floats_of(*minima)[own] : 0);
    }
  } else if (values.type() == DType::bf16) {
    for (int64_t k = 0; k < depth(); ++k) {
      uint16_t bits = 0;
      std::memcpy(&bits, values.data() + (2 * (first + k)), sizeof bits);
      to[k] = std::bit_cast<float>(uint32_t{bits} << 16);
    }
  } else {
    for (int64_t k = 0; k < depth(); ++k) to[k] = static_cast<float>(values.real_at(first + k));
  }
}

Weights stacked(const std::vector<Weights>& matrices) {
  std::vector<Array> values;
  std::vector<Array> scales;
  std::vector<Array> minima;
  for (const Weights& own : matrices) {
    values.push_back(own.values);
    if (own.scales) scales.push_back(*own.scales);
    if (own.minima) minima.push_back(*own.minima);
  }
  const auto if_any = [](const std::vector<Array>& all) {
    return all.empty() ? std::nullopt : std::optional(stacked_arrays(all));
  };
  return {stacked_arrays(values), if_any(scales), if_any(minima)};
}

Weights one_below_another(const std::vector<Weights>& matrices) {
  int64_t rows = 0;
  for (const Weights& own : matrices) rows += own.row_count();
  const Array all(matrices.at(0).values.type(), {rows, matrices[0].depth()});
  std::byte* next = all.data();
  for (const Weights& own : matrices) next = std::ranges::copy(own.values.bytes(), next).out;
  return {all};
}

Weights transposed(const Weights& matrix) {
  const int64_t rows = matrix.row_count();
  const int64_t depth = matrix.depth();
  const int64_t size = size_of(matrix.values.type());
  const Array turned(matrix.values.type(), {depth, rows});
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(turned.data() + (((k * rows) + row) * size),
                  matrix.values.data() + (((row * depth) + k) * size), size);
    }
  }
  return {turned};
}

Weights some_rows(const Weights& weights, const Slice& rows) {
  return sliced(weights, 1, rows, rows);
}

std::optional<Weights> some_columns(const Weights& weights, const Slice& columns) {
  const int64_t block = weights.scales ? weights.block() : 1;
  if (columns.first % block != 0 || columns.count % block != 0) return std::nullopt;
  return sliced(weights, 0, columns, {columns.first / block, columns.count / block});
}

Array compacted(const Array& floats) {
  const std::span values(floats_of(floats), floats.size());
  const auto fits = [](float own) { return std::abs(own) <= 65504 && rounded_to_f16(own) == own; };
  if (!std::ranges::all_of(values, fits)) return floats;
  Array halves(DType::f16, floats.dims());
  for (int64_t i = 0; i < floats.size(); ++i) halves.set(i, {.real = values[i]});
  return halves;
}

Weights converted(const Weights& weights, DType type, int threads) {
  if (weights.values.type() == type) return weights;
  Weights result{Array(type, weights.values.dims())};
  if (is_integer(type)) {
    Dims blocks = weights.values.dims();
    blocks.back() /= std::gcd(weights.depth(), int64_t{kBlock});
    result.scales = Array(DType::f32, blocks);
  }
  parallel_for(threads, threads, [&](int64_t part) {
    std::vector<float> values(weights.depth());
    const int64_t rows = weights.row_count();
    for (int64_t row = rows * part / threads; row < rows * (part + 1) / threads; ++row) {
      weights.read_row(row, values);
      write_row(result, row, values);
    }
  });
  return result;
}

}  // namespace sunward::serve
