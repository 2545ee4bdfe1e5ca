#pragma once

#include "sunward/compiler/import/onnx/call.h"
#include "sunward/core/graph/left_out.h"

namespace sunward::onnx {

/// Marks the operations of the main body that are or contain an operator that we lack, and those
/// that read a result of theirs whose shape the file does not state.
std::vector<LeftOut> leave_out_missing(Model& model);

/// The results of a marked operation, in a layer of their own. One of unknown shape is a scalar.
Values add_stand_ins(Builder& b, const Model& model, const Operation& operation,
                     const Values& inputs);

}  // namespace sunward::onnx
