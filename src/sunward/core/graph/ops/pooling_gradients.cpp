// Each input gathers from the windows that cover it, so that no two threads write to one place.

#include <cmath>

#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/gradients.h"
#include "sunward/core/graph/ops/shapes.h"

namespace sunward::ops {
namespace {

/// Numbers the places within a window's span, in row-major order.
Expr place_number(const Window& window, const Indices& offsets) {
  Shape spans;
  for (const WindowDim& dim : window) spans.push_back(dim.span());
  return number(DType::f32, flatten(offsets, spans));
}

/// What the window of `output` gives to the input at these offsets from its first tap.
using WindowShare = std::function<Expr(const Indices& output, const Indices& offsets)>;

TensorId sum_over_covering_windows(Builder& b, const Shape& shape, const Shape& pooled,
                                   const Window& window, const WindowShare& share) {
  Shape most;
  for (const WindowDim& dim : window) most.push_back(ceil_quotient(dim.span(), dim.stride));
  return b.reduce(Reducer::sum, shape, most, [&](const Indices& at, const Indices& back) {
    Indices output = part(at, 0, 2);
    Indices offsets;
    Predicate covers;
    for (size_t i = 0; i < window.size(); ++i) {
      const WindowDim& dim = window[i];
      const Index padded = at[i + 2] + dim.pad_before;
      output.push_back((padded / dim.stride) - back[i]);
      offsets.push_back((padded % dim.stride) + (back[i] * dim.stride));
      covers = covers & Predicate::inside(output.back(), pooled[i + 2]) &
               Predicate::below(offsets.back(), dim.span());
    }
    return Builder::Term{share(output, offsets), covers};
  });
}

/// The `place_number` of each window's first maximum, or its negative for the last NaN.
TensorId winning_places(Builder& b, TensorId x, const Shape& pooled, const Window& window) {
  const auto over_windows = [&](Reducer reducer, const auto& term) {
    return b.reduce(reducer, pooled, sizes_of(window), [&](const Indices& at, const Indices& taps) {
      const Tap tap = tap_of(window, b.shape(x), at, taps);
      return Builder::Term{term(b.at(x, joined(part(at, 0, 2), tap.source)), at, taps), tap.inside};
    });
  };
  const TensorId top = over_windows(
      Reducer::max, [](const Expr& value, const Indices&, const Indices&) { return value; });
  return over_windows(Reducer::min, [&](const Expr& value, const Indices& at, Indices taps) {
    for (size_t i = 0; i < taps.size(); ++i) taps[i] = taps[i] * window[i].dilation;
    const Expr place = place_number(window, taps);
    return select(apply(Op::equal, value, b.at(top, at)), place,
                  select(is_nan(value), -place, like(place, HUGE_VAL)));
  });
}

}  // namespace

TensorId max_pool_gradient(Builder& b, TensorId gradient, TensorId x, const Window& window) {
  const Shape pooled = b.shape(gradient);
  const TensorId winners = winning_places(b, x, pooled, window);
  return sum_over_covering_windows(
      b, b.shape(x), pooled, window, [&](const Indices& output, const Indices& offsets) {
        const Expr winner = apply(Op::abs, b.at(winners, output));
        const Expr share = b.at(gradient, output);
        return select(apply(Op::equal, winner, place_number(window, offsets)), share,
                      like(share, 0));
      });
}

TensorId sum_pool_gradient(Builder& b, TensorId gradient, const Shape& shape,
                           const Window& window) {
  return sum_over_covering_windows(
      b, shape, b.shape(gradient), window,
      [&](const Indices& output, const Indices&) { return b.at(gradient, output); });
}

TensorId average_pool_gradient(Builder& b, TensorId gradient, const Shape& shape,
                               const Window& window, Divisor divisor) {
  const TensorId wide = widened(b, gradient);
  const TensorId shares = b.map(b.shape(wide), [&](const Indices& at) {
    return b.at(wide, at) / cast(average_divisor(window, shape, at, divisor), b.type(wide));
  });
  return cast_to(b, sum_pool_gradient(b, shares, shape, window), b.type(gradient));
}

TensorId adaptive_average_gradient(Builder& b, TensorId gradient, const Shape& shape) {
  const Shape pooled = b.shape(gradient);
  const TensorId wide = widened(b, gradient);
  const auto is_even = [&](size_t i) { return shape[i] == pooled[i] || shape[i] % pooled[i] == 0; };
  const auto even_width = [&](size_t i) {
    return shape[i] == pooled[i] ? 1 : shape[i] / pooled[i];
  };
  Shape most;
  for (size_t i = 0; i < shape.size(); ++i)
    most.push_back(is_even(i) ? 1 : ceil_quotient(pooled[i], shape[i]) + 1);
  const TensorId sums = b.reduce(Reducer::sum, shape, most, [&](Indices at, const Indices& ahead) {
    Predicate covers;
    Index count = 1;
    for (size_t i = 0; i < at.size(); ++i) {
      if (is_even(i)) {
        at[i] = at[i] / even_width(i);
        count = count * even_width(i);
        continue;
      }
      const Index output = (at[i] * pooled[i] / shape[i]) + ahead[i];
      const Index start = output * shape[i] / pooled[i];
      covers = covers & Predicate::below(output, pooled[i]) & Predicate::at_least(at[i], start);
      count = count * (ceil_quotient((output + 1) * shape[i], pooled[i]) - start);
      at[i] = output;
    }
    return Builder::Term{b.at(wide, at) / number(b.type(wide), count), covers};
  });
  return cast_to(b, sums, b.type(gradient));
}

}  // namespace sunward::ops
