// Vectors of the types that are narrower than a lane, for generated CPU kernels. In a register a
// narrow integer is an i32, and a 16-bit float an f32. Only dot products keep their operands
// packed.
#pragma once

#include "prelude.h"

#if defined(__AVX2__)
#define SUNWARD_X86(instruction) "v" instruction
#else
#define SUNWARD_X86(instruction) instruction
#endif

/// Elements in memory, as an operand of an instruction.
template <class T, int Count>
struct __attribute__((packed, may_alias)) Run {
  T elements[Count];
};

template <class T>
struct Lanes {
  typedef T Vector __attribute__((vector_size(kLanes * sizeof(T))));
};

// Memory. Compilers widen and narrow the lanes one at a time, or in halves.

template <class T>
SUNWARD_INLINE i32x widen(const T* from) {
  constexpr bool kSigned = (T)-1 < 0;
#if defined(__x86_64__)
  const auto& run = *(const Run<T, kLanes>*)from;
  i32x wide;
  if constexpr (sizeof(T) == 1 && kSigned) {
    __asm__(SUNWARD_X86("pmovsxbd %1, %0") : "=v"(wide) : "m"(run));
  } else if constexpr (sizeof(T) == 1) {
    __asm__(SUNWARD_X86("pmovzxbd %1, %0") : "=v"(wide) : "m"(run));
  } else if constexpr (kSigned) {
    __asm__(SUNWARD_X86("pmovsxwd %1, %0") : "=v"(wide) : "m"(run));
  } else {
    __asm__(SUNWARD_X86("pmovzxwd %1, %0") : "=v"(wide) : "m"(run));
  }
  return wide;
#else
  // Four elements have the size of an f32 or an f64, which lies in a vector register.
  i32x wide;
  if constexpr (sizeof(T) == 1) {
    const f32 bytes = bits_as<f32>(*(const Run<T, kLanes>*)from);
    if constexpr (kSigned) {
      __asm__("sxtl %0.8h, %1.8b; sxtl %0.4s, %0.4h" : "=w"(wide) : "w"(bytes));
    } else {
      __asm__("uxtl %0.8h, %1.8b; uxtl %0.4s, %0.4h" : "=w"(wide) : "w"(bytes));
    }
  } else {
    const f64 shorts = bits_as<f64>(*(const Run<T, kLanes>*)from);
    if constexpr (kSigned) {
      __asm__("sxtl %0.4s, %1.4h" : "=w"(wide) : "w"(shorts));
    } else {
      __asm__("uxtl %0.4s, %1.4h" : "=w"(wide) : "w"(shorts));
    }
  }
  return wide;
#endif
}

/// The low bits of each lane.
template <class T>
SUNWARD_INLINE typename Lanes<T>::Vector narrow(i32x value) {
  typedef typename Lanes<T>::Vector Narrow;
#if defined(__x86_64__) && !defined(__AVX512F__)
  // A shuffle of bytes stays inside each half of a register, so the halves are joined after it.
  const i32x order =
      sizeof(T) == 1 ? splat<i32x>(0x0c080400) : (lane_numbers() & 1) * 0x08080808 + 0x05040100;
  typedef char Bytes __attribute__((vector_size(sizeof value)));
#if defined(__AVX2__)
  const i32x picked = (i32x)__builtin_ia32_pshufb256((Bytes)value, (Bytes)order);
  const auto low = __builtin_shufflevector(picked, picked, 0, 1, 2, 3);
  const auto high = __builtin_shufflevector(picked, picked, 4, 5, 6, 7);
  if constexpr (sizeof(T) == 1) {
    typedef i64 Words __attribute__((vector_size(16)));
    return bits_as<Narrow>(((Words)__builtin_shufflevector(low, high, 0, 4, 1, 5))[0]);
  } else {
    return (Narrow)__builtin_shufflevector(low, high, 0, 1, 4, 5);
  }
#else
  const i32x picked = (i32x)__builtin_ia32_pshufb128((Bytes)value, (Bytes)order);
  if constexpr (sizeof(T) == 1) {
    return bits_as<Narrow>(picked[0]);
  } else {
    return bits_as<Narrow>(__builtin_shufflevector(picked, picked, 0, 1));
  }
#endif
#else
  return __builtin_convertvector(value, Narrow);
#endif
}

template <class T>
SUNWARD_INLINE i32x load_narrow(const T* from, i64 count) {
  if (count == kLanes) return widen(from);
  i32x value = {};
  for (int i = 0; i < kLanes - 1; ++i) {
    if (i < count) value[i] = from[i];
  }
  return value;
}

template <class T>
SUNWARD_INLINE void store_narrow(T* to, i32x value, i64 count) {
  store_first(to, narrow<T>(value), count);
}

// Integers.

/// What is left of each lane in an integer of `Bits` bits with the sign of `T`.
template <class T, int Bits>
SUNWARD_INLINE i32x wrap(i32x value) {
  if constexpr ((T)-1 < 0) {
    return (value << (32 - Bits)) >> (32 - Bits);
  } else {
    return value & ((1 << Bits) - 1);
  }
}

SUNWARD_INLINE i32x vector_shift_left(i32x a, i32x b) { return (u32x)b < 32 ? a << b : 0; }
SUNWARD_INLINE i32x vector_shift_right(i32x a, i32x b) { return a >> ((u32x)b < 32 ? b : 31); }

/// `to_integer`, for the types that an i32 holds.
template <class T, int Bits>
SUNWARD_INLINE i32x to_integers(f32x value) {
  constexpr bool kSigned = (T)-1 < 0;
  constexpr i32 kHighest = ~0U >> (32 - Bits + kSigned);
  constexpr i32 kLowest = kSigned ? -kHighest - 1 : 0;
  constexpr f32 kLargestFloat = Bits < 32 ? (f32)kHighest : 0x1.fffffep30f;
  const f32x inside =
      at_least(at_most(value, splat<f32x>(kLargestFloat)), splat<f32x>((f32)kLowest));
  const i32x whole = __builtin_convertvector(value == value ? inside : 0.0f, i32x);
  if constexpr (Bits < 32) return whole;
  return value > kLargestFloat ? kHighest : whole;
}

#if defined(__AVX512F__)
#define SUNWARD_ROUND(x86_mode, arm) __asm__("vrndscaleps $" x86_mode ", %0, %0" : "+v"(x))
#elif defined(__x86_64__)
#define SUNWARD_ROUND(x86_mode, arm) __asm__(SUNWARD_X86("roundps $" x86_mode ", %0, %0") : "+x"(x))
#else
#define SUNWARD_ROUND(x86_mode, arm) __asm__(arm " %0.4s, %0.4s" : "+w"(x))
#endif

SUNWARD_INLINE f32x vector_round(f32x x) {
  SUNWARD_ROUND("8", "frintn");
  return x;
}

SUNWARD_INLINE f32x vector_floor(f32x x) {
  SUNWARD_ROUND("9", "frintm");
  return x;
}

SUNWARD_INLINE f32x vector_ceil(f32x x) {
  SUNWARD_ROUND("10", "frintp");
  return x;
}

// 16-bit floats. Between memory and a register their bits are in the low half of each lane.

/// The nearest bf16, kept as an f32.
SUNWARD_INLINE f32x round_to_bf16(f32x value) {
  const u32x bits = (u32x)value;
  const u32x rounded = bits + 0x7fff + (bits >> 16 & 1);
  return (f32x)((value != value ? 0x7fc00000 : rounded) & 0xffff0000);
}

SUNWARD_INLINE f32x from_bf16(i32x bits) { return (f32x)(bits << 16); }
SUNWARD_INLINE i32x to_bf16(f32x value) { return (i32x)round_to_bf16(value) >> 16; }

#if defined(__F16C__)
SUNWARD_INLINE u16x halves_of(f32x value) {
  u16x halves;
  __asm__("vcvtps2ph $0, %1, %0" : "=v"(halves) : "v"(value));
  return halves;
}

SUNWARD_INLINE f32x floats_of(u16x halves) {
  f32x value;
  __asm__("vcvtph2ps %1, %0" : "=v"(value) : "v"(halves));
  return value;
}
#elif defined(__aarch64__)
SUNWARD_INLINE u16x halves_of(f32x value) {
  u16x halves;
  __asm__("fcvtn %0.4h, %1.4s" : "=w"(halves) : "w"(value));
  return halves;
}

SUNWARD_INLINE f32x floats_of(u16x halves) {
  f32x value;
  __asm__("fcvtl %0.4s, %1.4h" : "=w"(value) : "w"(halves));
  return value;
}
#else
SUNWARD_INLINE u16x halves_of(f32x value) {
  return u16x{to_f16(value[0]), to_f16(value[1]), to_f16(value[2]), to_f16(value[3])};
}

SUNWARD_INLINE f32x floats_of(u16x halves) {
  return f32x{from_f16(halves[0]), from_f16(halves[1]), from_f16(halves[2]), from_f16(halves[3])};
}
#endif

SUNWARD_INLINE f32x round_to_f16(f32x value) { return floats_of(halves_of(value)); }

SUNWARD_INLINE f32x load_f16(const u16* from, i64 count) {
  return floats_of(count == kLanes ? load<u16x, kLanes>(from) : load_first<u16x>(from, count));
}

SUNWARD_INLINE void store_f16(u16* to, f32x value, i64 count) {
  store_first(to, halves_of(value), count);
}

// Dot products. Each lane of an operand packs the two shorts or four bytes that it multiplies. As
// in a register tile of floats, volatile assembly keeps the steps in their order.

template <class T>
SUNWARD_INLINE i32x load_packed(const T* from) {
  return load<i32x, kLanes>((const i32*)from);
}

template <class T>
SUNWARD_INLINE i32x broadcast_packed(const T* from) {
  const auto& run = *(const Run<T, 4 / sizeof(T)>*)from;
#if defined(__AVX2__)
  i32x value;
  __asm__ volatile("vpbroadcastd %1, %0" : "=v"(value) : "m"(run));
  return value;
#else
  return splat<i32x>(bits_as<i32>(run));
#endif
}

/// Two bytes for each lane, as two shorts.
SUNWARD_INLINE i32x load_packed_as_shorts(const i8* from) {
  const auto& run = *(const Run<i8, 2 * kLanes>*)from;
  i32x shorts;
#if defined(__x86_64__)
  __asm__(SUNWARD_X86("pmovsxbw %1, %0") : "=v"(shorts) : "m"(run));
#else
  __asm__("sxtl %0.8h, %1.8b" : "=w"(shorts) : "w"(bits_as<f64>(run)));
#endif
  return shorts;
}

/// The element at `place` in each lane.
template <class T>
SUNWARD_INLINE i32x unpack(i32x packed, int place) {
  return wrap<T, 8 * sizeof(T)>(packed >> (8 * sizeof(T) * place));
}

/// The sum of the products of `count` elements in each lane, from the place `first`.
template <class A, class B>
SUNWARD_INLINE i32x unpacked_dot(i32x a, i32x b, int first, int count) {
  i32x sum = {};
  for (int place = first; place < first + count; ++place)
    sum += unpack<A>(a, place) * unpack<B>(b, place);
  return sum;
}

#if defined(__AVX2__)
#define SUNWARD_ON_LANES(instruction, result, a, b) \
  __asm__ volatile("v" instruction " %2, %1, %0" : "=v"(result) : "v"(a), "v"(b))
#elif defined(__x86_64__)
#define SUNWARD_ON_LANES(instruction, result, a, b) \
  __asm__ volatile(instruction " %2, %0" : "=x"(result) : "0"(a), "x"(b))
#endif

#if defined(__AVX512VNNI__)
#define SUNWARD_VNNI(instruction) \
  __asm__ volatile(instruction " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#elif defined(__AVXVNNI__)
#define SUNWARD_VNNI(instruction) \
  __asm__ volatile("%{vex%} " instruction " %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#endif

/// sum += a[0] * b[0] + a[1] * b[1] + ..., exactly but for the wrapping of an i32.
template <class A, class B>
SUNWARD_INLINE void add_dot(i32x& sum, i32x a, i32x b) {
  if constexpr (__is_same(A, i8) && __is_same(B, u8)) return add_dot<B, A>(sum, b, a);
#if defined(SUNWARD_VNNI)
  if constexpr (__is_same(A, u8) && __is_same(B, i8)) {
    SUNWARD_VNNI("vpdpbusd");
    return;
  } else if constexpr (__is_same(A, i16) && __is_same(B, i16)) {
    SUNWARD_VNNI("vpdpwssd");
    return;
  }
#elif defined(__x86_64__)
  if constexpr (__is_same(A, i16) && __is_same(B, i16)) {
    i32x pairs;
    SUNWARD_ON_LANES("pmaddwd", pairs, a, b);
    SUNWARD_ON_LANES("paddd", sum, sum, pairs);
    return;
  }
#elif defined(__ARM_FEATURE_DOTPROD)
  if constexpr (__is_same(A, i8) && __is_same(B, i8)) {
    __asm__ volatile("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return;
  }
#endif
  sum += unpacked_dot<A, B>(a, b, 0, 4 / sizeof(A));
}

/// Two shorts in each lane: a[0] * b[0] + a[1] * b[1] and the same of the other two, saturated.
template <class A, class B>
SUNWARD_INLINE i32x saturated_pairs(i32x a, i32x b) {
  if constexpr (__is_same(A, i8) && __is_same(B, u8)) return saturated_pairs<B, A>(b, a);
#if defined(__x86_64__)
  if constexpr (__is_same(A, u8) && __is_same(B, i8)) {
    i32x pairs;
    SUNWARD_ON_LANES("pmaddubsw", pairs, a, b);
    return pairs;
  }
#endif
  const auto pair = [&](int first) {
    const i32x sum = unpacked_dot<A, B>(a, b, first, 2);
    return at_least(at_most(sum, splat<i32x>(32767)), splat<i32x>(-32768));
  };
  return (pair(0) & 0xffff) | pair(2) << 16;
}

SUNWARD_INLINE i32x add_shorts(i32x a, i32x b) {
  typedef u16 Shorts __attribute__((vector_size(sizeof a)));
  return (i32x)((Shorts)a + (Shorts)b);
}

/// Adds both shorts of each lane.
SUNWARD_INLINE void add_pairs(i32x& sum, i32x shorts) {
  add_dot<i16, i16>(sum, shorts, splat<i32x>(0x00010001));
}
