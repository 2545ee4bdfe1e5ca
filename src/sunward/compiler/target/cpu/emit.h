#pragma once

#include <string>
#include <string_view>

#include "sunward/compiler/target/backend.h"

namespace sunward::cpu {

/// Prints a kernel that was lowered to `lanes`, as a file that includes "narrow.h".
KernelSource emit(const tile::Kernel& lowered, int64_t lanes);

/// The file for a kernel whose statements are `body`. `preamble` must include "prelude.h".
KernelSource make_source(const tile::Kernel& lowered, std::string_view preamble,
                         std::string_view body);

std::string_view prelude_text();
/// That header, which includes "prelude.h".
std::string_view narrow_text();

}  // namespace sunward::cpu
