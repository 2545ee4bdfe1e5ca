#pragma once

#include "sunward/compiler/import/traced/call.h"
#include "sunward/core/graph/ops/window.h"

// How ATen's operators with windows, and their backward operators, describe those.

namespace sunward::traced {

ops::Window convolution_window(const Call& call);
/// For `rank` spatial dimensions, as the next.
ops::Window pooling_window(const Call& call, size_t rank);
/// An argument of a pooling, which need not have a batch, with one.
TensorId with_batch(const Call& call, Key key, size_t rank);

}  // namespace sunward::traced
