#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace sunward {

enum class Architecture : uint8_t { x86_64, aarch64, riscv64 };

/// An instruction-set level that code can be built for.
struct Isa {
  std::string_view name;  ///< As `--cpu` takes it: x86-64-v3, armv8-a, rv64gcv and so on.
  Architecture architecture = Architecture::x86_64;
  std::string_view vector_name;  ///< SSE4.2, AVX2, AVX-512, NEON, RVV
  int vector_bytes = 0;          ///< For RVV, the least.
  int vector_registers = 0;
  bool has_fma = false;
  /// What code built for it needs: on x86 as __builtin_cpu_supports names them, and on RISC-V the
  /// letters of extensions.
  std::vector<std::string_view> features;

  int lanes() const { return vector_bytes / 4; }  ///< Of fp32.
};

std::span<const Isa> known_isas();
/// Takes any letter case and the aliases native, avx2, avx512, neon, aarch64 and arm64.
/// Throws InputError, listing the choices.
const Isa& find_isa(std::string_view name);
/// The highest level that this CPU runs.
const Isa& host_isa();
bool host_runs(const Isa& isa);
/// The bytes in one of this CPU's vector registers.
int host_vector_bytes();

/// C++ for the function `bool runs_here()`, which does what host_runs does.
std::string runs_here_source(const Isa& isa);

}  // namespace sunward
