#include "sunward/core/graph/ops/pooling.h"

#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/shapes.h"

namespace sunward::ops {
namespace {

Shape pooled_shape(const Builder& b, TensorId x, const Window& window, Overhang overhang) {
  const Shape from = expect_window(b, "pooling", x, window);
  return joined(part(from, 0, 2), slide_extents(b, from, window, overhang));
}

Builder::Term window_term(const Builder& b, TensorId x, const Window& window, const Indices& at,
                          const Indices& taps) {
  const Tap tap = tap_of(window, b.shape(x), at, taps);
  return {b.at(x, joined(part(at, 0, 2), tap.source)), tap.inside};
}

/// How many taps of `output` read from `low` to below `high`.
Index taps_between(const WindowDim& dim, const Index& output, const Size& low, const Size& high) {
  const Index start = dim.source(output, 0);
  const Index first = max(ceil_quotient(low - start, dim.dilation), 0);
  const Index last = min((high - 1 - start) / dim.dilation, dim.size - 1);
  return last - first + 1;
}

}  // namespace

TensorId pool(Builder& b, TensorId x, Reducer reducer, const Window& window, Overhang overhang) {
  return b.reduce(
      reducer, pooled_shape(b, x, window, overhang), sizes_of(window),
      [&](const Indices& at, const Indices& taps) { return window_term(b, x, window, at, taps); });
}

Expr average_divisor(const Window& window, const Shape& shape, const Indices& at, Divisor divisor) {
  Expr count = index_value(1);
  for (size_t i = 0; i < window.size(); ++i) {
    const WindowDim& dim = window[i];
    const Index taps =
        divisor == Divisor::with_padding
            ? taps_between(dim, at[i + 2], -dim.pad_before, shape[i + 2] + dim.pad_after)
            : taps_between(dim, at[i + 2], 0, shape[i + 2]);
    count = i == 0 ? index_value(taps) : count * index_value(taps);
  }
  return count;
}

TensorId average_pool(Builder& b, TensorId x, const Window& window, Overhang overhang,
                      Divisor divisor) {
  const TensorId sum = pool(b, widened(b, x), Reducer::sum, window, overhang);
  return b.map(b.shape(sum), [&](const Indices& at) {
    const Expr count = average_divisor(window, b.shape(x), at, divisor);
    return cast(b.at(sum, at) / cast(count, b.type(sum)), b.type(x));
  });
}

TensorId adaptive_pool(Builder& b, TensorId x, Reducer reducer, const Shape& shape) {
  const Shape from = expect_rank(b, "adaptive pooling", x, shape.size());
  const auto is_even = [&](size_t i) { return from[i] == shape[i] || from[i] % shape[i] == 0; };
  Shape widest;
  for (size_t i = 0; i < shape.size(); ++i) {
    widest.push_back(from[i] == shape[i] ? 1 : (from[i] / shape[i]) + (is_even(i) ? 0 : 2));
  }
  const auto start = [&](size_t i, const Index& at) {
    return is_even(i) ? at * widest[i] : at * from[i] / shape[i];
  };
  const auto width = [&](size_t i, const Index& at) {
    return is_even(i) ? widest[i] : ceil_quotient((at + 1) * from[i], shape[i]) - start(i, at);
  };
  const TensorId wide = widened(b, x);
  const TensorId pooled = b.reduce(reducer, shape, widest, [&](Indices at, const Indices& taps) {
    Predicate inside;
    for (size_t i = 0; i < at.size(); ++i) {
      inside = inside & Predicate::below(taps[i], width(i, at[i]));
      at[i] = start(i, at[i]) + taps[i];
      inside = inside & Predicate::below(at[i], from[i]);
    }
    return Builder::Term{b.at(wide, at), inside};
  });
  return b.map(shape, [&](const Indices& at) {
    Index count = 1;
    for (size_t i = 0; i < at.size() && reducer == Reducer::sum; ++i)
      count = count * width(i, at[i]);
    return cast(b.at(pooled, at) / number(b.type(wide), count), b.type(x));
  });
}

TensorId max_pool_positions(Builder& b, TensorId x, const Window& window, Overhang overhang,
                            const Shape& strides) {
  const Shape shape = pooled_shape(b, x, window, overhang);
  const Shape sizes = sizes_of(window);
  const TensorId winner = b.reduce(
      Reducer::argmax, shape, {product(sizes)}, [&](const Indices& at, const Indices& over) {
        return window_term(b, x, window, at, unflatten(over[0], sizes));
      });
  const TensorId last_nan =
      b.reduce(Reducer::max, shape, {product(sizes)}, [&](const Indices& at, const Indices& over) {
        const auto [value, inside] = window_term(b, x, window, at, unflatten(over[0], sizes));
        const Expr tap = number(DType::i32, over[0]);
        return Builder::Term{select(apply(Op::equal, value, value), like(tap, 0), tap), inside};
      });
  return b.map(shape, [&](const Indices& at) {
    Expr position = index_value(at[0] * strides.at(0) + at[1] * strides.at(1));
    Expr rest = apply(Op::max, b.at(winner, at), cast(b.at(last_nan, at), DType::i64));
    for (size_t i = window.size(); i-- > 0;) {
      const Expr tap = apply(Op::rem, rest, index_value(sizes[i]));
      const Expr source =
          index_value(window[i].source(at[i + 2], 0)) + tap * index_value(window[i].dilation);
      position = position + source * index_value(strides.at(i + 2));
      rest = rest / index_value(sizes[i]);
    }
    return position;
  });
}

}  // namespace sunward::ops
