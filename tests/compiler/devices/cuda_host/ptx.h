// Takes the place of target/cuda/ptx.h, and of what NVRTC builds in, when a CUDA kernel is compiled
// for a CPU. What takes several threads is in threads.cpp.
#pragma once

#include "threads.h"

#define SUNWARD_REAL(name)        \
  extern "C" double name(double); \
  extern "C" float name##f(float);
#define SUNWARD_REALS(a, b, c, d) SUNWARD_REAL(a) SUNWARD_REAL(b) SUNWARD_REAL(c) SUNWARD_REAL(d)
SUNWARD_REALS(fabs, floor, ceil, rint)
SUNWARD_REALS(sqrt, exp, exp2, expm1)
SUNWARD_REALS(log, log1p, tanh, erf)
SUNWARD_REALS(sin, cos, tan, asin)
SUNWARD_REALS(acos, atan, sinh, cosh)
SUNWARD_REALS(asinh, acosh, atanh, erfc)
SUNWARD_REAL(trunc)
extern "C" double copysign(double, double);
extern "C" float copysignf(float, float);
extern "C" double pow(double, double), fmod(double, double), fma(double, double, double);
extern "C" float powf(float, float), fmodf(float, float), fmaf(float, float, float);

template <class T>
T min(T a, T b) {
  return a < b ? a : b;
}

FUNCTION f32 __uint_as_float(u32 bits) { return __builtin_bit_cast(f32, bits); }
FUNCTION u32 __float_as_uint(f32 value) { return __builtin_bit_cast(u32, value); }
FUNCTION void __syncthreads() { cuda_host::barrier(); }
// Blocks and threads take turns, so nothing can come between.
FUNCTION void __threadfence() {}
#define SUNWARD_ATOMIC(name, result, ...) \
  template <class T>                      \
  T name(T* to, __VA_ARGS__) {            \
    const T old = *to;                    \
    *to = result;                         \
    return old;                           \
  }
SUNWARD_ATOMIC(atomicAdd, old + value, decltype(+*to) value)
SUNWARD_ATOMIC(atomicOr, old | value, T value)
SUNWARD_ATOMIC(atomicMax, old > value ? old : value, T value)
SUNWARD_ATOMIC(atomicCAS, old == expected ? value : old, T expected, T value)
FUNCTION char* shared_memory() { return cuda_host::shared_memory(); }
FUNCTION f32 approximate_exp2(f32 x) { return exp2f(x); }
FUNCTION f32 from_f16(u16 bits) { return cuda_host::decode(cuda_host::Type::f16, bits); }
FUNCTION u16 to_f16(f32 value) { return cuda_host::encode(cuda_host::Type::f16, value); }

template <class T>
T __shfl_xor_sync(u32, T value, int distance) {
  u64 bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = cuda_host::shuffle(bits, distance);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T __shfl_sync(u32, T value, int lane) {
  return (T)cuda_host::read_lane(value, lane);
}
template <class T>
T __shfl_up_sync(u32, T value, unsigned distance) {
  const unsigned lane = threadIdx.x % 32;
  return (T)cuda_host::read_lane(value, lane >= distance ? lane - distance : lane);
}
FUNCTION u32 __ballot_sync(u32, bool vote) { return cuda_host::ballot(vote); }
FUNCTION void __syncwarp() { cuda_host::ballot(true); }

template <class T>
T __ldg(const T* from) {
  return *from;
}
FUNCTION f64 __longlong_as_double(i64 bits) { return __builtin_bit_cast(f64, bits); }
FUNCTION i64 __double_as_longlong(f64 value) { return __builtin_bit_cast(i64, value); }
FUNCTION int __popc(u32 bits) { return __builtin_popcount(bits); }
FUNCTION int __clzll(u64 bits) { return bits == 0 ? 64 : __builtin_clzll(bits); }
FUNCTION i64 __mul64hi(i64 a, i64 b) { return (__int128)a * b >> 64; }
FUNCTION u64 __umul64hi(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }
FUNCTION u32 __byte_perm(u32 low, u32 high, u32 choices) {
  u32 bytes = 0;
  for (int i = 0; i < 4; ++i)
    bytes |= (u32)(u8)(((u64)high << 32 | low) >> (8 * (choices >> (4 * i) & 7))) << (8 * i);
  return bytes;
}

template <int Bytes>
void copy_async(void* to, const void* from, bool wanted) {
  static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16);
  cuda_host::copy_async(to, wanted ? from : nullptr, Bytes);
}

FUNCTION void commit_copies() { cuda_host::commit_copies(); }

template <int Pending>
void wait_for_copies() {
  cuda_host::wait_for_copies(Pending);
}

#define SUNWARD_LOAD_FRAGMENTS(name, transposed)                        \
  FUNCTION void name(u32& a, u32& b, u32& c, u32& d, const void* row) { \
    u32* words[] = {&a, &b, &c, &d};                                    \
    cuda_host::load_fragments(words, row, transposed);                  \
  }
SUNWARD_LOAD_FRAGMENTS(load_fragments, false)
SUNWARD_LOAD_FRAGMENTS(load_transposed_fragments, true)

#define SUNWARD_MMA(type, Word)                                                                    \
  FUNCTION void mma_##type(f32& c0, f32& c1, f32& c2, f32& c3, Word a0, Word a1, Word a2, Word a3, \
                           Word b0, Word b1) {                                                     \
    f32* sums[] = {&c0, &c1, &c2, &c3};                                                            \
    const Word words[] = {a0, a1, a2, a3, b0, b1};                                                 \
    cuda_host::mma(cuda_host::Type::type, sums, words);                                            \
  }
SUNWARD_MMA(f16, u32)
SUNWARD_MMA(bf16, u32)
SUNWARD_MMA(tf32, f32)

FUNCTION void mma_i8(i32& c0, i32& c1, i32& c2, i32& c3, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0,
                     u32 b1) {
  i32* sums[] = {&c0, &c1, &c2, &c3};
  const u32 words[] = {a0, a1, a2, a3, b0, b1};
  cuda_host::mma_of_bytes(sums, words);
}

FUNCTION i32 add_byte_dot(i32 a, i32 b, i32 sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += (i8)(a >> shift) * (i8)(b >> shift);
  return sum;
}

#define SUNWARD_PAIR(type)                                       \
  FUNCTION u32 pair_of_##type(f32 low, f32 high) {               \
    return cuda_host::encode(cuda_host::Type::type, low) |       \
           cuda_host::encode(cuda_host::Type::type, high) << 16; \
  }
SUNWARD_PAIR(f16)
SUNWARD_PAIR(bf16)

FUNCTION u64 describe_operand(const void* base, int offset, u32 block_bytes) {
  return (u64)block_bytes << 32 | ((const char*)base + offset - shared_memory());
}

FUNCTION void show_writes_to_products() {}
template <class... Registers>
void pin(Registers&...) {}
FUNCTION void begin_products() {}
FUNCTION void commit_products() { cuda_host::commit_products(); }

template <int Pending>
void wait_for_products() {
  cuda_host::wait_for_products(Pending);
}

#define SUM(name) &name
#define RESULT(name) &name
#define FRAGMENT(name) name
#define DESCRIPTOR(value) value
#define SUNWARD_LIST(...) __VA_ARGS__
#define START_PRODUCT(text, sums, operands)          \
  do {                                               \
    f32* outputs[] = {SUNWARD_LIST sums};            \
    const u64 inputs[] = {SUNWARD_LIST operands};    \
    cuda_host::start_product(text, outputs, inputs); \
  } while (false)

// Every parameter of a kernel is a pointer or a 64-bit integer.
template <class... Parameters, unsigned long... Places>
void call_with(void (*kernel)(Parameters...), const u64* arguments, cuda_host::Places<Places...>) {
  kernel((Parameters)arguments[Places]...);
}

template <class... Parameters>
cuda_host::Entry entry_of(void (*)(Parameters...), void (*call)(const u64*)) {
  return {call, sizeof...(Parameters)};
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), const u64* arguments) {
  call_with(kernel, arguments, cuda_host::Places<__integer_pack(sizeof...(Parameters))...>());
}

// Or it has one struct, whose words the launch lists one by one.
template <class Struct>
cuda_host::Entry entry_of(void (*)(Struct), void (*call)(const u64*)) {
  return {call, sizeof(Struct) / sizeof(u64)};
}

template <class Struct>
void call(void (*kernel)(Struct), const u64* arguments) {
  kernel(*(const Struct*)arguments);
}
