#pragma once

#include <optional>

#include "sunward/compiler/import/onnx/model.h"

namespace sunward::onnx {

/// A body, and where it lies.
struct BodyPlace {
  const Body* body = nullptr;
  const Operation* owner = nullptr;  ///< The node whose attribute it is, in the outer body.
  const BodyPlace* outer = nullptr;
};

/// The most leading rows of a tensor that the model can depend on, if a slice cuts off the rest.
/// Detectors keep the best few hundred of all the boxes that survive, and need not find the others.
std::optional<int64_t> rows_read(const BodyPlace& place, const std::string& name);

}  // namespace sunward::onnx
