#include "sunward/base/dtype.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace sunward {
namespace {

struct TypeInfo {
  std::string_view name;
  std::string_view numpy_name;
  int64_t size;
};

constexpr std::array<TypeInfo, 13> kTypes{{
    {"f64", "float64", 8},
    {"f32", "float32", 4},
    {"f16", "float16", 2},
    {"bf16", "bfloat16", 2},
    {"i64", "int64", 8},
    {"i32", "int32", 4},
    {"i16", "int16", 2},
    {"i8", "int8", 1},
    {"u64", "uint64", 8},
    {"u32", "uint32", 4},
    {"u16", "uint16", 2},
    {"u8", "uint8", 1},
    {"bool", "bool", 1},
}};

const TypeInfo& info(DType type) { return kTypes.at(static_cast<size_t>(type)); }

/// A 16-bit IEEE-style float with `Fraction` fraction bits.
template <int Fraction>
struct ShortFloat {
  static constexpr int kTopExponent = (1 << (15 - Fraction)) - 1;
  static constexpr int kBias = kTopExponent / 2;
  static constexpr int kInfinity = kTopExponent << Fraction;

  static double decode(uint16_t bits) {
    const int exponent = (bits & 0x7fff) >> Fraction;
    const int fraction = bits & ((1 << Fraction) - 1);
    const double sign = (bits & 0x8000) != 0 ? -1 : 1;
    if (exponent == kTopExponent) return fraction != 0 ? NAN : sign * INFINITY;
    const int significand = exponent == 0 ? fraction : fraction + (1 << Fraction);
    return sign * std::ldexp(significand, std::max(exponent, 1) - kBias - Fraction);
  }

  static uint16_t encode(double value) {
    if (std::isnan(value)) return kInfinity | (1 << (Fraction - 1));
    const int sign = std::signbit(value) ? 0x8000 : 0;
    const int exponent = std::clamp(std::ilogb(value), 1 - kBias, kBias + 1);
    const double significand = std::nearbyint(std::ldexp(std::abs(value), Fraction - exponent));
    const double bits = ((exponent + kBias - 1) << Fraction) + significand;
    return static_cast<uint16_t>(sign | static_cast<int>(std::min<double>(bits, kInfinity)));
  }
};
using Half = ShortFloat<10>;
using Brain = ShortFloat<7>;

template <class T>
T get(const void* data, int64_t offset) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + (offset * sizeof(T)), sizeof(T));
  return value;
}

template <class T, class From>
void put(void* data, int64_t offset, From from) {
  const auto value = static_cast<T>(from);
  std::memcpy(static_cast<char*>(data) + (offset * sizeof(T)), &value, sizeof(T));
}

int64_t saturate(double value, DType to) {
  const bool is_signed = is_signed_integer(to);
  const int bits = static_cast<int>(size_of(to) * 8) - (is_signed ? 1 : 0);
  const auto highest = static_cast<int64_t>(~uint64_t{0} >> (64 - bits));
  const double limit = std::ldexp(1.0, bits);
  if (std::isnan(value)) return 0;
  if (value >= limit) return highest;
  if (is_signed) return value <= -limit ? -highest - 1 : static_cast<int64_t>(value);
  return value <= 0 ? 0 : static_cast<int64_t>(static_cast<uint64_t>(value));
}

}  // namespace

std::string_view name_of(DType type) { return info(type).name; }
std::string_view numpy_name_of(DType type) { return info(type).numpy_name; }
int64_t size_of(DType type) { return info(type).size; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kTypes.size(); ++i) {
    if (kTypes[i].name == name || kTypes[i].numpy_name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

Scalar read_scalar(DType type, const void* data, int64_t offset) {
  switch (type) {
    case DType::f64: return {.real = get<double>(data, offset)};
    case DType::f32: return {.real = get<float>(data, offset)};
    case DType::f16: return {.real = Half::decode(get<uint16_t>(data, offset))};
    case DType::bf16: return {.real = Brain::decode(get<uint16_t>(data, offset))};
    case DType::i64:
    case DType::u64: return {.integer = get<int64_t>(data, offset)};
    case DType::i32: return {.integer = get<int32_t>(data, offset)};
    case DType::i16: return {.integer = get<int16_t>(data, offset)};
    case DType::i8: return {.integer = get<int8_t>(data, offset)};
    case DType::u32: return {.integer = get<uint32_t>(data, offset)};
    case DType::u16: return {.integer = get<uint16_t>(data, offset)};
    case DType::u8: return {.integer = get<uint8_t>(data, offset)};
    case DType::boolean: return {.integer = get<uint8_t>(data, offset) != 0 ? 1 : 0};
  }
  return {};
}

void write_scalar(DType type, void* data, int64_t offset, Scalar value) {
  switch (type) {
    case DType::f64: put<double>(data, offset, value.real); break;
    case DType::f32: put<float>(data, offset, value.real); break;
    case DType::f16: put<uint16_t>(data, offset, Half::encode(value.real)); break;
    case DType::bf16: put<uint16_t>(data, offset, Brain::encode(value.real)); break;
    case DType::i64:
    case DType::u64: put<uint64_t>(data, offset, value.integer); break;
    case DType::i32:
    case DType::u32: put<uint32_t>(data, offset, value.integer); break;
    case DType::i16:
    case DType::u16: put<uint16_t>(data, offset, value.integer); break;
    case DType::i8:
    case DType::u8: put<uint8_t>(data, offset, value.integer); break;
    case DType::boolean: put<uint8_t>(data, offset, value.integer != 0); break;
  }
}

Scalar convert(Scalar value, DType from, DType to) {
  if (is_float(from) && to == DType::boolean) return {.integer = value.real != 0 ? 1 : 0};
  if (is_float(from) && !is_float(to)) return {.integer = saturate(value.real, to)};
  if (!is_float(from) && is_float(to)) {
    value = {.real = from == DType::u64 ? static_cast<double>(static_cast<uint64_t>(value.integer))
                                        : static_cast<double>(value.integer)};
  }
  uint64_t stored = 0;
  write_scalar(to, &stored, 0, value);
  return read_scalar(to, &stored, 0);
}

}  // namespace sunward
