#pragma once

#include <optional>

#include "sunward/core/graph/ops/shapes.h"

// Sizes that the data decides. Each is a count (see flow.h), whose range is its capacity. A call
// fails if the data takes it outside.

namespace sunward::ops {

bool is_from_data(const Builder& b, const Size& size);

/// Whether a call is to check that this size fits another, where the import cannot tell. That is so
/// if it comes from data, if a slice has cut it to a limit, or in a branch, which may be taken only
/// at some sizes.
bool is_checked_in_calls(const Builder& b, const Size& size);

/// An integer without axes, as a size. Without `most`, its capacity is the open one.
Size measure(Builder& b, const Expr& value, int64_t least, std::optional<int64_t> most);
/// The same for a value that is not negative, with the range that its formula shows.
Size measure(Builder& b, const Expr& value);
/// The element at a row-major offset of a tensor of fixed shape, if it is a number or a formula
/// that was only moved there.
std::optional<Size> known_element(const Builder& b, TensorId x, int64_t offset);
/// The same, or else a count. It is measured once, however often it is copied or asked for.
Size element_as_size(Builder& b, TensorId x, int64_t offset);

/// One end of Python's `start:end:step` over `extent` elements, in a form that clamped_stride
/// takes.
Size slice_bound(Builder& b, const Expr& place, const Size& extent, int64_t step);

/// Makes a call fail unless the sizes are equal.
void require_equal(Builder& b, const Size& left, const Size& right);
/// `x` with other formulas for its sizes. A call fails unless their values are the same.
TensorId with_shape(Builder& b, TensorId x, const Shape& shape);

/// A concatenation that writes one part after another, each with the same small kernel.
TensorId concat_in_turn(Builder& b, const std::vector<TensorId>& parts, size_t dim);

}  // namespace sunward::ops
