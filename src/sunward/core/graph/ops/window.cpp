#include "sunward/core/graph/ops/window.h"

#include "sunward/core/graph/ops/shapes.h"
#include "sunward/error.h"

namespace sunward::ops {

Shape expect_window(const Builder& b, std::string_view op, TensorId x, const Window& window) {
  for (const WindowDim& dim : window) {
    for (const int64_t value : {dim.size, dim.stride, dim.dilation}) {
      if (value >= 1 && value <= INT32_MAX) continue;
      throw InputError("{} expects sizes, strides and dilations from 1 to 2^31 - 1, found {}", op,
                       value);
    }
  }
  return expect_rank(b, op, x, window.size() + 2);
}

Shape sizes_of(const Window& window) {
  Shape sizes;
  for (const WindowDim& dim : window) sizes.emplace_back(dim.size);
  return sizes;
}

Shape slide_extents(const Builder& b, const Shape& shape, const Window& window, Overhang overhang) {
  Shape extents;
  for (size_t i = 0; i < window.size(); ++i) {
    const WindowDim& dim = window[i];
    const Size until_end = dim.pad_before + shape[i + 2];
    const Size room = until_end + dim.pad_after - dim.span();
    // A window that is kept must still start before the input ends.
    extents.push_back(overhang == Overhang::drop ? room / dim.stride + 1
                                                 : min(ceil_quotient(room, dim.stride) + 1,
                                                       ceil_quotient(until_end, dim.stride)));
    if (extents.back().range().min < 0) {
      throw ShapeError("a window of {} does not fit in an input of {}",
                       text_of(b, sizes_of(window)), text_of(b, shape));
    }
  }
  return extents;
}

Tap tap_of(const Window& window, const Shape& shape, const Indices& at, const Indices& taps) {
  Tap tap;
  for (size_t i = 0; i < window.size(); ++i) {
    const WindowDim& dim = window[i];
    tap.source.push_back(dim.source(at[i + 2], taps[i]));
    tap.inside = tap.inside & Predicate::inside(tap.source.back(), shape[i + 2]);
  }
  return tap;
}

}  // namespace sunward::ops
