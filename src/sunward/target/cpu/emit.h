#pragma once

#include <string>
#include <string_view>

#include "sunward/tile/kernel.h"

namespace sunward::cpu {

/// One C++ file, which includes "prelude.h" and defines
///
///     extern "C" int <symbol>(void* const* arguments, char* scratch, long task);
///
/// That runs one task, with `scratch_bytes` of its own aligned to 64. It returns 0, or 1 if an
/// index that came from data was out of range.
struct KernelSource {
  std::string symbol;  ///< The same for the same code.
  std::string text;
  int64_t scratch_bytes = 0;
  int64_t tasks = 1;
};

/// Prints a kernel that was lowered to `lanes`.
KernelSource emit(const tile::Kernel& lowered, int64_t lanes);

std::string_view prelude_text();

}  // namespace sunward::cpu
