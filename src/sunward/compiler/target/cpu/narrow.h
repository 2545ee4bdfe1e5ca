// Vectors of the types that are narrower than a lane, for generated CPU kernels. In a register a
// narrow integer is an i32, and a 16-bit float an f32.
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
  if constexpr (!kSigned) {
    const f32x positive = value > 0.0f ? value : 0.0f;  // One instruction, which drops a NaN too.
    return __builtin_convertvector(at_most(positive, splat<f32x>(kLargestFloat)), i32x);
  }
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
  // Read anew each time: a compiler would keep them in registers, and spill a tile's sums instead.
  static const union {
    u32 bits;
    f32 value;
  } kHalf{0x7fff}, kMask{0xffff0000};
  const u32x bits = (u32x)value;
  const u32x rounded = bits + (u32x)broadcast(&kHalf.value) + (bits << 15 >> 31);
  return (f32x)((rounded | (u32x)(value != value) >> 1) & (u32x)broadcast(&kMask.value));
}

SUNWARD_INLINE f32x from_bf16(i32x bits) { return (f32x)(bits << 16); }
SUNWARD_INLINE i32x bits_of_bf16(f32x rounded) { return (i32x)rounded >> 16; }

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
