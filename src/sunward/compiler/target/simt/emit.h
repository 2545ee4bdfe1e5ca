#pragma once

#include "sunward/compiler/target/backend.h"
#include "sunward/compiler/target/simt/dialect.h"

namespace sunward::simt {

/// The kernel's `state`: a byte that it sets if an index from data is out of range, and from this
/// offset on the `scratch_bytes` of every task.
constexpr int64_t kScratchStart = 256;

/// What every file of source starts with.
constexpr std::string_view kIncludes = "#include \"prelude.h\"\n#include \"scalars.h\"\n";

/// Prints a kernel that was lowered for a device. Its parameters are the buffers, `state`, and each
/// size as an i64. It is launched as one row of tasks.
KernelSource emit(tile::Kernel lowered, const Dialect& dialect);

std::string_view scalars_text();

}  // namespace sunward::simt
