#pragma once

#include <string_view>
#include <vector>

#include "sunward/core/graph/builder.h"

namespace sunward::ops {

/// How a window slides along one spatial dimension.
struct WindowDim {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Size pad_before;
  Size pad_after;

  /// From the first tap to the last, both included.
  Size span() const { return Size(size - 1) * dilation + 1; }
  /// The place in the unpadded input that a tap of an output reads.
  Index source(const Index& output, const Index& tap) const {
    return output * stride + tap * dilation - pad_before;
  }
};

/// One for each dimension of an input [batch, channels, spatial...] after the first two.
using Window = std::vector<WindowDim>;

/// Whether a last window that hangs over the padded input gives an output.
enum class Overhang : uint8_t { drop, keep };

/// Checks the window itself, and that `x` has its rank. Returns the shape of `x`.
Shape expect_window(const Builder& b, std::string_view op, TensorId x, const Window& window);
Shape sizes_of(const Window& window);
/// The spatial extents of the output, for an input of `shape`.
Shape slide_extents(const Builder& b, const Shape& shape, const Window& window,
                    Overhang overhang = Overhang::drop);

/// The spatial indices that one tap reads, and where they are inside the input.
struct Tap {
  Indices source;
  Predicate inside;
};

/// `shape` is the input's and `at` is in the output; both start with batch and channel.
Tap tap_of(const Window& window, const Shape& shape, const Indices& at, const Indices& taps);

}  // namespace sunward::ops
