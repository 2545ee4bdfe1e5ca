#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace sunward {

/// Element types. A boolean is stored as one byte, 0 or 1.
enum class DType : uint8_t { f64, f32, f16, bf16, i64, i32, i16, i8, u64, u32, u16, u8, boolean };

/// As in `.graph` and `.tile` files: "f32", "bool".
std::string_view name_of(DType type);
/// As users know it from NumPy: "float32", "bool".
std::string_view numpy_name_of(DType type);
/// Takes either spelling.
std::optional<DType> parse_dtype(std::string_view name);

int64_t size_of(DType type);
constexpr bool is_float(DType type) { return type <= DType::bf16; }
constexpr bool is_signed_integer(DType type) { return type >= DType::i64 && type <= DType::i8; }
constexpr bool is_integer(DType type) { return !is_float(type) && type != DType::boolean; }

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
