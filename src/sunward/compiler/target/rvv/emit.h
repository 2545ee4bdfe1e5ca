#pragma once

#include <string_view>

#include "sunward/compiler/target/backend.h"

namespace sunward::rvv {

/// Prints a kernel from tile::strip_mine, as a file that includes "rvv.h".
KernelSource emit(const tile::Kernel& lowered);

/// That header, which includes "prelude.h".
std::string_view header_text();

}  // namespace sunward::rvv
