#include "sunward/core/graph/ops/shapes.h"

#include <algorithm>
#include <numeric>

#include "sunward/error.h"

namespace sunward::ops {

ShapeError ShapeError::about(const Shape& a, const Shape& b) && {
  const auto [left, right] = std::ranges::mismatch(a, b);
  if (a.size() == b.size() && left != a.end()) unequal = {*left, *right};
  return std::move(*this);
}

std::string text_of(const Builder& b, const Shape& shape) {
  Substitution names;
  for (const SizeSymbol& symbol : b.graph().symbols) {
    names[symbol.variable] = Index::symbol(printable(symbol.name), symbol.range);
  }
  std::string text;
  for (const Size& size : shape) text += (text.empty() ? "" : ", ") + size.substitute(names).text();
  return "[" + text + "]";
}

size_t dim_of(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) {
    throw ShapeError("axis {} is outside a tensor of {} dimensions", axis, rank);
  }
  return axis < 0 ? axis + count : axis;
}

DimList dims_of(const Dims& axes, size_t rank) {
  if (rank > kMaxRank) {
    throw InputError("a tensor has {} dimensions; the limit is {}", rank, kMaxRank);
  }
  DimList dims;
  for (const int64_t axis : axes) {
    const size_t dim = dim_of(axis, rank);
    if (contains(dims, dim)) throw InputError("axis {} is given twice", axis);
    dims.push_back(dim);
  }
  return dims;
}

DimList dims_between(size_t first, size_t last) {
  DimList dims(last - std::min(first, last));
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

bool contains(const DimList& dims, size_t dim) { return std::ranges::count(dims, dim) > 0; }

Indices part(const Indices& all, size_t first, size_t last) {
  return pick(all, dims_between(first, last));
}

Indices part(const Indices& all, size_t first) { return part(all, first, all.size()); }

Indices pick(const Indices& all, const DimList& dims) {
  Indices picked;
  picked.reserve(dims.size());
  for (const size_t dim : dims) picked.push_back(all.at(dim));
  return picked;
}

Indices joined(Indices front, const Indices& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Indices replaced(Indices all, size_t dim, const Index& value) {
  all.at(dim) = value;
  return all;
}

Shape expect_rank(const Builder& b, std::string_view op, TensorId x, size_t rank) {
  Shape shape = b.shape(x);
  if (shape.size() != rank) {
    throw ShapeError("{} expects {} dimensions, found {}", op, rank, text_of(b, shape));
  }
  return shape;
}

Shape expect_min_rank(const Builder& b, std::string_view op, TensorId x, size_t rank) {
  Shape shape = b.shape(x);
  if (shape.size() < rank) {
    throw ShapeError("{} expects at least {} dimensions, found {}", op, rank, text_of(b, shape));
  }
  return shape;
}

void expect_shape(const Builder& b, std::string_view op, std::string_view what, const Shape& found,
                  const Shape& expected) {
  if (found == expected) return;
  throw ShapeError("{} expects {} of shape {}, found {}", op, what, text_of(b, expected),
                   text_of(b, found))
      .about(found, expected);
}

Shape broadcast_shapes(const Builder& b, const Shape& left, const Shape& right) {
  const bool left_is_longer = left.size() >= right.size();
  Shape result = left_is_longer ? left : right;
  const Shape& other = left_is_longer ? right : left;
  for (size_t i = 0; i < other.size(); ++i) {
    Size& size = result[result.size() - other.size() + i];
    if (size == 1) size = other[i];
    if (other[i] != 1 && other[i] != size) {
      throw ShapeError("the shapes {} and {} do not broadcast together", text_of(b, left),
                       text_of(b, right))
          .about({other[i]}, {size});
    }
  }
  return result;
}

void expect_broadcast(const Builder& b, std::string_view op, const Shape& from, const Shape& to) {
  if (broadcast_shapes(b, from, to) == to) return;
  throw ShapeError("{} expects a shape that broadcasts to {}, found {}", op, text_of(b, to),
                   text_of(b, from));
}

Indices broadcast_indices(const Shape& shape, const Indices& at) {
  Indices indices(shape.size());
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != 1) indices[i] = at.at(at.size() - shape.size() + i);
  }
  return indices;
}

Expr broadcast_at(const Builder& b, TensorId x, const Indices& at) {
  const Tensor& tensor = b.graph().tensor(x);
  if (tensor.data && tensor.data->size() == 1) return constant(tensor.type, tensor.data->at(0));
  return b.at(x, broadcast_indices(tensor.shape, at));
}

}  // namespace sunward::ops
