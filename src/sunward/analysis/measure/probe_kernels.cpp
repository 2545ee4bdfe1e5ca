#include "sunward/analysis/measure/probe_kernels.h"

#include "sunward/core/base/isa.h"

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
#elif defined(__riscv)
// A compiler's own vectors have a fixed length, and those before GCC 14 have none for RVV. Nothing
// lives in vector registers across a call that the compiler cannot see into.
#define SUNWARD_RVV(code) ".option push\n.option arch, +v\n" code "\n.option pop"

/// Fourteen chains of two registers: `first` on v4, v8 and so on, and `second` on those between.
#define SUNWARD_CHAINS(element, first, second)                                                \
  __asm__ volatile(SUNWARD_RVV("vsetvli %1, zero, " element ", m2, ta, ma\n"                  \
                               ".irp n,2,4,6,8,10,12,14,16,18,20,22,24,26,28,30\n"            \
                               "vmv.v.i v\\n, 0\n.endr\n1:\n"                                 \
                               ".irp n,4,8,12,16,20,24,28\n" first " v\\n, v2, v2\n.endr\n"   \
                               ".irp n,6,10,14,18,22,26,30\n" second " v\\n, v2, v2\n.endr\n" \
                               "addi %0, %0, -1\nbgtz %0, 1b")                                \
                   : "+r"(left), "=r"(lanes))

[[gnu::noipa]] double run_widest(Arithmetic kind, int64_t steps) {
  int64_t left = steps;
  int64_t lanes = 0;
  switch (kind) {
    case Arithmetic::multiply_add_f32: SUNWARD_CHAINS("e32", "vfmacc.vv", "vfmacc.vv"); break;
    case Arithmetic::multiply_add_f64: SUNWARD_CHAINS("e64", "vfmacc.vv", "vfmacc.vv"); break;
    case Arithmetic::multiply_add_beside_add: SUNWARD_CHAINS("e32", "vfmacc.vv", "vfadd.vv"); break;
    case Arithmetic::integer_add: SUNWARD_CHAINS("e32", "vadd.vv", "vadd.vv"); break;
  }
  return static_cast<double>(steps * 14 * lanes);
}

[[gnu::noipa]] double run_widest(Writes writes, std::span<std::byte> buffer, int64_t passes) {
  const int64_t written = writes == Writes::all ? 4 : writes == Writes::half ? 2 : 0;
  const int64_t length = std::ssize(buffer) / 4;
  for (int64_t pass = 0; pass < passes; ++pass) {
    for (int64_t done = 0, words = 0; done < length; done += 4 * words) {
      std::byte* at = buffer.data() + done;
      int64_t left = (length - done) / 4;
      __asm__ volatile(
          SUNWARD_RVV("vsetvli %0, %1, e32, m4, ta, ma\n"
                      "vle32.v v4, (%3)\nvle32.v v8, (%4)\nvle32.v v12, (%5)\nvle32.v v16, (%6)\n"
                      "beqz %2, 1f\nvse32.v v4, (%3)\nvse32.v v8, (%4)\n"
                      "andi %1, %2, 4\nbeqz %1, 1f\nvse32.v v12, (%5)\nvse32.v v16, (%6)\n1:")
          : "=&r"(words), "+&r"(left)
          : "r"(written), "r"(at), "r"(at + length), "r"(at + (2 * length)), "r"(at + (3 * length))
          : "memory");
    }
  }
  return static_cast<double>(passes * length * (4 + written));
}
#else
template <class... Arguments>
double run_widest(Arguments... arguments) {
  return Loops<16, 24>::run(arguments...);
}
#endif

}  // namespace

double run_arithmetic(Arithmetic kind, int64_t steps) { return run_widest(kind, steps); }

double run_instructions(int64_t steps) {
  constexpr int kChains = 8;
  constexpr int kTurns = 4;
  int64_t chains[kChains] = {};
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 32
    for (int i = 0; i < kChains * kTurns; ++i) {
      chains[i % kChains] += step;
      __asm__ volatile("" : "+r"(chains[i % kChains]));
    }
  }
  return static_cast<double>(steps) * ((kChains * kTurns) + 2);
}

double run_sweep(Writes writes, std::span<std::byte> buffer, int64_t passes) {
  return run_widest(writes, buffer, passes);
}

}  // namespace sunward
