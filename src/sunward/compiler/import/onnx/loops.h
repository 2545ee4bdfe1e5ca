#pragma once

#include <functional>

#include "sunward/compiler/import/onnx/call.h"

// Loops are unrolled, so their number of steps must be known at import.

namespace sunward::onnx {

/// Adds one run of a body to the graph.
using BodyRunner = std::function<Values(const Values& inputs)>;

Values unroll_loop(Call& call, KnownValues& known, const BodyRunner& body);
Values unroll_scan(Call& call, const BodyRunner& body);

}  // namespace sunward::onnx
