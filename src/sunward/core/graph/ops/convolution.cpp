#include "sunward/core/graph/ops/convolution.h"

#include <numeric>

#include "sunward/core/base/integers.h"
#include "sunward/core/graph/ops/shapes.h"
#include "sunward/error.h"

namespace sunward::ops {
namespace {

constexpr int64_t kMaxPhases = 4096;

Size per_group(const Builder& b, const Size& channels, int64_t groups) {
  if (groups < 1 || channels == 0 || channels % groups != 0) {
    throw InputError("convolution expects groups that divide the channels, found {} groups for {}",
                     groups, text_of(b, {channels}));
  }
  return channels / groups;
}

/// Before a bias, which may cancel it, a sum of short floats is not yet rounded.
DType type_of_sum(DType type, std::optional<TensorId> bias) {
  return bias && is_short_float(type) ? DType::f32 : type;
}

Expr product_in(DType type, const Expr& x, const Expr& weight) {
  return x.type() == type ? x * weight : cast(x, type) * cast(weight, type);
}

TensorId add_bias(Builder& b, TensorId x, std::optional<TensorId> bias, DType type) {
  if (!bias) return x;
  const Shape shape = b.shape(x);
  expect_shape(b, "convolution", "a bias", b.shape(*bias), {shape[1]});
  return b.map(shape, [&](const Indices& at) {
    return cast(b.at(x, at) + cast(b.at(*bias, {at[1]}), b.type(x)), type);
  });
}

/// Along one dimension, what reaches the outputs `q * stride + phase`: for t below `tap_count`,
/// tap `first_tap + t * tap_step` reads the input at `q + first_source - t * source_step`.
struct PhaseDim {
  int64_t tap_count = 0;
  int64_t first_tap = 0;
  int64_t tap_step = 1;
  int64_t first_source = 0;
  int64_t source_step = 1;
};

PhaseDim phase_dim(const WindowDim& dim, int64_t phase) {
  const int64_t common = std::gcd(dim.stride, dim.dilation);
  const int64_t tap_step = dim.stride / common;
  for (int64_t tap = 0; tap < std::min(dim.size, tap_step); ++tap) {
    const int64_t distance = (dim.pad_before + phase - tap * dim.dilation).value();
    if (distance % dim.stride != 0) continue;
    return {ceil_div(dim.size - tap, tap_step), tap, tap_step, distance / dim.stride,
            dim.dilation / common};
  }
  return {};
}

struct TransposedConvolution {
  Builder& b;
  TensorId x;
  TensorId weight;
  const Window& window;
  Size inputs_per_group;
  Size outputs_per_group;
  Shape shape;
  DType type;  ///< Of the sums.

  /// The outputs of one phase, or nothing if it has none or no tap reaches them.
  std::optional<TensorId> convolve(const Dims& phase) const {
    std::vector<PhaseDim> dims;
    Shape extents = part(shape, 0, 2);
    Shape over = {inputs_per_group};
    for (size_t i = 0; i < window.size(); ++i) {
      dims.push_back(phase_dim(window[i], phase[i]));
      extents.push_back(ceil_quotient(shape[i + 2] - phase[i], window[i].stride));
      over.emplace_back(dims[i].tap_count);
      if (over.back() == 0 || extents.back() == 0) return std::nullopt;
    }
    return b.reduce(Reducer::sum, extents, over,
                    [&](const Indices& at, const Indices& taps) { return term(dims, at, taps); });
  }

  Builder::Term term(const std::vector<PhaseDim>& dims, const Indices& at,
                     const Indices& over) const {
    const Index channel = at[1] / outputs_per_group * inputs_per_group + over[0];
    Indices in_x = {at[0], channel};
    Indices in_weight = {channel, at[1] % outputs_per_group};
    Predicate inside;
    for (size_t i = 0; i < dims.size(); ++i) {
      const PhaseDim& dim = dims[i];
      // Taps run backwards, so that the input is read forwards as in any convolution.
      const Index t = dim.tap_count - 1 - over[i + 1];
      in_x.push_back(at[i + 2] + dim.first_source - t * dim.source_step);
      in_weight.push_back(dim.first_tap + t * dim.tap_step);
      inside = inside & Predicate::inside(in_x.back(), b.shape(x)[i + 2]);
    }
    return {product_in(type, b.at(x, in_x), b.at(weight, in_weight)), inside};
  }

  /// The convolutions of all phases, in row-major order.
  std::vector<std::optional<TensorId>> convolve_phases() const {
    Shape strides;
    for (const WindowDim& dim : window) strides.emplace_back(dim.stride);
    const int64_t count = product(strides).value();
    if (count > kMaxPhases) {
      throw InputError(
          "transposed convolution expects strides whose product is at most {}, found {}",
          kMaxPhases, text_of(b, strides));
    }
    std::vector<std::optional<TensorId>> phases;
    phases.reserve(count);
    for (int64_t i = 0; i < count; ++i) phases.push_back(convolve(to_dims(unflatten(i, strides))));
    return phases;
  }

  Expr phase_element(std::optional<TensorId> phase, Indices at) const {
    if (!phase) return constant(type, 0.0);
    Predicate inside;
    for (size_t i = 2; i < at.size(); ++i) {
      at[i] = at[i] / window[i - 2].stride;
      inside = inside & Predicate::below(at[i], b.shape(*phase)[i]);
    }
    return b.graph().at(*phase, at, inside);
  }

  /// Chooses by the dimensions from `dim` on, among the phases that start with number `prefix`.
  Expr interleave(const std::vector<std::optional<TensorId>>& phases, const Indices& at, size_t dim,
                  int64_t prefix) const {
    if (dim == window.size()) return phase_element(phases[prefix], at);
    const int64_t stride = window[dim].stride;
    Expr value = interleave(phases, at, dim + 1, (prefix * stride) + stride - 1);
    for (int64_t phase = stride - 2; phase >= 0; --phase) {
      value = select(test(Predicate::at_least(phase, at[dim + 2] % stride)),
                     interleave(phases, at, dim + 1, (prefix * stride) + phase), value);
    }
    return value;
  }

  TensorId build() const {
    const auto phases = convolve_phases();
    if (phases.size() == 1 && phases.front()) return *phases.front();
    return b.map(shape, [&](const Indices& at) { return interleave(phases, at, 0, 0); });
  }
};

}  // namespace

TensorId convolution(Builder& b, TensorId x, TensorId weight, std::optional<TensorId> bias,
                     const Window& window, int64_t groups) {
  const Shape from = expect_window(b, "convolution", x, window);
  const Shape filter = expect_rank(b, "convolution", weight, from.size());
  const Size inputs_per_group = per_group(b, from[1], groups);
  const Size outputs_per_group = per_group(b, filter[0], groups);
  const Shape over = joined({inputs_per_group}, sizes_of(window));
  expect_shape(b, "convolution", "a weight", filter, joined({filter[0]}, over));
  const Shape shape = joined({from[0], filter[0]}, slide_extents(b, from, window));
  const TensorId sum =
      b.reduce(Reducer::sum, shape, over, [&](const Indices& at, const Indices& taps) {
        const Tap tap = tap_of(window, from, at, part(taps, 1));
        const Index channel = at[1] / outputs_per_group * inputs_per_group + taps[0];
        return Builder::Term{
            product_in(type_of_sum(b.type(x), bias), b.at(x, joined({at[0], channel}, tap.source)),
                       b.at(weight, joined({at[1]}, taps))),
            tap.inside};
      });
  return add_bias(b, sum, bias, b.type(x));
}

TensorId transposed_convolution(Builder& b, TensorId x, TensorId weight,
                                std::optional<TensorId> bias, const Window& window,
                                int64_t groups) {
  const Shape from = expect_window(b, "transposed convolution", x, window);
  const Shape filter = expect_rank(b, "transposed convolution", weight, from.size());
  expect_shape(b, "transposed convolution", "a weight", filter,
               joined({from[1], filter[1]}, sizes_of(window)));
  const Size inputs_per_group = per_group(b, from[1], groups);
  Shape shape = {from[0], filter[1] * groups};
  for (size_t i = 0; i < window.size(); ++i) {
    const WindowDim& dim = window[i];
    shape.push_back((from[i + 2] - 1) * dim.stride + dim.span() - dim.pad_before - dim.pad_after);
  }
  const TransposedConvolution plan{b,
                                   x,
                                   weight,
                                   window,
                                   inputs_per_group,
                                   per_group(b, shape[1], groups),
                                   shape,
                                   type_of_sum(b.type(x), bias)};
  return add_bias(b, plan.build(), bias, b.type(x));
}

}  // namespace sunward::ops
