#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace sunward {

enum class Architecture : uint8_t { x86_64, aarch64 };

/// An instruction-set level that code can be built for.
struct Isa {
  std::string_view name;  ///< As `--cpu` takes it: x86-64-v2, x86-64-v3, x86-64-v4, armv8-a.
  Architecture architecture = Architecture::x86_64;
  std::string_view vector_name;  ///< SSE4.2, AVX2, AVX-512, NEON
  int vector_bytes = 0;
  int vector_registers = 0;
  bool has_fma = false;
  /// What code built for it needs, as __builtin_cpu_supports names them; none for armv8-a.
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

}  // namespace sunward
