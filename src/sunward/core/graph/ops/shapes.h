#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sunward/core/graph/builder.h"
#include "sunward/error.h"

// What the operator builders share. They throw InputError for operands that do not fit, naming the
// operator, what was expected and what was found.

namespace sunward::ops {

/// Operands whose shapes do not fit, so that the source would refuse them too.
class ShapeError : public InputError {
 public:
  using InputError::InputError;

  /// With the first sizes in which two shapes differ.
  ShapeError about(const Shape& a, const Shape& b) &&;

  /// Two sizes that had to be equal, if that was the fault.
  std::optional<std::pair<Size, Size>> unequal;
};

/// Places in a shape.
using DimList = std::vector<size_t>;

/// "[batch, 3, 224]", with the model's own names for size symbols.
std::string text_of(const Builder& b, const Shape& shape);

/// Counts a negative `axis` from the end.
size_t dim_of(int64_t axis, size_t rank);
/// `dim_of` for each, refusing repeats.
DimList dims_of(const Dims& axes, size_t rank);
/// `first` up to below `last`.
DimList dims_between(size_t first, size_t last);
bool contains(const DimList& dims, size_t dim);

/// Shape and Indices are one type, so these serve both.
Indices part(const Indices& all, size_t first, size_t last);
Indices part(const Indices& all, size_t first);
Indices pick(const Indices& all, const DimList& dims);
Indices joined(Indices front, const Indices& back);
Indices replaced(Indices all, size_t dim, const Index& value);

/// These return the tensor's shape.
Shape expect_rank(const Builder& b, std::string_view op, TensorId x, size_t rank);
Shape expect_min_rank(const Builder& b, std::string_view op, TensorId x, size_t rank);
/// `what` names the operand, as in "a bias".
void expect_shape(const Builder& b, std::string_view op, std::string_view what, const Shape& found,
                  const Shape& expected);

/// NumPy's rule. A size symbol matches only itself and 1.
Shape broadcast_shapes(const Builder& b, const Shape& left, const Shape& right);
void expect_broadcast(const Builder& b, std::string_view op, const Shape& from, const Shape& to);
/// The last of `at`, with 0 where `shape` has 1.
Indices broadcast_indices(const Shape& shape, const Indices& at);
/// The element of `x` that broadcasts to `at`. A constant of one element is inlined.
Expr broadcast_at(const Builder& b, TensorId x, const Indices& at);

/// The constant `value` in the type of `x`.
inline Expr like(const Expr& x, double value) { return constant(x.type(), value); }
/// An index as a value of any type.
inline Expr number(DType type, const Index& index) { return cast(index_value(index), type); }

}  // namespace sunward::ops
