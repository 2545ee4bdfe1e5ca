#include "sunward/dtype.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace sunward {
namespace {

struct TypeInfo {
  std::string_view name;
  std::string_view numpy_name;
  int bits;
};

constexpr std::array<TypeInfo, 22> kTypes{{
    {"f64", "float64", 64},
    {"f32", "float32", 32},
    {"f16", "float16", 16},
    {"bf16", "bfloat16", 16},
    {"f8e4m3", "float8_e4m3fn", 8},
    {"f8e4m3uz", "float8_e4m3fnuz", 8},
    {"f8e5m2", "float8_e5m2", 8},
    {"f8e5m2uz", "float8_e5m2fnuz", 8},
    {"f4e2m1", "float4_e2m1fn", 4},
    {"i64", "int64", 64},
    {"i32", "int32", 32},
    {"i16", "int16", 16},
    {"i8", "int8", 8},
    {"i4", "int4", 4},
    {"i2", "int2", 2},
    {"u64", "uint64", 64},
    {"u32", "uint32", 32},
    {"u16", "uint16", 16},
    {"u8", "uint8", 8},
    {"u4", "uint4", 4},
    {"u2", "uint2", 2},
    {"bool", "bool", 8},
}};

const TypeInfo& info(DType type) { return kTypes.at(static_cast<size_t>(type)); }

using Specials = FloatFormat::Specials;

double decode(const FloatFormat& format, int code) {
  const int sign_bit = 1 << (format.bits - 1);
  const int magnitude = code & (sign_bit - 1);
  const double sign = (code & sign_bit) != 0 ? -1 : 1;
  if (format.specials == Specials::nan_is_minus_zero && code == sign_bit) return NAN;
  if (const int excess = magnitude - format.largest_code(); excess > 0) {
    return format.specials == Specials::ieee && excess == 1 ? sign * INFINITY : NAN;
  }
  const int exponent = std::max(magnitude >> format.fraction_bits, 1);
  const int significand = magnitude - ((exponent - 1) << format.fraction_bits);
  return sign * std::ldexp(significand, exponent - format.bias - format.fraction_bits);
}

int encode(const FloatFormat& format, double value) {
  const auto [bits, fraction, bias, specials] = format;
  const int sign_bit = 1 << (bits - 1);
  const int sign = std::signbit(value) ? sign_bit : 0;
  if (std::isnan(value)) {
    if (specials == Specials::ieee) return format.largest_code() + 1 + (1 << (fraction - 1));
    return specials == Specials::nan_is_all_ones ? sign_bit - 1 : sign_bit;
  }
  const int exponent = std::clamp(std::ilogb(value), 1 - bias, bias + 2);
  const double significand = std::nearbyint(std::ldexp(std::abs(value), fraction - exponent));
  const int overflow = format.largest_code() + (specials == Specials::none ? 0 : 1);
  const auto magnitude = static_cast<int>(
      std::min<double>(((exponent + bias - 1) << fraction) + significand, overflow));
  return specials == Specials::nan_is_minus_zero && magnitude == 0 ? 0 : sign | magnitude;
}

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
  const int bits = bits_of(to) - (is_signed ? 1 : 0);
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
int64_t size_of(DType type) { return (info(type).bits + 7) / 8; }
int bits_of(DType type) { return info(type).bits; }

int FloatFormat::largest_code() const {
  const int all_ones = (1 << (bits - 1)) - 1;
  if (specials == Specials::ieee) return all_ones - (1 << fraction_bits);
  return specials == Specials::nan_is_all_ones ? all_ones - 1 : all_ones;
}

FloatFormat format_of(DType short_float) {
  constexpr std::array<FloatFormat, 7> kFormats{{{16, 10, 15, Specials::ieee},
                                                 {16, 7, 127, Specials::ieee},
                                                 {8, 3, 7, Specials::nan_is_all_ones},
                                                 {8, 3, 8, Specials::nan_is_minus_zero},
                                                 {8, 2, 15, Specials::ieee},
                                                 {8, 2, 16, Specials::nan_is_minus_zero},
                                                 {4, 1, 1, Specials::none}}};
  return kFormats.at(static_cast<size_t>(short_float) - static_cast<size_t>(DType::f16));
}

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
    case DType::f16:
    case DType::bf16: return {.real = decode(format_of(type), get<uint16_t>(data, offset))};
    case DType::i64:
    case DType::u64: return {.integer = get<int64_t>(data, offset)};
    case DType::i32: return {.integer = get<int32_t>(data, offset)};
    case DType::i16: return {.integer = get<int16_t>(data, offset)};
    case DType::i8: return {.integer = get<int8_t>(data, offset)};
    case DType::u32: return {.integer = get<uint32_t>(data, offset)};
    case DType::u16: return {.integer = get<uint16_t>(data, offset)};
    case DType::u8: return {.integer = get<uint8_t>(data, offset)};
    case DType::boolean: return {.integer = get<uint8_t>(data, offset) != 0 ? 1 : 0};
    default: break;
  }
  const int values = 1 << bits_of(type);
  const int code = get<uint8_t>(data, offset) % values;
  if (is_float(type)) return {.real = decode(format_of(type), code)};
  return {.integer = is_signed_integer(type) && 2 * code >= values ? code - values : code};
}

void write_scalar(DType type, void* data, int64_t offset, Scalar value) {
  switch (type) {
    case DType::f64: put<double>(data, offset, value.real); break;
    case DType::f32: put<float>(data, offset, value.real); break;
    case DType::f16:
    case DType::bf16: put<uint16_t>(data, offset, encode(format_of(type), value.real)); break;
    case DType::i64:
    case DType::u64: put<uint64_t>(data, offset, value.integer); break;
    case DType::i32:
    case DType::u32: put<uint32_t>(data, offset, value.integer); break;
    case DType::i16:
    case DType::u16: put<uint16_t>(data, offset, value.integer); break;
    case DType::i8:
    case DType::u8: put<uint8_t>(data, offset, value.integer); break;
    case DType::boolean: put<uint8_t>(data, offset, value.integer != 0); break;
    default:
      put<uint8_t>(data, offset,
                   is_float(type) ? encode(format_of(type), value.real)
                                  : value.integer & ((1 << bits_of(type)) - 1));
  }
}

Scalar convert(Scalar value, DType from, DType to) {
  if (is_float(from) && to == DType::f64) return value;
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
