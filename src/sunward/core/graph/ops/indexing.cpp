#include "sunward/core/graph/ops/indexing.h"

#include "sunward/core/graph/ops/shapes.h"
#include "sunward/core/graph/ops/views.h"
#include "sunward/error.h"

namespace sunward::ops {
namespace {

Expr wrapped(const Expr& position, const Size& extent) {
  const Expr place = cast(position, DType::i64);
  return select(apply(Op::less, place, like(place, 0)), place + index_value(extent), place);
}

Expr position_at(const Builder& b, TensorId positions, const Indices& at, const Size& extent,
                 Negative negative = Negative::from_the_end) {
  if (!is_integer(b.type(positions))) {
    throw InputError("expected integer indices, found {}", numpy_name_of(b.type(positions)));
  }
  const Expr position = cast(b.at(positions, at), DType::i64);
  return negative == Negative::from_the_end ? wrapped(position, extent) : position;
}

Expr load_along(const Builder& b, TensorId x, const Indices& at, size_t dim, const Expr& position) {
  return indirect_load(x, b.type(x), replaced(at, dim, 0), {dim}, {position});
}

int64_t integer_at(const Array& array, int64_t offset) { return array.at(offset).integer; }

void expect_inside(const Array& positions, const Size& extent) {
  const int64_t limit = extent.range().max;
  for (int64_t i = 0; i < positions.size(); ++i) {
    const int64_t position = integer_at(positions, i);
    if (position >= -limit && position < limit) continue;
    throw InputError("gather expects indices from {} to {}, found {}", -limit, limit - 1, position);
  }
}

/// The step along each dimension, if `positions` is its first element plus a multiple of each.
std::optional<Dims> even_steps(const Array& positions) {
  const Dims& dims = positions.dims();
  const Dims strides = row_major_strides(dims);
  const int64_t first = integer_at(positions, 0);
  Dims steps(dims.size(), 0);
  for (size_t d = 0; d < dims.size(); ++d) {
    if (dims[d] > 1) steps[d] = integer_at(positions, strides[d]) - first;
  }
  for (int64_t i = 1; i < positions.size(); ++i) {
    size_t d = 0;  // The last dimension in which element i is not the first.
    while (i % strides[d] != 0) ++d;
    if (integer_at(positions, i) - integer_at(positions, i - strides[d]) != steps[d]) {
      return std::nullopt;
    }
  }
  return steps;
}

/// positions[at] as an index, if it is one that provably stays inside `extent`.
std::optional<Index> direct_position(const Tensor& positions, const Indices& at,
                                     const Size& extent) {
  if (!positions.data || !is_integer(positions.type) || positions.data->size() == 0) {
    return std::nullopt;
  }
  expect_inside(*positions.data, extent);
  const std::optional<Dims> steps = even_steps(*positions.data);
  if (!steps) return std::nullopt;
  Index position = integer_at(*positions.data, 0);
  for (size_t d = 0; d < at.size(); ++d) position = position + at[d] * (*steps)[d];
  if (position.range().max < 0) position = position + extent;
  if (!Predicate::inside(position, extent).always()) return std::nullopt;
  return position;
}

/// Checks that `positions` is no larger than `x` outside `dim`, and returns its shape.
Shape expect_element_positions(const Builder& b, TensorId x, TensorId positions, size_t dim) {
  const Shape from = b.shape(x);
  Shape shape = expect_rank(b, "indexing by elements", positions, from.size());
  for (size_t d = 0; d < from.size(); ++d) {
    if (d == dim || (from[d] - shape[d]).never_negative()) continue;
    throw InputError("indexing by elements expects indices no larger than {}, found {}",
                     text_of(b, from), text_of(b, shape));
  }
  return shape;
}

/// Positions whose last dimension lists the indices of `count` dimensions from `first` on.
struct IndexTuples {
  TensorId positions;
  Shape outer;
  size_t first;
  size_t count = 0;

  IndexTuples(const Builder& b, TensorId x, TensorId tuples, size_t first_dim)
      : positions(tuples),
        outer(expect_min_rank(b, "indexing by tuples", tuples, first_dim + 1)),
        first(first_dim) {
    count = outer.back().value();
    outer.pop_back();
    expect_min_rank(b, "indexing by tuples", x, first + count);
  }

  std::vector<Expr> read(const Builder& b, const Shape& indexed, const Indices& at) const {
    std::vector<Expr> tuple;
    for (size_t i = 0; i < count; ++i) {
      const Indices place = joined(part(at, 0, outer.size()), {static_cast<int64_t>(i)});
      tuple.push_back(position_at(b, positions, place, indexed[first + i]));
    }
    return tuple;
  }
};

/// Where the elements of x[subscripts] lie in x.
class Subscripted {
 public:
  Subscripted(const Builder& b, TensorId x, Subscripts subscripts)
      : b_(b),
        from_(expect_min_rank(b, "indexing", x, subscripts.size())),
        subscripts_(std::move(subscripts)) {
    subscripts_.resize(from_.size());
    DimList indexed;
    for (size_t dim = 0; dim < from_.size(); ++dim) {
      (subscripts_[dim] ? indexed : whole_).push_back(dim);
      if (!subscripts_[dim]) continue;
      if (b.type(*subscripts_[dim]) == DType::boolean) {
        throw InputError(
            "indexing by a mask gives a shape that depends on data; use where instead");
      }
      common_ = broadcast_shapes(b, common_, b.shape(*subscripts_[dim]));
    }
    // The positions' shape takes their place if they are neighbours, and otherwise comes first.
    if (!indexed.empty() && indexed.back() - indexed.front() + 1 == indexed.size())
      first_ = indexed.front();
  }

  Shape shape() const {
    const Shape kept = pick(from_, whole_);
    return joined(joined(part(kept, 0, first_), common_), part(kept, first_));
  }

  std::vector<Expr> position(const Indices& at) const {
    const Indices which = part(at, first_, first_ + common_.size());
    const Indices kept = joined(part(at, 0, first_), part(at, first_ + common_.size()));
    std::vector<Expr> position;
    for (size_t dim = 0, next = 0; dim < from_.size(); ++dim) {
      position.push_back(subscripts_[dim] ? subscript(dim, which) : index_value(kept[next++]));
    }
    return position;
  }

 private:
  Expr subscript(size_t dim, const Indices& which) const {
    const TensorId positions = subscripts_[dim].value();
    const Indices own = broadcast_indices(b_.shape(positions), which);
    const auto direct = direct_position(b_.graph().tensor(positions), own, from_[dim]);
    return direct ? index_value(*direct) : position_at(b_, positions, own, from_[dim]);
  }

  const Builder& b_;
  Shape from_;
  Subscripts subscripts_;
  DimList whole_;
  Shape common_;
  size_t first_ = 0;
};

}  // namespace

Expr element_at(const Builder& b, TensorId x, const std::vector<Expr>& position) {
  Indices direct(position.size());
  DimList dims;
  std::vector<Expr> indirect;
  for (size_t dim = 0; dim < position.size(); ++dim) {
    const ExprNode& place = *position[dim];
    if (place.kind == ExprNode::Kind::index || place.kind == ExprNode::Kind::constant) {
      direct[dim] = place.indices.empty() ? place.value.integer : place.indices[0];
    } else {
      dims.push_back(dim);
      indirect.push_back(position[dim]);
    }
  }
  return indirect_load(x, b.type(x), direct, dims, indirect);
}

TensorId scatter(Builder& b, TensorId x, TensorId updates, std::optional<Reducer> combine,
                 const std::function<std::vector<Expr>(const Indices&)>& position,
                 bool is_distinct) {
  const Axes axes = make_axes("i", b.shape(updates));
  const Indices at = indices_of(axes);
  return b.add({.axes = axes,
                .body = b.at(updates, at),
                .kind = Scatter{x, position(at), combine, is_distinct}},
               b.type(x), b.shape(x));
}

TensorId gather(Builder& b, TensorId x, TensorId positions, size_t dim, Negative negative) {
  const Shape from = expect_min_rank(b, "gather", x, dim + 1);
  const Shape inner = b.shape(positions);
  const Shape shape = joined(joined(part(from, 0, dim), inner), part(from, dim + 1));
  return b.map(shape, [&](const Indices& at) {
    const Indices which = part(at, dim, dim + inner.size());
    const Indices source = joined(joined(part(at, 0, dim), {0}), part(at, dim + inner.size()));
    if (auto direct = direct_position(b.graph().tensor(positions), which, from[dim])) {
      return b.at(x, replaced(source, dim, *direct));
    }
    return load_along(b, x, source, dim, position_at(b, positions, which, from[dim], negative));
  });
}

TensorId gather_elements(Builder& b, TensorId x, TensorId positions, size_t dim,
                         Negative negative) {
  return b.map(expect_element_positions(b, x, positions, dim), [&](const Indices& at) {
    return load_along(b, x, at, dim, position_at(b, positions, at, b.shape(x).at(dim), negative));
  });
}

TensorId gather_nd(Builder& b, TensorId x, TensorId positions, size_t batch_rank) {
  const IndexTuples tuples(b, x, positions, batch_rank);
  const Shape from = b.shape(x);
  const Shape batch = part(from, 0, batch_rank);
  const size_t end = batch_rank + tuples.count;
  expect_broadcast(b, "gather", batch, part(tuples.outer, 0, batch_rank));
  return b.map(joined(tuples.outer, part(from, end)), [&](const Indices& at) {
    Indices source = broadcast_indices(batch, part(at, 0, batch_rank));
    source.resize(end);
    return indirect_load(x, b.type(x), joined(source, part(at, tuples.outer.size())),
                         dims_between(batch_rank, end), tuples.read(b, from, at));
  });
}

TensorId scatter_elements(Builder& b, TensorId x, TensorId positions, TensorId updates, size_t dim,
                          std::optional<Reducer> combine) {
  expect_shape(b, "scatter", "updates", b.shape(updates),
               expect_element_positions(b, x, positions, dim));
  return scatter(b, x, updates, combine, [&](const Indices& at) {
    std::vector<Expr> position;
    for (const Index& index : at) position.push_back(index_value(index));
    position.at(dim) = position_at(b, positions, at, b.shape(x).at(dim));
    return position;
  });
}

TensorId scatter_nd(Builder& b, TensorId x, TensorId positions, TensorId updates,
                    std::optional<Reducer> combine) {
  const IndexTuples tuples(b, x, positions, 0);
  const Shape shape = b.shape(x);
  expect_shape(b, "scatter", "updates", b.shape(updates),
               joined(tuples.outer, part(shape, tuples.count)));
  return scatter(b, x, updates, combine, [&](const Indices& at) {
    std::vector<Expr> position = tuples.read(b, shape, at);
    for (const Index& index : part(at, tuples.outer.size())) position.push_back(index_value(index));
    return position;
  });
}

TensorId gather_subscripts(Builder& b, TensorId x, const Subscripts& subscripts) {
  const Subscripted view(b, x, subscripts);
  return b.map(view.shape(),
               [&](const Indices& at) { return element_at(b, x, view.position(at)); });
}

TensorId scatter_subscripts(Builder& b, TensorId x, const Subscripts& subscripts, TensorId values,
                            std::optional<Reducer> combine) {
  const Subscripted view(b, x, subscripts);
  return scatter(b, x, expand(b, values, view.shape()), combine,
                 [&](const Indices& at) { return view.position(at); });
}

TensorId one_hot(Builder& b, TensorId positions, const Size& depth, size_t dim, const Expr& on,
                 const Expr& off) {
  const Shape from = expect_min_rank(b, "one-hot", positions, dim);
  const Shape shape = joined(joined(part(from, 0, dim), {depth}), part(from, dim));
  return b.map(shape, [&](const Indices& at) {
    const Expr hot = wrapped(b.at(positions, joined(part(at, 0, dim), part(at, dim + 1))), depth);
    return select(apply(Op::equal, hot, index_value(at[dim])), on, off);
  });
}

TopK top_k(Builder& b, TensorId x, size_t dim, const Size& count, bool largest) {
  const Shape from = expect_min_rank(b, "top-k", x, dim + 1);
  if (!count.never_negative() || !(from[dim] - count).never_negative()) {
    throw InputError("top-k expects a count within dimension {} of {}, found {}", dim,
                     text_of(b, from), text_of(b, {count}));
  }
  const Axes axes = make_axes("i", from);
  const Shape shape = replaced(from, dim, count);
  const TensorId order =
      b.add({.axes = axes, .body = b.at(x, indices_of(axes)), .kind = Sort{dim, largest}},
            DType::i64, shape);
  const TensorId values =
      b.map(shape, [&](const Indices& at) { return load_along(b, x, at, dim, b.at(order, at)); });
  return {values, order};
}

}  // namespace sunward::ops
