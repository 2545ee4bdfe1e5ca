#include <algorithm>

#include "sunward/core/graph/index.h"
#include "sunward/error.h"

namespace sunward {

Axes make_axes(const std::string& prefix, const Shape& shape) {
  Axes axes;
  for (const Size& extent : shape) axes.push_back({prefix + std::to_string(axes.size()), extent});
  return axes;
}

Indices indices_of(const Axes& axes) {
  Indices indices;
  for (const Axis& axis : axes) indices.push_back(axis.index());
  return indices;
}

Shape extents_of(const Axes& axes) {
  Shape shape;
  for (const Axis& axis : axes) shape.push_back(axis.extent);
  return shape;
}

Substitution assign(const Axes& axes, const Indices& values) {
  Substitution substitution;
  for (size_t i = 0; i < axes.size(); ++i) substitution[axes[i].name] = values.at(i);
  return substitution;
}

Indices substitute(const Indices& indices, const Substitution& values) {
  Indices result;
  for (const Index& index : indices) result.push_back(index.substitute(values));
  return result;
}

Shape to_shape(const std::vector<int64_t>& dims) { return {dims.begin(), dims.end()}; }

std::vector<int64_t> to_dims(const Shape& shape) {
  std::vector<int64_t> dims;
  for (const Size& extent : shape) dims.push_back(extent.value());
  return dims;
}

Size product(const Shape& shape) {
  Size result = 1;
  for (const Size& extent : shape) result = result * extent;
  return result;
}

Index flatten(const Indices& indices, const Shape& shape) {
  if (indices.size() != shape.size()) {
    throw InputError("{} indices are given for {} dimensions", indices.size(), shape.size());
  }
  Index offset = 0;
  for (size_t i = 0; i < shape.size(); ++i) offset = (offset * shape[i]) + indices[i];
  return offset.recombined();
}

Indices unflatten(const Index& offset, const Shape& shape) {
  Indices indices(shape.size());
  if (product(shape) == 0) return indices;
  Size stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    const Index position = offset / stride;
    indices[i] = i == 0 && shape[i] != 1 ? position : position % shape[i];
    stride = stride * shape[i];
  }
  return indices;
}

}  // namespace sunward
