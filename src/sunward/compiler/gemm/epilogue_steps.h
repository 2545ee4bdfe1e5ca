#pragma once

#include <functional>

#include "sunward/compiler/gemm/reader.h"

namespace sunward::gemm {

/// Reads one step, such as `relu` or `add(bias)`, and applies it to the f32 `value`. An argument
/// that is not a number or a size is left to `read_tensor`, which gives its element as an f32.
Expr read_step(Reader& reader, const Expr& value, const std::function<Expr()>& read_tensor);

}  // namespace sunward::gemm
