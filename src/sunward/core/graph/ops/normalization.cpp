#include "sunward/core/graph/ops/normalization.h"

#include <limits>

#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/views.h"
#include "sunward/error.h"

namespace sunward::ops {
namespace {

Expr square(const Expr& x) { return x * x; }

Expr exp_of_difference(const Expr& x, const Expr& y) { return apply(Op::exp, x - y); }

Expr inverse_root(const Expr& variance, double epsilon) {
  return reciprocal(apply(Op::sqrt, variance + like(variance, epsilon)));
}

/// centred * factor * scale + shift, in `type`.
TensorId rescale(Builder& b, TensorId centred, TensorId factor, const Affine& affine, DType type) {
  const Shape shape = b.shape(centred);
  return b.map(shape, [&](const Indices& at) {
    const auto parameter = [&](TensorId id) {
      expect_broadcast(b, "normalisation", b.shape(id), shape);
      return cast(broadcast_at(b, id, at), b.type(centred));
    };
    Expr value = b.at(centred, at) * parameter(factor);
    if (affine.scale) value = value * parameter(*affine.scale);
    if (affine.shift) value = value + parameter(*affine.shift);
    return cast(value, type);
  });
}

/// Views parameters of shape [channels] as `shape`, which lines them up for broadcasting.
Affine aligned(Builder& b, Affine affine, const Size& channels, const Shape& shape) {
  for (std::optional<TensorId>* parameter : {&affine.scale, &affine.shift}) {
    if (!*parameter) continue;
    expect_shape(b, "normalisation", "a parameter", b.shape(**parameter), {channels});
    *parameter = reshape(b, **parameter, shape);
  }
  return affine;
}

Affine per_channel(Builder& b, TensorId x, const Affine& affine) {
  const Shape shape = expect_min_rank(b, "normalisation", x, 2);
  return aligned(b, affine, shape[1], joined({shape[1]}, Shape(shape.size() - 2, 1)));
}

}  // namespace

TensorId softmax(Builder& b, TensorId x, const DimList& dims, EmptyRow empty) {
  const TensorId wide = widened(b, x);
  const TensorId top = reduce_over(b, wide, Reducer::max, {dims});
  const TensorId terms = binary(b, wide, top, exp_of_difference);
  const TensorId sum = reduce_over(b, terms, Reducer::sum, {dims});
  // The sum is at least 1, so its reciprocal is safe, and a row needs only one.
  const TensorId scale =
      elementwise(b, {sum}, [](const std::vector<Expr>& e) { return reciprocal(e[0]); });
  return elementwise(b, {terms, scale, top}, [&](const std::vector<Expr>& e) {
    const Expr share = cast(e[0] * e[1], b.type(x));
    if (empty == EmptyRow::nan) return share;
    const Expr lowest = like(e[2], -std::numeric_limits<double>::infinity());
    return select(apply(Op::equal, e[2], lowest), like(share, 0), share);
  });
}

TensorId log_softmax(Builder& b, TensorId x, const DimList& dims) {
  const TensorId wide = widened(b, x);
  const TensorId top = reduce_over(b, wide, Reducer::max, {dims});
  const TensorId gaps = binary(b, wide, top, Op::sub);
  // The largest terms, which are 1, are kept apart so that they do not swallow the others.
  const auto is_top = [](const Expr& gap) { return apply(Op::equal, gap, like(gap, 0)); };
  const TensorId ties = reduce_over(b, gaps, Reducer::sum, {dims}, [&](const Expr& gap) {
    return select(is_top(gap), like(gap, 1), like(gap, 0));
  });
  const TensorId rest = reduce_over(b, gaps, Reducer::sum, {dims}, [&](const Expr& gap) {
    return select(is_top(gap), like(gap, 0), apply(Op::exp, gap));
  });
  const TensorId log_sum = binary(b, ties, rest, [](const Expr& count, const Expr& sum) {
    return apply(Op::log1p, count - like(sum, 1) + sum);
  });
  return binary(b, gaps, log_sum,
                [&](const Expr& gap, const Expr& total) { return cast(gap - total, b.type(x)); });
}

Normalized layer_norm(Builder& b, TensorId x, const DimList& dims, const Affine& affine,
                      double epsilon) {
  const TensorId wide = widened(b, x);
  const Expr count = number(b.type(wide), product(pick(b.shape(x), dims)));
  const TensorId centre = mean(b, wide, {dims});
  const TensorId centred = binary(b, wide, centre, Op::sub);
  const TensorId squares = reduce_over(b, centred, Reducer::sum, {dims}, square);
  const TensorId factor =
      unary(b, squares, [&](const Expr& sum) { return inverse_root(sum / count, epsilon); });
  const TensorId result = rescale(b, centred, factor, affine, b.type(x));
  return {result, centre, unary(b, squares, [&](const Expr& sum) { return sum / count; }), factor};
}

TensorId rms_norm(Builder& b, TensorId x, const DimList& dims, const Affine& affine,
                  double epsilon) {
  const TensorId wide = widened(b, x);
  const Expr count = number(b.type(wide), product(pick(b.shape(x), dims)));
  const TensorId factor =
      unary(b, reduce_over(b, wide, Reducer::sum, {dims}, square),
            [&](const Expr& sum) { return inverse_root(sum / count, epsilon); });
  return rescale(b, wide, factor, affine, b.type(x));
}

TensorId batch_norm(Builder& b, TensorId x, TensorId mean, TensorId variance, const Affine& affine,
                    double epsilon) {
  const Shape shape = expect_min_rank(b, "batch norm", x, 2);
  const Shape channels = {shape[1]};
  const DType type = b.type(x);
  const DType wide = type == DType::f64 ? type : DType::f32;
  const auto parameter = [&](TensorId id, const Indices& at) {
    expect_shape(b, "batch norm", "a parameter", b.shape(id), channels);
    return cast(b.at(id, at), wide);
  };
  const TensorId scale = b.map(channels, [&](const Indices& at) {
    const Expr factor = inverse_root(parameter(variance, at), epsilon);
    return affine.scale ? parameter(*affine.scale, at) * factor : factor;
  });
  const TensorId shift = b.map(channels, [&](const Indices& at) {
    const Expr centre = parameter(mean, at) * parameter(scale, at);
    return affine.shift ? parameter(*affine.shift, at) - centre : -centre;
  });
  return b.map(shape, [&](const Indices& at) {
    return cast(cast(b.at(x, at), wide) * b.at(scale, {at[1]}) + b.at(shift, {at[1]}), type);
  });
}

Normalized training_batch_norm(Builder& b, TensorId x, const Affine& affine, double epsilon) {
  DimList dims = dims_between(2, b.shape(x).size());
  dims.push_back(0);
  return layer_norm(b, x, dims, per_channel(b, x, affine), epsilon);
}

TensorId instance_norm(Builder& b, TensorId x, const Affine& affine, double epsilon) {
  const DimList spatial = dims_between(2, b.shape(x).size());
  return layer_norm(b, x, spatial, per_channel(b, x, affine), epsilon).result;
}

TensorId group_norm(Builder& b, TensorId x, int64_t groups, const Affine& affine, double epsilon) {
  const Shape shape = expect_min_rank(b, "group norm", x, 2);
  if (groups < 1 || shape[1] % groups != 0) {
    throw InputError("group norm expects groups that divide the channels of {}, found {}",
                     text_of(b, shape), groups);
  }
  const Shape grouped = {groups, shape[1] / groups};
  const TensorId split = reshape(b, x, joined(joined({shape[0]}, grouped), part(shape, 2)));
  const Affine parameters =
      aligned(b, affine, shape[1], joined(grouped, Shape(shape.size() - 2, 1)));
  const DimList dims = dims_between(2, shape.size() + 1);
  return reshape(b, layer_norm(b, split, dims, parameters, epsilon).result, shape);
}

TensorId local_response_norm(Builder& b, TensorId x, const LocalResponse& options) {
  const Shape shape = expect_min_rank(b, "local response norm", x, 2);
  if (options.size < 1) {
    throw InputError("local response norm expects a positive size, found {}", options.size);
  }
  const TensorId wide = widened(b, x);
  const TensorId squares =
      b.reduce(Reducer::sum, shape, {options.size}, [&](const Indices& at, const Indices& over) {
        const Index channel = at[1] + over[0] - ((options.size - 1) / 2);
        return Builder::Term{square(b.at(wide, replaced(at, 1, channel))),
                             Predicate::inside(channel, shape[1])};
      });
  return binary(b, wide, squares, [&](const Expr& value, const Expr& sum) {
    const Expr energy = scaled(sum, options.alpha / static_cast<double>(options.size));
    return cast(value / power(like(sum, options.bias) + energy, like(sum, options.beta)),
                b.type(x));
  });
}

}  // namespace sunward::ops
