#pragma once

#include <string>
#include <string_view>

#include "sunward/compiler/target/backend.h"

namespace sunward::cpu {

/// Prints a kernel that was lowered to `lanes`, as a file that includes `header_texts`.
KernelSource emit(const tile::Kernel& lowered, int64_t lanes);

/// The file for a kernel whose statements are `body`. `preamble` must include "prelude.h".
KernelSource make_source(const tile::Kernel& lowered, std::string_view preamble,
                         std::string_view body);

std::string_view prelude_text();
/// That header and the two for vectors of narrow types, by name.
std::map<std::string, std::string_view> header_texts();

}  // namespace sunward::cpu
