#pragma once

#include <string>
#include <string_view>

#include "sunward/tile/kernel.h"

namespace sunward::cpu {

/// One C++ file, which includes "prelude.h" and defines
///
///     extern "C" int <symbol>(void* const* arguments, char* scratch, long task);
///
/// If the kernel has sizes, its last argument points to them, as 64-bit integers.
/// It runs one task, with `scratch_bytes` of its own aligned to 64. It returns 0, or 1 if an
/// index that came from data was out of range.
struct KernelSource {
  std::string symbol;  ///< The same for the same code.
  std::string text;
  int64_t scratch_bytes = 0;
  Size tasks = 1;
};

/// Prints a kernel that was lowered to `lanes`.
KernelSource emit(const tile::Kernel& lowered, int64_t lanes);

/// The function `long name(const long* sizes)`, which also needs the prelude.
std::string emit_formula(const std::string& name, const Size& formula,
                         const std::vector<std::string>& sizes);

std::string_view prelude_text();

}  // namespace sunward::cpu
