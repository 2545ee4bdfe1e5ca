// Products, convolutions and reductions.

#include <algorithm>

#include "sunward/compiler/import/traced/operators.h"
#include "sunward/core/graph/ops/convolution.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::traced {
namespace {

ops::DimList places(const Call& call, const std::string& name) {
  return ops::dims_of(call.integers(name), kMaxRank);
}

/// The result has the batch, then what is left of each side.
TensorId dot_general(Call& call) {
  Builder& b = call.builder();
  const std::array sides{call.operand(0, call.type()), call.operand(1, call.type())};
  const Shape depth = ops::pick(b.shape(sides[0]), places(call, "lhs_contracting"));
  return b.reduce(Reducer::sum, call.shape(), depth, [&](const Indices& at, const Indices& over) {
    size_t next = places(call, "lhs_batch").size();
    const auto element = [&](TensorId side, const std::string& name) {
      const ops::DimList batch = places(call, name + "_batch");
      const ops::DimList summed = places(call, name + "_contracting");
      Indices source(b.shape(side).size());
      for (size_t i = 0; i < batch.size(); ++i) source.at(batch[i]) = at[i];
      for (size_t i = 0; i < summed.size(); ++i) source.at(summed[i]) = over[i];
      for (size_t dim = 0; dim < source.size(); ++dim) {
        if (!ops::contains(batch, dim) && !ops::contains(summed, dim)) source[dim] = at.at(next++);
      }
      return b.at(side, source);
    };
    const Expr left = element(sides[0], "lhs");
    return Builder::Term{left * element(sides[1], "rhs")};
  });
}

ops::Window window_of(const Call& call, const Shape& sizes, std::string_view dilation) {
  const Dims padding = call.integers("padding");
  ops::Window window;
  for (size_t i = 0; i < sizes.size(); ++i) {
    window.push_back({sizes[i].value(), call.integers("window_strides").at(i),
                      call.integers(dilation).at(i), padding.at(2 * i), padding.at((2 * i) + 1)});
  }
  return window;
}

bool has_gaps(const Dims& dilation) {
  return std::ranges::any_of(dilation, [](int64_t step) { return step != 1; });
}

/// A convolution over an input with gaps is a transposed one with the weights turned round.
TensorId convolve_with_gaps(Call& call, TensorId x, TensorId weight, ops::Window window) {
  Builder& b = call.builder();
  const int64_t groups = call.integer("feature_group_count");
  const Shape filter = b.shape(weight);
  const Size outputs = filter[0] / groups;
  const TensorId turned =
      b.map(ops::joined({filter[1] * groups, outputs}, ops::part(filter, 2)), [&](Indices at) {
        std::tie(at[0], at[1]) =
            std::pair((at[0] / filter[1] * outputs) + at[1], at[0] % filter[1]);
        for (size_t dim = 2; dim < at.size(); ++dim) at[dim] = filter[dim] - 1 - at[dim];
        return b.at(weight, at);
      });
  std::vector<ops::Stride> kept;
  for (ops::WindowDim& dim : window) {
    const size_t i = kept.size();
    kept.push_back({i + 2, 0, call.shape().at(places(call, "out_spec").at(i + 2)), dim.stride});
    dim = {dim.size, call.integers("lhs_dilation").at(i), dim.dilation,
           dim.span() - 1 - dim.pad_before, dim.span() - 1 - dim.pad_after};
  }
  return ops::slice(b, ops::transposed_convolution(b, x, turned, {}, window, groups), kept);
}

TensorId general_convolution(Call& call) {
  Builder& b = call.builder();
  if (call.integer("batch_group_count") != 1) throw InputError("batch groups are not supported");
  const TensorId x = ops::transpose(b, call.operand(0, call.type()), places(call, "lhs_spec"));
  const TensorId weight = ops::transpose(b, call.operand(1, call.type()), places(call, "rhs_spec"));
  const ops::Window window = window_of(call, ops::part(b.shape(weight), 2), "rhs_dilation");
  const TensorId result =
      has_gaps(call.integers("lhs_dilation"))
          ? convolve_with_gaps(call, x, weight, window)
          : ops::convolution(b, x, weight, {}, window, call.integer("feature_group_count"));
  const ops::DimList spec = places(call, "out_spec");
  ops::DimList order(spec.size());
  for (size_t i = 0; i < spec.size(); ++i) order.at(spec[i]) = i;
  return ops::transpose(b, result, order);
}

Operator reduce_window(Reducer reducer) {
  return [reducer](Call& call) {
    Builder& b = call.builder();
    if (has_gaps(call.integers("base_dilation")))
      throw InputError("base_dilation is not supported");
    const Shape sizes = call.sizes("window_dimensions");
    const ops::Window window = window_of(call, sizes, "window_dilation");
    return b.reduce(reducer, call.shape(), sizes, [&](const Indices& at, const Indices& taps) {
      const ops::Tap tap =
          ops::tap_of(window, ops::joined({1, 1}, call.shape_of(0)), ops::joined({0, 0}, at), taps);
      return Builder::Term{b.at(call.tensor(0), tap.source), tap.inside};
    });
  };
}

Operator reduce_axes(Reducer reducer) {
  return [reducer](Call& call) {
    Builder& b = call.builder();
    return ops::reduce_over(b, ops::widened(b, call.tensor(0)), reducer,
                            {call.dims("axes"), false});
  };
}

Operator reduce_booleans(Reducer reducer) {
  return [reducer](Call& call) {
    if (call.type() != DType::boolean) throw InputError("it is supported only on booleans");
    return reduce_axes(reducer)(call);
  };
}

Operator scan_axis(Reducer reducer) {
  return [reducer](Call& call) {
    return ops::cumulative(call.builder(), call.tensor(0), reducer, call.dim("axis"),
                           {.reverse = call.flag("reverse")});
  };
}

}  // namespace

OperatorRows jaxpr_linear_operators() {
  using enum Reducer;
  return {
      {"dot_general", dot_general},
      {"conv_general_dilated", general_convolution},
      {"reduce_window_sum", reduce_window(sum)},
      {"reduce_window_max", reduce_window(max)},
      {"reduce_window_min", reduce_window(min)},
      {"reduce_sum", reduce_axes(sum)},
      {"reduce_prod", reduce_axes(product)},
      {"reduce_max", reduce_axes(max)},
      {"reduce_or", reduce_booleans(max)},
      {"reduce_min", reduce_axes(min)},
      {"reduce_and", reduce_booleans(min)},
      {"argmax", reduce_axes(argmax)},
      {"argmin", reduce_axes(argmin)},
      {"cumsum", scan_axis(sum)},
      {"cumprod", scan_axis(product)},
      {"cummax", scan_axis(max)},
      {"cummin", scan_axis(min)},
  };
}

}  // namespace sunward::traced
