#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace sunward {

/// Element types. A boolean is stored as one byte, 0 or 1, and a type of under 8 bits in the low
/// bits of a byte.
// clang-format off
enum class DType : uint8_t {
  f64, f32, f16, bf16, f8e4m3, f8e4m3uz, f8e5m2, f8e5m2uz, f4e2m1,
  i64, i32, i16, i8, i4, i2, u64, u32, u16, u8, u4, u2, boolean,
};
// clang-format on

/// As in `.graph` and `.tile` files: "f32", "bool".
std::string_view name_of(DType type);
/// As users know it from NumPy: "float32", "bool".
std::string_view numpy_name_of(DType type);
/// Takes either spelling.
std::optional<DType> parse_dtype(std::string_view name);

/// In memory, in bytes.
int64_t size_of(DType type);
/// What an element needs when they are packed.
int bits_of(DType type);
constexpr bool is_float(DType type) { return type <= DType::f4e2m1; }
/// Narrower than f32, which kernels compute them in.
constexpr bool is_short_float(DType type) { return is_float(type) && type > DType::f32; }
constexpr bool is_signed_integer(DType type) { return type >= DType::i64 && type <= DType::i2; }
constexpr bool is_integer(DType type) { return !is_float(type) && type != DType::boolean; }

/// How a short float is laid out: a sign, an exponent and a fraction.
struct FloatFormat {
  /// Which values stand for more than numbers. Overflow gives the first that there is of infinity,
  /// NaN and the largest number.
  enum class Specials : uint8_t { ieee, nan_is_all_ones, nan_is_minus_zero, none };

  int bits = 0;
  int fraction_bits = 0;
  int bias = 0;
  Specials specials = Specials::ieee;

  /// The code of the largest finite value.
  int largest_code() const;
};

FloatFormat format_of(DType short_float);

/// One value, whose type is known from elsewhere: `real` for floats, else `integer`
/// (for u64, the same bits).
union Scalar {
  double real;
  int64_t integer;
};

Scalar read_scalar(DType type, const void* data, int64_t offset);
/// Floats round to nearest even and integers wrap.
void write_scalar(DType type, void* data, int64_t offset, Scalar value);

/// The meaning of a cast. Float to integer truncates and saturates, and NaN gives 0.
Scalar convert(Scalar value, DType from, DType to);

}  // namespace sunward
