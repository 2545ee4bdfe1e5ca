// What generated RVV kernels are written with, beside prelude.h, which has the scalars. Nothing
// here knows the length of a vector: each function works on the first `vl` lanes.
#pragma once

#include <riscv_vector.h>

#include "prelude.h"

// The intrinsics whose operands do not tell their LMUL. Steps are in elements. Lanes that a mask
// leaves out are not touched in memory, and are read as zero.
#define SUNWARD_GROUP(name, m, bytes, ratio)                                                     \
  struct name {                                                                                  \
    typedef vfloat32##m##_t Floats;                                                              \
    typedef vbool##ratio##_t Mask;                                                               \
    SUNWARD_INLINE size_t take(size_t left) { return __riscv_vsetvl_e32##m(left); }              \
    SUNWARD_INLINE size_t most() { return __riscv_vsetvlmax_e32##m(); }                          \
    SUNWARD_INLINE Floats splat(f32 x, size_t vl) { return __riscv_vfmv_v_f_f32##m(x, vl); }     \
    SUNWARD_INLINE Mask splat(bool x, size_t vl) {                                               \
      return x ? __riscv_vmset_m_b##ratio(vl) : __riscv_vmclr_m_b##ratio(vl);                    \
    }                                                                                            \
    /* Where step * lane + first >= 0. */                                                        \
    SUNWARD_INLINE Mask test(i32 step, i32 first, size_t vl) {                                   \
      const auto lane = __riscv_vreinterpret_i32##m(__riscv_vid_v_u32##m(vl));                   \
      if (step == -1) return __riscv_vmsle(lane, first, vl);                                     \
      return __riscv_vmsgt(step == 1 ? lane : __riscv_vmul(lane, step, vl), -first - 1, vl);     \
    }                                                                                            \
    SUNWARD_INLINE Floats load(const f32* from, i64 step, size_t vl) {                           \
      return step == 1 ? __riscv_vle32_v_f32##m(from, vl)                                        \
                       : __riscv_vlse32_v_f32##m(from, 4 * step, vl);                            \
    }                                                                                            \
    SUNWARD_INLINE Floats load(Mask mask, const f32* from, i64 step, size_t vl) {                \
      return step == 1 ? __riscv_vle32_mu(mask, splat(0.0f, vl), from, vl)                       \
                       : __riscv_vlse32_mu(mask, splat(0.0f, vl), from, 4 * step, vl);           \
    }                                                                                            \
    SUNWARD_INLINE Mask load(const u8* from, i64 step, size_t vl) {                              \
      return __riscv_vmsne(step == 1 ? __riscv_vle8_v_u8##bytes(from, vl)                        \
                                     : __riscv_vlse8_v_u8##bytes(from, step, vl),                \
                           0, vl);                                                               \
    }                                                                                            \
    SUNWARD_INLINE Mask load(Mask mask, const u8* from, i64 step, size_t vl) {                   \
      return __riscv_vmand(mask, __riscv_vmsne(__riscv_vlse8(mask, from, step, vl), 0, vl), vl); \
    }                                                                                            \
    SUNWARD_INLINE void store(f32* to, i64 step, Floats x, size_t vl) {                          \
      step == 1 ? __riscv_vse32(to, x, vl) : __riscv_vsse32(to, 4 * step, x, vl);                \
    }                                                                                            \
    SUNWARD_INLINE void store(Mask mask, f32* to, i64 step, Floats x, size_t vl) {               \
      step == 1 ? __riscv_vse32(mask, to, x, vl) : __riscv_vsse32(mask, to, 4 * step, x, vl);    \
    }                                                                                            \
  };                                                                                             \
  name group_of(name::Floats);                                                                   \
  SUNWARD_INLINE auto bits_of(name::Floats x) { return __riscv_vreinterpret_i32##m(x); }         \
  SUNWARD_INLINE auto floats_of(vint32##m##_t x) { return __riscv_vreinterpret_f32##m(x); }
SUNWARD_GROUP(M1, m1, mf4, 32)
SUNWARD_GROUP(M2, m2, mf2, 16)
SUNWARD_GROUP(M4, m4, m1, 8)
SUNWARD_GROUP(M8, m8, m2, 4)

template <class V>
SUNWARD_INLINE V splat_like(V like, f32 x, size_t vl) {
  return decltype(group_of(like))::splat(x, vl);
}

// min and max keep a NaN, which vfmin and vfmax would drop. A `limit` is not NaN.

template <class V>
SUNWARD_INLINE V lanes_at_least(V a, f32 limit, size_t vl) {
  return __riscv_vfmerge(a, limit, __riscv_vmflt(a, limit, vl), vl);
}

template <class V>
SUNWARD_INLINE V lanes_at_most(V a, f32 limit, size_t vl) {
  return __riscv_vfmerge(a, limit, __riscv_vmfgt(a, limit, vl), vl);
}

template <class V>
SUNWARD_INLINE V lanes_max(V a, V b, size_t vl) {
  const auto takes_b = __riscv_vmor(__riscv_vmflt(a, b, vl), __riscv_vmfne(b, b, vl), vl);
  return __riscv_vmerge(a, b, takes_b, vl);
}

template <class V>
SUNWARD_INLINE V lanes_min(V a, V b, size_t vl) {
  const auto takes_b = __riscv_vmor(__riscv_vmfgt(a, b, vl), __riscv_vmfne(b, b, vl), vl);
  return __riscv_vmerge(a, b, takes_b, vl);
}

// These join all the lanes of `x` to `start`.

template <class V>
SUNWARD_INLINE f32 fold_add(f32 start, V x, size_t vl) {
  return __riscv_vfmv_f(__riscv_vfredusum(x, __riscv_vfmv_s_f_f32m1(start, vl), vl));
}

template <class V>
SUNWARD_INLINE f32 fold_mul(f32 start, V x, size_t vl) {
  for (vl /= 2; vl > 0; vl /= 2) x = __riscv_vfmul(x, __riscv_vslidedown(x, vl, vl), vl);
  return start * __riscv_vfmv_f(x);
}

/// `squares` sums the squares of all that went into `x`, so it is NaN exactly where any of that
/// was.
template <class V>
SUNWARD_INLINE bool saw_nan(V squares, size_t vl) {
  return __riscv_vcpop(__riscv_vmfne(squares, squares, vl), vl) != 0;
}

template <class V>
SUNWARD_INLINE f32 fold_max(f32 start, V x, V squares, size_t vl) {
  const f32 most = __riscv_vfmv_f(__riscv_vfredmax(x, __riscv_vfmv_s_f_f32m1(start, vl), vl));
  return saw_nan(squares, vl) | (start != start) ? __builtin_nanf("") : most;
}

template <class V>
SUNWARD_INLINE f32 fold_min(f32 start, V x, V squares, size_t vl) {
  const f32 least = __riscv_vfmv_f(__riscv_vfredmin(x, __riscv_vfmv_s_f_f32m1(start, vl), vl));
  return saw_nan(squares, vl) | (start != start) ? __builtin_nanf("") : least;
}

// Functions, by the fits in prelude.h. No instruction multiplies two vectors and adds a scalar, so
// Horner's rule would take two for each step; sums of powers take fewer.

/// p / q within an ulp, for a normal q. vfdiv takes tens of cycles for each register.
template <class V>
SUNWARD_INLINE V quotient(V p, V q, size_t vl) {
  const V rough = __riscv_vfrec7(q, vl);
  const V inverse = __riscv_vfmul(rough, __riscv_vfnmsac(splat_like(q, 2, vl), q, rough, vl), vl);
  const V y = __riscv_vfmul(p, inverse, vl);
  return __riscv_vfmacc(y, __riscv_vfnmsac(p, q, y, vl), inverse, vl);
}

/// c[0] + x * (c[1] + x * ...)
template <class V, int N>
SUNWARD_INLINE V horner(V x, const f32 (&c)[N], size_t vl) {
  V sum = __riscv_vfadd(__riscv_vfmul(x, c[N - 1], vl), c[N - 2], vl);
#pragma unroll
  for (int i = N - 3; i >= 0; --i) sum = __riscv_vfmacc(splat_like(x, c[i], vl), sum, x, vl);
  return sum;
}

/// As `saturating`.
template <class V, int N>
SUNWARD_INLINE V saturating_ratio(V x, Saturation ends, const f32 (&p)[N], const f32 (&q)[N],
                                  size_t vl) {
  const V z = __riscv_vfmul(x, x, vl);
  V power = z;
  V top = __riscv_vfmul(z, p[1], vl);
  V bottom = __riscv_vfmul(z, q[1], vl);
#pragma unroll
  for (int i = 2; i < N; ++i) {
    power = __riscv_vfmul(power, z, vl);
    top = __riscv_vfmacc(top, p[i], power, vl);
    bottom = __riscv_vfmacc(bottom, q[i], power, vl);
  }
  top = __riscv_vfmacc(__riscv_vfmul(x, p[0], vl), x, top, vl);
  const V near_zero = quotient(top, __riscv_vfadd(bottom, q[0], vl), vl);
  const auto beyond = __riscv_vmfge(z, ends.fitted * ends.fitted, vl);
  const auto reached = __riscv_vmfge(z, ends.reached * ends.reached, vl);
  const V most = __riscv_vfmerge(splat_like(x, 0x1.fffffep-1f, vl), 1.0f, reached, vl);
  return __riscv_vfsgnj_mu(beyond, near_zero, most, x, vl);
}

template <class V>
SUNWARD_INLINE V lanes_erf(V x, size_t vl) {
  return saturating_ratio(x, kErfEnds, kErfTop, kErfBottom, vl);
}

template <class V>
SUNWARD_INLINE V lanes_tanh(V x, size_t vl) {
  return saturating_ratio(x, kTanhEnds, kTanhTop, kTanhBottom, vl);
}

/// As vector_exp. Only n is clamped: a NaN, or a large x, reaches the result through r.
template <class V>
SUNWARD_INLINE V lanes_exp(V x, size_t vl) {
  const auto vanishes = __riscv_vmflt(x, -104.0f, vl);
  constexpr f32 kRounder = 0x1.8p23f + 127;
  const V scaled = __riscv_vfmul(__riscv_vfmin(x, 89.0f, vl), 0.72134752f, vl);
  const V shifted = __riscv_vfadd(scaled, kRounder, vl);
  const V n = __riscv_vfsub(shifted, kRounder, vl);
  const V r = __riscv_vfmacc(__riscv_vfnmsac(x, 1.38671875f, n, vl), 4.24388880e-4f, n, vl);
  const V square = __riscv_vfmul(r, r, vl);
  V sum = __riscv_vfadd(__riscv_vfmul(r, kExpSeries[7], vl), kExpSeries[6], vl);
#pragma unroll
  for (int i = 4; i >= 0; i -= 2) {
    sum = __riscv_vfmacc(__riscv_vfmul(sum, square, vl), kExpSeries[i + 1], r, vl);
    sum = __riscv_vfadd(sum, kExpSeries[i], vl);
  }
  const V scale = floats_of(__riscv_vsll(bits_of(shifted), 23, vl));
  const V result = __riscv_vfmul(__riscv_vfmul(sum, scale, vl), scale, vl);
  return __riscv_vfmerge(result, 0.0f, vanishes, vl);
}

/// As vector_erfc.
template <class V>
SUNWARD_INLINE V lanes_erfc(V x, size_t vl) {
  const V a = lanes_at_most(__riscv_vfabs(x, vl), 10.1f, vl);
  const V one = splat_like(x, 1, vl);
  const V t = quotient(one, __riscv_vfmacc(one, 0.375f, a, vl), vl);
  const V square = __riscv_vfmul(a, a, vl);
  const V lost = __riscv_vfmsac(square, a, a, vl);
  const V scaled = __riscv_vfmul(t, horner(t, kErfcSeries, vl), vl);
  const V tail = __riscv_vfmul(__riscv_vfnmsac(scaled, lost, scaled, vl),
                               lanes_exp(__riscv_vfneg(square, vl), vl), vl);
  return __riscv_vfrsub_mu(__riscv_vmflt(x, 0.0f, vl), tail, tail, 2.0f, vl);
}

/// As vector_log.
template <class V>
SUNWARD_INLINE V lanes_log(V x, size_t vl) {
  const auto tiny = __riscv_vmflt(x, 0x1p-126f, vl);
  const auto normal = bits_of(__riscv_vfmul_mu(tiny, x, x, 0x1p24f, vl));
  const auto exponent = __riscv_vsra(__riscv_vsub(normal, 0x3f3504f3, vl), 23, vl);
  const V m = floats_of(__riscv_vsub(normal, __riscv_vsll(exponent, 23, vl), vl));
  const V n = __riscv_vfcvt_f(__riscv_vsub_mu(tiny, exponent, exponent, 24, vl), vl);
  const V s = quotient(__riscv_vfsub(m, 1.0f, vl), __riscv_vfadd(m, 1.0f, vl), vl);
  const V series = horner(__riscv_vfmul(s, s, vl), kLogSeries, vl);
  V result = __riscv_vfmacc(__riscv_vfmul(n, 0.693147181f, vl), s, series, vl);
  result = __riscv_vmerge(x, result, __riscv_vmflt(x, __builtin_inff(), vl), vl);
  result = __riscv_vfmerge(result, __builtin_nanf(""), __riscv_vmflt(x, 0.0f, vl), vl);
  return __riscv_vfmerge(result, -__builtin_inff(), __riscv_vmfeq(x, 0.0f, vl), vl);
}

/// Adds back what the rounding of 1 + x lost, which shows only in a small sum.
template <class V>
SUNWARD_INLINE V lanes_log1p(V x, size_t vl) {
  const V sum = __riscv_vfadd(x, 1.0f, vl);
  const V lost = quotient(__riscv_vfsub(x, __riscv_vfsub(sum, 1.0f, vl), vl), sum, vl);
  const V rough = lanes_log(sum, vl);
  const auto shows = __riscv_vmflt(__riscv_vfabs(rough, vl), 20.0f, vl);
  return __riscv_vfadd_mu(shows, rough, rough, lost, vl);
}

template <class V>
SUNWARD_INLINE V lanes_expm1(V x, size_t vl) {
  const V far = __riscv_vfsub(lanes_exp(x, vl), 1.0f, vl);
  const auto is_near = __riscv_vmflt(__riscv_vfabs(x, vl), 1.0f, vl);
  return __riscv_vfmul_mu(is_near, far, x, horner(x, kExpm1Series, vl), vl);
}
