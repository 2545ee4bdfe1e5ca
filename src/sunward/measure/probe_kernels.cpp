#include "sunward/measure/probe_kernels.h"

#include "sunward/machine/isa.h"

namespace sunward {
namespace {

template <class T, int Bytes>
struct VectorOf {
  using Type [[gnu::vector_size(Bytes), gnu::may_alias]] = T;
};

/// Everything here is inlined into a function built for one instruction set. `Chains` independent
/// values stay in registers, enough to hide the latency of every pipe. Volatile accesses keep the
/// compiler from knowing their start and from dropping their end.
template <int Bytes, int Chains>
struct Loops {
  /// Of every two chains the first multiplies and adds; the second does too, or only adds.
  template <class T, bool SecondOnlyAdds>
  [[gnu::always_inline]] static double multiply_add(int64_t steps) {
    using Vector = typename VectorOf<T, Bytes>::Type;
    volatile Vector opaque = Vector{} + static_cast<T>(1e-9);
    const Vector tiny = opaque;
    Vector chains[Chains];
#pragma GCC unroll 32
    for (int i = 0; i < Chains; ++i) chains[i] = opaque;
    for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 32
      for (int i = 0; i < Chains; ++i) {
        chains[i] += SecondOnlyAdds && i % 2 == 1 ? tiny : chains[i] * tiny;
      }
    }
#pragma GCC unroll 32
    for (int i = 0; i < Chains; ++i) opaque = chains[i];
    return static_cast<double>(steps) * Chains * Bytes / sizeof(T);
  }

  /// Chains feed each other in pairs, since a compiler would sum up a constant step.
  [[gnu::always_inline]] static double integer_add(int64_t steps) {
    using Vector = typename VectorOf<uint32_t, Bytes>::Type;
    volatile Vector opaque = Vector{} + 1;
    Vector chains[Chains];
#pragma GCC unroll 32
    for (int i = 0; i < Chains; ++i) chains[i] = opaque;
    for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 32
      for (int i = 0; i < Chains; ++i) chains[i] += chains[(i + (Chains / 2)) % Chains];
    }
#pragma GCC unroll 32
    for (int i = 0; i < Chains; ++i) opaque = chains[i];
    return static_cast<double>(steps) * Chains * Bytes / sizeof(uint32_t);
  }

  template <int WrittenStreams>
  [[gnu::always_inline]] static double sweep(std::span<std::byte> buffer, int64_t passes) {
    constexpr int kStreams = 4;
    constexpr int kRun = 2;  // Vectors from each stream in one step.
    using Vector = typename VectorOf<uint32_t, Bytes>::Type;
    auto* const start = reinterpret_cast<volatile Vector*>(buffer.data());
    const int64_t length = std::ssize(buffer) / Bytes / kStreams;
    for (int64_t pass = 0; pass < passes; ++pass) {
      for (volatile Vector* at = start; at != start + length; at += kRun) {
        Vector loaded[kStreams * kRun];
#pragma GCC unroll 8
        for (int i = 0; i < kStreams * kRun; ++i) loaded[i] = (at + (i / kRun * length))[i % kRun];
#pragma GCC unroll 8
        for (int i = 0; i < WrittenStreams * kRun; ++i) {
          (at + (i / kRun * length))[i % kRun] = loaded[i];
        }
      }
    }
    return static_cast<double>(passes * length * Bytes * (kStreams + WrittenStreams));
  }

  [[gnu::always_inline]] static double run(Arithmetic kind, int64_t steps) {
    switch (kind) {
      case Arithmetic::multiply_add_f32: return multiply_add<float, false>(steps);
      case Arithmetic::multiply_add_f64: return multiply_add<double, false>(steps);
      case Arithmetic::multiply_add_beside_add: return multiply_add<float, true>(steps);
      case Arithmetic::integer_add: return integer_add(steps);
    }
    return 0;
  }

  [[gnu::always_inline]] static double run(Writes writes, std::span<std::byte> buffer,
                                           int64_t passes) {
    switch (writes) {
      case Writes::none: return sweep<0>(buffer, passes);
      case Writes::half: return sweep<2>(buffer, passes);
      case Writes::all: return sweep<4>(buffer, passes);
    }
    return 0;
  }
};

#if defined(__x86_64__)
template <class... Arguments>
[[gnu::target("avx512f")]] double run_avx512(Arguments... arguments) {
  return Loops<64, 24>::run(arguments...);
}

template <class... Arguments>
[[gnu::target("avx2,fma")]] double run_avx2(Arguments... arguments) {
  return Loops<32, 14>::run(arguments...);
}

template <class... Arguments>
double run_widest(Arguments... arguments) {
  static const int bytes = host_isa().vector_bytes;
  if (bytes == 64) return run_avx512(arguments...);
  return bytes == 32 ? run_avx2(arguments...) : Loops<16, 14>::run(arguments...);
}
#else
template <class... Arguments>
double run_widest(Arguments... arguments) {
  return Loops<16, 24>::run(arguments...);
}
#endif

}  // namespace

double run_arithmetic(Arithmetic kind, int64_t steps) { return run_widest(kind, steps); }

double run_sweep(Writes writes, std::span<std::byte> buffer, int64_t passes) {
  return run_widest(writes, buffer, passes);
}

}  // namespace sunward
