#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace sunward {

enum class Architecture : uint8_t { x86_64, aarch64, riscv64 };

/// The widening products of narrow integers that a CPU has.
enum class DotProducts : uint8_t {
  none,
  pairs,         ///< Of i16, and with saturation of u8 by i8: pmaddwd and pmaddubsw.
  mixed_bytes,   ///< Of four u8 by four i8: VNNI.
  signed_bytes,  ///< Of four i8 by four i8: sdot.
};

/// What multiplies whole blocks of narrow operands.
enum class MatrixUnit : uint8_t { none, i8mm, amx };

/// A machine's instructions for narrow types.
struct NarrowUnits {
  DotProducts integers = DotProducts::none;
  bool has_bf16_dots = false;
  MatrixUnit matrix = MatrixUnit::none;
};

/// An instruction-set level that code can be built for.
struct Isa {
  std::string_view name;  ///< As `--cpu` takes it: x86-64-v3, armv8-a, rv64gcv and so on.
  Architecture architecture = Architecture::x86_64;
  std::string_view vector_name;  ///< SSE4.2, AVX2, AVX-512, NEON, RVV
  int vector_bytes = 0;          ///< For RVV, the least.
  int vector_registers = 0;
  bool has_fma = false;
  /// What code built for it needs: on x86 as __builtin_cpu_supports names them, and elsewhere
  /// as the bits that Linux has for them.
  std::vector<std::string_view> features;
  NarrowUnits narrow;
  /// Set if it is a level with an extension for narrow types: the compiler's flags for that.
  std::vector<std::string_view> extension_flags;

  /// The level, without such an extension.
  std::string_view march() const { return name.substr(0, name.find('+')); }
  int lanes() const { return vector_bytes / 4; }  ///< Of fp32.
};

std::span<const Isa> known_isas();
/// Takes any letter case and the aliases native, avx2, avx512, neon, aarch64 and arm64.
/// Throws InputError, listing the choices.
const Isa& find_isa(std::string_view name);
/// The highest level that this CPU runs.
const Isa& host_isa();
/// That level with the extension that this CPU has for products of integers, or of bf16 too. AMX is
/// never chosen, since no kernel has run on it.
const Isa& extended_host_isa(bool for_bf16);
bool host_runs(const Isa& isa);
/// The bytes in one of this CPU's vector registers.
int host_vector_bytes();

/// C++ for the function `bool runs_here()`, which does what host_runs does.
std::string runs_here_source(const Isa& isa);

}  // namespace sunward
