// Functions on scalars for CUDA and OpenCL kernels, in the C that both take. The prelude of each
// comes first, and gives the types.

// Indices. Divisors are positive.
#define floor_mod(a, b) ((((a) % (b)) + (b)) % (b))
#define floor_div(a, b) (((a) - floor_mod(a, b)) / (b))

// Whether an index that came from data is inside its dimension. If not, the kernel fails.
FUNCTION bool checked(i64 position, i64 extent, GLOBAL char* state) {
  if ((u64)position < (u64)extent) return true;
  *state = 1;
  return false;
}

// These keep a NaN. Their operands are names or numbers.
#define min_real(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
#define max_real(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#ifndef SUNWARD_NATIVE_F32_EXTREMES
#define min_f32 min_real
#define max_f32 max_real
#endif

// Short floats are stored as bits and computed as f32.

FUNCTION f32 from_bf16(u16 bits) { return as_float((u32)bits << 16); }

#ifndef SUNWARD_NATIVE_BF16
FUNCTION u16 to_bf16(f32 value) {
  const u32 bits = as_uint(value);
  return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
#endif

// The last five parameters are those of FloatFormat, with `specials` as its enumeration has them.
FUNCTION f32 from_minifloat(int code, int bits, int fraction, int bias, int specials, int largest) {
  const int sign = 1 << (bits - 1);
  const int magnitude = code & (sign - 1);
  const int exponent = magnitude >> fraction;
  const int digits = magnitude - (exponent > 0 ? (exponent - 1) << fraction : 0);
  f32 size =
      (f32)digits * as_float((u32)(127 + (exponent > 0 ? exponent : 1) - bias - fraction) << 23);
  if (magnitude > largest || (specials == 2 && code == sign)) size = F32_NAN;
  if (specials == 0 && magnitude == largest + 1) size = F32_INFINITY;
  return (code & sign) != 0 ? -size : size;
}

FUNCTION u8 to_minifloat(f32 value, int bits, int fraction, int bias, int specials, int largest) {
  const int sign = 1 << (bits - 1);
  if (value != value) return specials <= 1 ? sign - 1 : sign;
  const u32 size = as_uint(value) & 0x7fffffffU;
  const int field = (int)(size >> 23) - 127 + bias;
  const int exponent = field < 1 ? 1 : field;
  int magnitude = largest + 1;
  if (exponent <= largest >> fraction) {
    // Scaled to units in the last place, a sum with 2^23 rounds it and leaves it in the low bits.
    const f32 units = as_float(size) * as_float((u32)(127 - exponent + bias + fraction) << 23);
    magnitude = ((exponent - 1) << fraction) + (int)(as_uint(units + 8388608.0f) & 0xff);
  }
  if (magnitude > largest) magnitude = largest + (specials != 3);
  const bool negative = as_uint(value) >> 31 != 0 && (specials != 2 || magnitude != 0);
  return magnitude | (negative ? sign : 0);
}

// Operations on integers. None traps.

FUNCTION i64 signed_div(i64 a, i64 b) { return b == 0 ? 0 : b == -1 ? (i64)(0 - (u64)a) : a / b; }
FUNCTION i64 signed_rem(i64 a, i64 b) { return b == 0 || b == -1 ? 0 : a % b; }
FUNCTION u64 unsigned_div(u64 a, u64 b) { return b == 0 ? 0 : a / b; }
FUNCTION u64 unsigned_rem(u64 a, u64 b) { return b == 0 ? 0 : a % b; }
FUNCTION u64 unsigned_shift_left(u64 a, u64 b) { return b < 64 ? a << b : 0; }
FUNCTION u64 unsigned_shift_right(u64 a, u64 b) { return b < 64 ? a >> b : 0; }
FUNCTION i64 signed_shift_left(i64 a, i64 b) { return unsigned_shift_left(a, b); }
FUNCTION i64 signed_shift_right(i64 a, i64 b) { return a >> ((u64)b < 64 ? b : 63); }

FUNCTION u64 unsigned_pow(u64 base, u64 exponent) {
  u64 result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if ((exponent & 1) != 0) result *= base;
  }
  return result;
}

FUNCTION i64 signed_pow(i64 base, i64 exponent) {
  return exponent < 0 && base != 1 && base != -1 ? 0 : unsigned_pow(base, exponent);
}
