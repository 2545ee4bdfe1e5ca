// What generated CPU kernels are written with. It includes nothing, so that they compile quickly.
// The vector width follows the compiler's -march.
#pragma once

#define SUNWARD_INLINE static inline __attribute__((always_inline))

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

// Every type has a vector of kLanes elements. A vector of booleans is an i32x of 0 and -1.
#define SUNWARD_TYPE(name, type) \
  typedef type name;             \
  typedef type name##x __attribute__((vector_size(kLanes * sizeof(type))))
SUNWARD_TYPE(f64, double);
SUNWARD_TYPE(f32, float);
SUNWARD_TYPE(i64, long);
SUNWARD_TYPE(i32, int);
SUNWARD_TYPE(i16, short);
SUNWARD_TYPE(i8, signed char);
SUNWARD_TYPE(u64, unsigned long);
SUNWARD_TYPE(u32, unsigned);
SUNWARD_TYPE(u16, unsigned short);
SUNWARD_TYPE(u8, unsigned char);

template <class To, class From>
SUNWARD_INLINE To bits_as(From value) {
  return __builtin_bit_cast(To, value);
}

// Indices. Divisors are positive.

SUNWARD_INLINE i64 floor_div(i64 a, i64 b) { return a / b - (a % b < 0); }
SUNWARD_INLINE i64 floor_mod(i64 a, i64 b) { return a % b + (a % b < 0 ? b : 0); }

/// Whether an index that came from data is inside its dimension. If not, the kernel fails.
SUNWARD_INLINE bool checked(i64 position, i64 extent, int& status) {
  const bool inside = (u64)position < (u64)extent;
  status |= !inside;
  return inside;
}

// Lanes and memory.

template <class V, class T>
SUNWARD_INLINE V splat(T value) {
  return value - V{};
}

SUNWARD_INLINE i32x lane_numbers() {
  constexpr i32 kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  i32x numbers;
  __builtin_memcpy(&numbers, kNumbers, sizeof numbers);
  return numbers;
}

/// Reads only the lanes that are set. The others are zero.
SUNWARD_INLINE f32x load_masked(const f32* from, i32x mask) {
#if defined(__AVX512F__)
  return __builtin_ia32_loadups512_mask(from, f32x{}, __builtin_ia32_cvtd2mask512(mask));
#elif defined(__AVX2__)
  return __builtin_ia32_maskloadps256((const f32x*)from, mask);
#else
  return f32x{mask[0] ? from[0] : 0, mask[1] ? from[1] : 0, mask[2] ? from[2] : 0,
              mask[3] ? from[3] : 0};
#endif
}

template <class V, int Count, class T>
SUNWARD_INLINE V load(const T* from) {
  if constexpr (Count < kLanes && __is_same(T, f32)) {
    return load_masked(from, lane_numbers() < Count);
  } else {
    V value = {};
    __builtin_memcpy(&value, from, Count * sizeof(T));
    return value;
  }
}

/// Four, two and one at a time. A memcpy of part of a vector would go through the stack.
template <int Count, int First = 0>
SUNWARD_INLINE void store_pieces(f32* to, f32x value) {
  if constexpr (Count - First >= 4) {
    const auto four = __builtin_shufflevector(value, value, First, First + 1, First + 2, First + 3);
    __builtin_memcpy(to + First, &four, sizeof four);
    store_pieces<Count, First + 4>(to, value);
  } else if constexpr (Count - First >= 2) {
    typedef f64 Pairs __attribute__((vector_size(sizeof value)));
    const f64 two = ((Pairs)value)[First / 2];
    __builtin_memcpy(to + First, &two, sizeof two);
    store_pieces<Count, First + 2>(to, value);
  } else if constexpr (Count - First == 1) {
    to[First] = value[First];
  }
}

template <int Count, class T, class V>
SUNWARD_INLINE void store(T* to, V value) {
#if defined(__AVX512F__)
  if constexpr (Count < kLanes && __is_same(T, f32)) {
    __builtin_ia32_storeups512_mask(to, value, (1 << Count) - 1);
    return;
  }
#endif
  if constexpr (Count == kLanes) {
    typedef V Unaligned __attribute__((aligned(1)));
    *(Unaligned*)to = value;
  } else if constexpr (__is_same(T, f32)) {
    store_pieces<Count>(to, value);
  } else {
    __builtin_memcpy(to, &value, Count * sizeof(T));
  }
}

/// Four vectors: `of[k]` has `from[offset + k]` in each lane, at that lane's offset.
struct Transposed {
  f32x of[4];
};

typedef f32 f32x4 __attribute__((vector_size(16), aligned(4), may_alias));

/// Runs of four elements, `Step` apart.
template <int Count, i64 Step>
SUNWARD_INLINE auto load_runs(const f32* from) {
  if constexpr (Count == 1) {
    return *(const f32x4*)from;
  } else {
    const auto low = load_runs<Count / 2, Step>(from);
    const auto high = load_runs<Count / 2, Step>(from + Count / 2 * Step);
    if constexpr (Count == 2) {
      return __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7);
    } else {
      return __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14,
                                     15);
    }
  }
}

/// The same shuffle in each run of four lanes. Picks from kLanes on are of `b`.
template <int P, int Q, int R, int S, class V>
SUNWARD_INLINE V shuffle_runs(V a, V b) {
#define SUNWARD_RUN(at) P + at, Q + at, R + at, S + at
  if constexpr (sizeof(V) == 16) {
    return __builtin_shufflevector(a, b, SUNWARD_RUN(0));
  } else if constexpr (sizeof(V) == 32) {
    return __builtin_shufflevector(a, b, SUNWARD_RUN(0), SUNWARD_RUN(4));
  } else {
    return __builtin_shufflevector(a, b, SUNWARD_RUN(0), SUNWARD_RUN(4), SUNWARD_RUN(8),
                                   SUNWARD_RUN(12));
  }
#undef SUNWARD_RUN
}

/// Lanes 1 to 3 have the offsets B, C and D, and any later one lies `Step` past the fourth before.
template <i64 B, i64 C, i64 D, i64 Step>
SUNWARD_INLINE Transposed load_transposed(const f32* from) {
  constexpr int kB = kLanes;
  const auto runs = [=](i64 offset) -> f32x { return load_runs<kLanes / 4, Step>(from + offset); };
  const f32x a = runs(0), b = runs(B), c = runs(C), d = runs(D);
  const f32x low_ab = shuffle_runs<0, kB, 1, kB + 1>(a, b);
  const f32x low_cd = shuffle_runs<0, kB, 1, kB + 1>(c, d);
  const f32x high_ab = shuffle_runs<2, kB + 2, 3, kB + 3>(a, b);
  const f32x high_cd = shuffle_runs<2, kB + 2, 3, kB + 3>(c, d);
  return {{shuffle_runs<0, 1, kB, kB + 1>(low_ab, low_cd),
           shuffle_runs<2, 3, kB + 2, kB + 3>(low_ab, low_cd),
           shuffle_runs<0, 1, kB, kB + 1>(high_ab, high_cd),
           shuffle_runs<2, 3, kB + 2, kB + 3>(high_ab, high_cd)}};
}

/// A core's own prefetcher stops at the end of each page.
SUNWARD_INLINE f32x load_and_fetch_ahead(const f32* from) {
  __builtin_prefetch(from + 2048, 0, 2);
  return load<f32x, kLanes>(from);
}

/// Stores past the caches, which saves reading the line first. `finish_streams` must follow.
SUNWARD_INLINE void stream(f32* to, f32x value) {
#if defined(__AVX2__)
  // It needs an aligned address. If a compiler saw the branches, it would spill a register tile.
  __asm__ volatile("test %3, %b2; jnz 1f; vmovntps %1, %0; jmp 2f; 1: vmovups %1, %0; 2:"
                   : "=m"(*(f32(*)[kLanes])to)
                   : "v"(value), "r"(to), "i"(sizeof value - 1)
                   : "cc");
#else
  store<kLanes>(to, value);
#endif
}

SUNWARD_INLINE void finish_streams() {
#if defined(__AVX2__)
  __asm__ volatile("sfence" ::: "memory");
#endif
}

/// `load` and `store` for a count that is known only at run time.
template <class V, class T>
SUNWARD_INLINE V load_first(const T* from, i64 count) {
  if constexpr (__is_same(T, f32)) {
    return load_masked(from, lane_numbers() < (i32)count);
  } else {
    V value = {};
    for (i64 i = 0; i < count; ++i) value[i] = from[i];
    return value;
  }
}

template <class T, class V>
SUNWARD_INLINE void store_first(T* to, V value, i64 count) {
  if (count == kLanes) return store<kLanes>(to, value);
  for (int i = 0; i < kLanes - 1; ++i) {
    if (i < count) to[i] = value[i];
  }
}

// a * b + c, rounded once if the CPU can. Compilers are told to fuse nothing by themselves, since a
// product that one reader fuses and another does not has two values.

SUNWARD_INLINE f32 fused(f32 a, f32 b, f32 c) {
#if defined(__FMA__) || defined(__aarch64__) || defined(__riscv)
  return __builtin_fmaf(a, b, c);
#else
  return a * b + c;
#endif
}

SUNWARD_INLINE f32x fused(f32x a, f32x b, f32x c) {
#if defined(__clang__)
#pragma clang fp contract(on)
  return a * b + c;
#elif defined(__AVX512F__)
  constexpr int kCurrentRounding = 4;
  return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, kCurrentRounding);
#elif defined(__AVX2__)
  return __builtin_ia32_vfmaddps256(a, b, c);
#elif defined(__aarch64__)
  return __builtin_aarch64_fmav4sf(a, b, c);
#else
  return a * b + c;
#endif
}

SUNWARD_INLINE f32x fused(f32x a, f32 b, f32x c) { return fused(a, splat<f32x>(b), c); }

// The steps of a register tile. Left to themselves, compilers reorder these and keep loaded values
// for later, until the accumulators spill. Volatile assembly stays in its place.

SUNWARD_INLINE f32x broadcast(const f32* from) {
#if defined(__AVX2__)
  f32x value;
  __asm__ volatile("vbroadcastss %1, %0" : "=v"(value) : "m"(*from));
  return value;
#else
  return splat<f32x>(*(const volatile f32*)from);
#endif
}

SUNWARD_INLINE void multiply_add(f32x& sum, f32x a, f32x b) {
#if defined(__AVX2__)
  __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined(__aarch64__)
  sum = fused(a, b, sum);
  __asm__ volatile("" : "+w"(sum));
#else
  sum = fused(a, b, sum);
#endif
}

/// Joins all lanes, half with half.
template <class V, class Join>
SUNWARD_INLINE auto fold(V value, Join join) {
  if constexpr (sizeof(V) == 64) {
    return fold(join(__builtin_shufflevector(value, value, 0, 1, 2, 3, 4, 5, 6, 7),
                     __builtin_shufflevector(value, value, 8, 9, 10, 11, 12, 13, 14, 15)),
                join);
  } else if constexpr (sizeof(V) == 32) {
    return fold(join(__builtin_shufflevector(value, value, 0, 1, 2, 3),
                     __builtin_shufflevector(value, value, 4, 5, 6, 7)),
                join);
  } else {
    value = join(value, __builtin_shufflevector(value, value, 2, 3, 0, 1));
    return join(value, __builtin_shufflevector(value, value, 1, 0, 3, 2))[0];
  }
}

// 16-bit floats are stored as bits and computed as f32.

SUNWARD_INLINE f32 from_bf16(u16 bits) { return bits_as<f32>((u32)bits << 16); }

SUNWARD_INLINE u16 to_bf16(f32 value) {
  const u32 bits = bits_as<u32>(value);
  return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

SUNWARD_INLINE f32 from_f16(u16 bits) {
  const u32 magnitude = (u32)(bits & 0x7fff) << 13;
  const f32 finite = bits_as<f32>(magnitude) * 0x1p112f;
  const u32 wide = magnitude >= 0x0f800000 ? magnitude | 0x7f800000 : bits_as<u32>(finite);
  return bits_as<f32>(wide | (u32)(bits & 0x8000) << 16);
}

SUNWARD_INLINE u16 to_f16(f32 value) {
#if defined(__F16C__)
  u32 halves;
  __asm__("vcvtps2ph $0, %x1, %x0" : "=v"(halves) : "v"(value));
  return halves;
#endif
  const u32 sign = bits_as<u32>(value) >> 16 & 0x8000;
  const f32 size = __builtin_fabsf(value);
  const u32 bits = bits_as<u32>(size);
  if (!(size < 65520.0f)) return sign | (value != value ? 0x7e00 : 0x7c00);
  // Adding 0.5 leaves a subnormal's digits, rounded, at the bottom of the sum.
  if (size < 0x1p-14f) return sign | (bits_as<u32>(size + 0.5f) - 0x3f000000);
  return sign | (bits - 0x38000000 + 0xfff + (bits >> 13 & 1)) >> 13;
}

// Types of 8 bits and fewer lie in the low bits of a byte. FloatFormat explains the parameters.

enum Specials { kIeee, kNanIsAllOnes, kNanIsMinusZero, kNoSpecials };

template <int Bits, int Fraction, int Bias, Specials Kind, int Largest>
SUNWARD_INLINE f32 from_minifloat(u8 code) {
  constexpr int kSign = 1 << (Bits - 1);
  const int magnitude = code & (kSign - 1);
  f32 size = bits_as<f32>(magnitude << (23 - Fraction)) * bits_as<f32>((254 - Bias) << 23);
  if (magnitude > Largest || (Kind == kNanIsMinusZero && code == kSign)) size = __builtin_nanf("");
  if (Kind == kIeee && magnitude == Largest + 1) size = __builtin_inff();
  return code & kSign ? -size : size;
}

template <int Bits, int Fraction, int Bias, Specials Kind, int Largest>
SUNWARD_INLINE u8 to_minifloat(f64 value) {
  constexpr int kSign = 1 << (Bits - 1);
  if (value != value) return Kind == kIeee || Kind == kNanIsAllOnes ? kSign - 1 : kSign;
  // Scaled like this, its exponent field is the short one's, and subnormals line up too.
  const u64 bits = bits_as<u64>(__builtin_fabs(value) * bits_as<f64>((u64)Bias << 52));
  constexpr int kDropped = 52 - Fraction;
  const u64 rounded = (bits + (1UL << (kDropped - 1)) - 1 + (bits >> kDropped & 1)) >> kDropped;
  const int magnitude = rounded > Largest ? Largest + (Kind != kNoSpecials) : rounded;
  const bool negative = bits_as<i64>(value) < 0 && (Kind != kNanIsMinusZero || magnitude != 0);
  return magnitude | (negative ? kSign : 0);
}

template <class T, int Bits>
SUNWARD_INLINE T from_nibble(u8 code) {
  return (T)(code << (8 - Bits)) >> (8 - Bits);
}

template <class T, int Bits>
SUNWARD_INLINE u8 to_nibble(i64 value) {
  return value & ((1 << Bits) - 1);
}

// Operations on scalars and vectors alike. min and max keep a NaN.

/// `limit` is not NaN.
template <class T>
SUNWARD_INLINE T at_most(T a, T limit) {
  return limit < a ? limit : a;
}

template <class T>
SUNWARD_INLINE T at_least(T a, T limit) {
  return limit > a ? limit : a;
}

template <class T>
SUNWARD_INLINE T op_min(T a, T b) {
  return b != b ? b : at_most(a, b);
}

template <class T>
SUNWARD_INLINE T op_max(T a, T b) {
  return b != b ? b : at_least(a, b);
}

// Compilers make a comparison and a blend of those, for what is one instruction.
#if defined(__AVX2__)
SUNWARD_INLINE f32x at_most(f32x a, f32x limit) {
  f32x result;
  __asm__("vminps %1, %2, %0" : "=v"(result) : "v"(a), "v"(limit));
  return result;
}

SUNWARD_INLINE f32x at_least(f32x a, f32x limit) {
  f32x result;
  __asm__("vmaxps %1, %2, %0" : "=v"(result) : "v"(a), "v"(limit));
  return result;
}

// A true comparison is all ones, which is a NaN.
SUNWARD_INLINE f32x op_min(f32x a, f32x b) { return (f32x)((i32x)at_most(a, b) | (b != b)); }
SUNWARD_INLINE f32x op_max(f32x a, f32x b) { return (f32x)((i32x)at_least(a, b) | (b != b)); }
#elif defined(__aarch64__)
SUNWARD_INLINE f32x op_min(f32x a, f32x b) {
  f32x result;
  __asm__("fmin %0.4s, %1.4s, %2.4s" : "=w"(result) : "w"(a), "w"(b));
  return result;
}

SUNWARD_INLINE f32x op_max(f32x a, f32x b) {
  f32x result;
  __asm__("fmax %0.4s, %1.4s, %2.4s" : "=w"(result) : "w"(a), "w"(b));
  return result;
}

SUNWARD_INLINE f32x at_most(f32x a, f32x limit) { return op_min(a, limit); }
SUNWARD_INLINE f32x at_least(f32x a, f32x limit) { return op_max(a, limit); }
#endif

// Operations on integers. None traps.

template <class T>
SUNWARD_INLINE T integer_abs(T a) {
  return a < 0 ? -a : a;
}

template <class T>
SUNWARD_INLINE T integer_div(T a, T b) {
  return b == 0 ? 0 : b < 0 && b == (T)-1 ? -a : a / b;
}

template <class T>
SUNWARD_INLINE T integer_rem(T a, T b) {
  return b == 0 || (b < 0 && b == (T)-1) ? 0 : a % b;
}

template <class T>
SUNWARD_INLINE T integer_pow(T base, T exponent) {
  if (exponent < 0 && base != 1 && base != (T)-1) return 0;
  u64 result = 1;
  for (u64 rest = exponent, square = base; rest != 0; rest >>= 1, square *= square) {
    if (rest & 1) result *= square;
  }
  return result;
}

template <class T>
SUNWARD_INLINE T integer_shift_left(T a, T b) {
  return (u64)b < 64 ? (u64)a << b : 0;
}

template <class T>
SUNWARD_INLINE T integer_shift_right(T a, T b) {
  if (a < 0) return (i64)a >> ((u64)b < 64 ? b : 63);
  return (u64)b < 64 ? (u64)a >> b : 0;
}

/// Truncates and saturates. NaN gives 0.
template <class T, int Bits>
SUNWARD_INLINE T to_integer(f64 value) {
  constexpr bool kSigned = (T)-1 < 0;
  constexpr T kHighest = ~0UL >> (64 - Bits + kSigned);
  constexpr T kLowest = kSigned ? -kHighest - 1 : 0;
#ifdef __riscv
  // Keeps clang from vectorising the loop: QEMU 7.2 aborts on a vector conversion that truncates.
  asm("" : "+f"(value));
#endif
  if (value != value) return 0;
  return value >= (f64)kHighest ? kHighest : value <= (f64)kLowest ? kLowest : (T)value;
}

// Functions on f32 vectors. The coefficients are minimax fits of the relative error.

constexpr f32 kExpSeries[] = {1.0f,
                              1.0f,
                              5.000003464e-01f,
                              1.666661415e-01f,
                              4.166126825e-02f,
                              8.336103252e-03f,
                              1.410447354e-03f,
                              1.961159634e-04f};
constexpr f32 kErfcSeries[] = {2.116128228e-01f, 2.106609322e-01f,  2.052315524e-01f,
                               1.218321982e-01f, 2.729372131e-01f,  -2.282420662e-01f,
                               4.313447844e-01f, -2.868045656e-01f, 6.142713054e-02f};
constexpr f32 kErfTop[] = {1.128379151e+00f, 1.878990604e-01f, 5.247987948e-02f,
                           3.673985888e-03f, 2.856755555e-04f, 2.108264433e-06f};
constexpr f32 kErfBottom[] = {
    1.0f, 4.998540812e-01f, 1.131295163e-01f, 1.478500537e-02f, 1.145513342e-03f, 3.873179474e-05f};
constexpr f32 kTanhTop[] = {1.0f, 1.340047315e-01f, 3.518751618e-03f, 2.099395349e-05f,
                            1.389778998e-08f};
constexpr f32 kTanhBottom[] = {1.0f, 4.673379339e-01f, 2.596492308e-02f, 3.323660223e-04f,
                               7.996594193e-07f};
constexpr f32 kLogSeries[] = {2.0f, 2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9};
constexpr f32 kExpm1Series[] = {1.0f,          1.0f / 2,      1.0f / 6,    1.0f / 24,
                                1.0f / 120,    1.0f / 720,    1.0f / 5040, 1.0f / 40320,
                                1.0f / 362880, 1.0f / 3628800};

/// Where the fit of a function that tends to 1 ends, and where its true value rounds to 1.
struct Saturation {
  f32 fitted;
  f32 reached;
};
constexpr Saturation kErfEnds = {3.6f, 3.9192059f};
constexpr Saturation kTanhEnds = {7.9f, 9.0109134f};

SUNWARD_INLINE f32x vector_abs(f32x x) { return (f32x)((i32x)x & 0x7fffffff); }

/// c[First] + x * (c[First + 1] + x * ...)
template <int First = 0, int N>
SUNWARD_INLINE f32x polynomial(f32x x, const f32 (&c)[N]) {
  if constexpr (First == N - 1) {
    return splat<f32x>(c[First]);
  } else {
    return fused(polynomial<First + 1>(x, c), x, splat<f32x>(c[First]));
  }
}

/// exp(r) * 2^n * 2^n with |r| <= ln(2). In two steps the scale reaches the subnormal numbers.
SUNWARD_INLINE f32x vector_exp(f32x x) {
  // At the lower limit 2^n is exactly zero, which spares masked scores the slow path of underflow.
  const f32x safe = at_least(at_most(x, splat<f32x>(89.0f)), splat<f32x>(-176.0f));
  // The sum's last bits are n + 127, the exponent of 2^n.
  constexpr f32 kRounder = 0x1.8p23f + 127;
  const f32x shifted = fused(safe, 0.72134752f, splat<f32x>(kRounder));
  const f32x n = shifted - kRounder;
#if defined(__FMA__) || defined(__aarch64__)
  const f32x r = fused(n, -1.38629436f, safe);  // Rounded once, and the constant is off by 4e-9.
#else
  const f32x r = (safe - n * 1.38671875f) + n * 4.24388880e-4f;
#endif
  const f32x scale = (f32x)((u32x)shifted << 23);
  return polynomial(r, kExpSeries) * scale * scale;
}

/// x * top(x^2) / bottom(x^2). It stays below 1 for as long as the true value does, so that
/// log(1 - tanh(x)) is finite where it should be.
template <int Top, int Bottom>
SUNWARD_INLINE f32x saturating(f32x x, Saturation ends, const f32 (&top)[Top],
                               const f32 (&bottom)[Bottom]) {
  const f32x square = x * x;
  const f32x z = at_most(square, splat<f32x>(ends.fitted * ends.fitted));
  const f32x ratio = x * polynomial(z, top) / polynomial(z, bottom);
  // A true comparison is -1, which gives the float before 1.
  const f32x most = (f32x)((square < ends.reached * ends.reached) + bits_as<i32>(1.0f));
  return at_least(at_most(ratio, most), -most);
}

SUNWARD_INLINE f32x vector_erf(f32x x) { return saturating(x, kErfEnds, kErfTop, kErfBottom); }
SUNWARD_INLINE f32x vector_tanh(f32x x) { return saturating(x, kTanhEnds, kTanhTop, kTanhBottom); }

/// exp(-a^2) * t * series(t) with a = |x| and t = 1 / (1 + 3 * a / 8), which keeps the whole tail.
SUNWARD_INLINE f32x vector_erfc(f32x x) {
  const f32x a = at_most(vector_abs(x), splat<f32x>(10.1f));
  const f32x t = 1.0f / fused(a, 0.375f, splat<f32x>(1.0f));
  // The exponential would enlarge the rounding of a^2. The square of a's upper half is exact.
  const f32x square = a * a;
  const f32x upper = (f32x)((u32x)a & 0xfffff000);
  const f32x lost = fused(a - upper, a + upper, upper * upper - square);
  const f32x scaled = t * polynomial(t, kErfcSeries);
  const f32x tail = fused(-lost, scaled, scaled) * vector_exp(-square);
  return x < 0.0f ? 2.0f - tail : tail;
}

/// x = 2^n * m with m near 1, and log(m) = 2 * atanh((m - 1) / (m + 1)) by its series.
SUNWARD_INLINE f32x vector_log(f32x x) {
  const f32x normal = x < 0x1p-126f ? x * 0x1p24f : x;
  const i32x exponent = ((i32x)normal - 0x3f3504f3) >> 23;
  const f32x m = (f32x)((i32x)normal - exponent * (1 << 23));
  const f32x n = __builtin_convertvector(x < 0x1p-126f ? exponent - 24 : exponent, f32x);
  const f32x s = (m - 1.0f) / (m + 1.0f);
  const f32x series = polynomial(s * s, kLogSeries);
  const f32x finite = x < __builtin_inff() ? fused(n, 0.693147181f, s * series) : x;
  const f32x signed_right = x < 0.0f ? splat<f32x>(__builtin_nanf("")) : finite;
  return x == 0.0f ? splat<f32x>(-__builtin_inff()) : signed_right;
}

/// The rounding of 1 + x is known exactly, and is taken out again.
SUNWARD_INLINE f32x vector_log1p(f32x x) {
  const f32x sum = x + 1.0f;
  const f32x corrected = vector_log(sum) * (x / (sum - 1.0f));
  return (sum == 1.0f) | (x == __builtin_inff()) ? x : corrected;
}

SUNWARD_INLINE f32x vector_expm1(f32x x) {
  const f32x series = polynomial(x, kExpm1Series);
  return vector_abs(x) < 1.0f ? x * series : vector_exp(x) - 1.0f;
}

// A lone element takes the same path as a vector's, so that equal inputs give equal results.
// On RISC-V an operation is on lanes as a whole or not at all.
#if defined(__riscv)
#define on_scalar(function, x) __builtin_##function##f(x)
#else
#define on_scalar(function, x) vector_##function(splat<f32x>(x))[0]
#endif

/// Fills `order` with the first `kept` of the positions that sort `key(0)` to `key(count - 1)`. A
/// heap holds the best so far, and needs no other memory. Ties go by position, so it is stable.
template <bool Descending, class Key>
static void sort_positions(i64* order, i64 kept, i64 count, Key key) {
  const auto before = [&](i64 i, i64 j) {
    const auto a = key(Descending ? j : i);
    const auto b = key(Descending ? i : j);
    if (a == b || (a != a && b != b)) return i < j;
    return a < b || b != b;
  };
  if (count == 0) return;
  // A run of equal keys at the end, such as padding, is in its place if none comes after them.
  i64 live = count - 1;
  const auto last = key(live);
  while (live > 0 && (key(live - 1) == last || (last != last && key(live - 1) != key(live - 1))))
    --live;
  i64 earlier = 0;
  while (live < count - 1 && earlier < live && before(earlier, live)) ++earlier;
  if (earlier == live) count = live;
  for (; kept > count; --kept) order[kept - 1] = kept - 1;
  const auto sink = [&](i64 place, i64 end) {
    const i64 moving = order[place];
    for (i64 child = 2 * place + 1; child < end; place = child, child = 2 * place + 1) {
      child += child + 1 < end && before(order[child], order[child + 1]);
      if (!before(moving, order[child])) break;
      order[place] = order[child];
    }
    order[place] = moving;
  };
  for (i64 i = 0; i < kept; ++i) order[i] = i;
  for (i64 i = kept / 2; i-- > 0;) sink(i, kept);
  for (i64 i = kept; i < count && kept > 0; ++i) {
    if (!before(i, order[0])) continue;
    order[0] = i;
    sink(0, kept);
  }
  for (i64 end = kept - 1; end > 0; --end) {
    const i64 largest = order[0];
    order[0] = order[end];
    order[end] = largest;
    sink(0, end);
  }
}
