#pragma once

#include <functional>

#include "sunward/compiler/import/onnx/call.h"

// The operators that have bodies.

namespace sunward::onnx {

/// Adds one run of a body to the graph.
using BodyRunner = std::function<Values(const Values& inputs)>;

/// For a condition that is not known at import.
Values run_if(Call& call, const BodyRunner& then_branch, const BodyRunner& else_branch);
Values run_loop(Call& call, KnownValues& known, const BodyRunner& body);
Values run_scan(Call& call, const BodyRunner& body);

}  // namespace sunward::onnx
