#pragma once

#include "sunward/compiler/import/onnx/model.h"

// Checks made before anything is built, so that a refusal is quick and complete.

namespace sunward::onnx {

/// Refuses a model past kMaxNodes or kMaxNesting, and so also a function that calls itself.
void check_limits(const Model& model);

/// Refuses `body` with a list of all the operators that we lack, in it and in the functions that it
/// calls. Its branches count only once they are taken.
void check_operators(const Model& model, const Body& body);

}  // namespace sunward::onnx
