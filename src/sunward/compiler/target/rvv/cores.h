#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace sunward::rvv {

/// A RISC-V core to tune for. The code runs on any other that has RV64GCV too.
struct Core {
  std::string_view name;  ///< As LLVM has it.
  int64_t vector_bits = 128;
  double hertz = 0;            ///< 0 if LLVM has no model of it.
  int64_t l2_bytes = 1 << 19;  ///< For each core.

  int64_t lanes() const { return vector_bits / 32; }
  bool has_model() const { return hertz > 0; }
};

std::span<const Core> known_cores();

/// Takes any letter case. "rv64gcv" is no core in particular. "native" is this computer's if it is
/// a RISC-V, and otherwise the first known one. Throws InputError, listing the choices.
Core find_core(std::string_view name);

}  // namespace sunward::rvv
