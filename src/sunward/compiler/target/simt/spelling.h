#pragma once

#include <string>
#include <vector>

#include "sunward/compiler/target/cpu/spelling.h"
#include "sunward/compiler/target/simt/dialect.h"

// How scalars are written in the C that CUDA and OpenCL share, with the help of scalars.h.

namespace sunward::simt {

using cpu::memory_type;
using cpu::scalar_type;

std::string literal(DType type, Scalar value);
std::string from_memory(DType type, const std::string& stored);
std::string to_memory(DType type, const std::string& value);

/// A cast, select or operation, given its operands' names. Those on f32 also suit OpenCL's vectors.
std::string formula(const Dialect& dialect, const ExprNode& node,
                    const std::vector<std::string>& operands);

}  // namespace sunward::simt
