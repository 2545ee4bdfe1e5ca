#include "sunward/compiler/import/traced/aten_windows.h"

#include "sunward/compiler/import/traced/operators.h"
#include "sunward/core/graph/ops/convolution.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/grid_sample.h"
#include "sunward/core/graph/ops/pooling.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::traced {
namespace {

/// One value stands for all dimensions.
int64_t setting(const Call& call, std::string_view name, size_t dim, int64_t otherwise) {
  const Dims values = call.integers(name);
  return values.empty() ? otherwise : values.at(values.size() == 1 ? 0 : dim);
}

ops::WindowDim window_dim(const Call& call, size_t dim, int64_t size) {
  const int64_t padding = setting(call, "padding", dim, 0);
  return {size, setting(call, "stride", dim, size), setting(call, "dilation", dim, 1), padding,
          padding};
}

TensorId convolution(Call& call) {
  return (call.flag("transposed") ? ops::transposed_convolution : ops::convolution)(
      call.builder(), call.tensor(0), call.tensor("weight"), call.optional_tensor("bias"),
      convolution_window(call), call.integer("groups"));
}

/// A pooling of `rank` spatial dimensions.
struct Pooling {
  Pooling(const Call& call, size_t rank)
      : overhang(call.flag("ceil_mode") ? ops::Overhang::keep : ops::Overhang::drop),
        x(with_batch(call, 0, rank)),
        window(pooling_window(call, rank)) {}

  ops::Overhang overhang;
  TensorId x;
  ops::Window window;
};

Operator max_pool(size_t rank) {
  return [rank](Call& call) {
    Builder& b = call.builder();
    const auto [overhang, x, window] = Pooling(call, rank);
    Results results{ops::reshape(b, ops::pool(b, x, Reducer::max, window, overhang), call.shape())};
    if (!call.wants(1)) return results;
    Shape strides{0, 0};
    for (size_t dim = 0; dim < rank; ++dim)
      strides.push_back(product(ops::part(b.shape(x), dim + 3)));
    results.push_back(
        ops::reshape(b, ops::max_pool_positions(b, x, window, overhang, strides), call.shape()));
    return results;
  };
}

Operator average_pool(size_t rank) {
  return [rank](Call& call) {
    Builder& b = call.builder();
    const auto [overhang, x, window] = Pooling(call, rank);
    if (call.has("divisor_override")) {
      const TensorId sum = ops::pool(b, ops::widened(b, x), Reducer::sum, window, overhang);
      const TensorId divisor = call.operand("divisor_override", b.type(sum));
      return ops::reshape(b, ops::binary(b, sum, divisor, Op::div), call.shape());
    }
    const ops::Divisor divisor =
        call.flag("count_include_pad") ? ops::Divisor::with_padding : ops::Divisor::input_only;
    return ops::reshape(b, ops::average_pool(b, x, window, overhang, divisor), call.shape());
  };
}

Operator adaptive_pool(Reducer reducer) {
  return [reducer](Call& call) {
    return ops::adaptive_pool(call.builder(), call.tensor(0), reducer, call.shape());
  };
}

/// The kernel for volumes takes NaN for a point past the end, and skips what lies outside.
TensorId volume_grid(Call& call, ops::Outside outside) {
  constexpr double kFar = 4;
  return ops::unary(call.builder(), call.tensor("grid"), [&](const Expr& x) {
    if (outside == ops::Outside::zeros) {
      return select(ops::is_nan(x), ops::like(x, kFar), ops::clamp(x, -kFar, kFar));
    }
    // Reflecting an infinity gives NaN.
    const Expr folded = outside == ops::Outside::reflection ? apply(Op::sub, x, x) : x;
    return select(ops::is_nan(folded), ops::like(x, 1), x);
  });
}

TensorId grid_sample(Call& call) {
  using enum ops::Interpolation;
  using enum ops::Outside;
  const ops::GridOptions options{
      std::array{linear, nearest, cubic}.at(call.integer("interpolation_mode")),
      std::array{zeros, border, reflection}.at(call.integer("padding_mode")),
      call.flag("align_corners")};
  const bool is_volume = call.rank_of(0) == 5 && options.interpolation != cubic;
  const TensorId grid = is_volume ? volume_grid(call, options.outside) : call.tensor("grid");
  return ops::grid_sample(call.builder(), call.tensor(0), grid, options);
}

}  // namespace

ops::Window convolution_window(const Call& call) {
  const Shape filter = call.shape_of("weight");
  ops::Window window;
  for (size_t dim = 0; dim + 2 < filter.size(); ++dim) {
    ops::WindowDim& own = window.emplace_back(window_dim(call, dim, filter[dim + 2].value()));
    if (call.flag("transposed"))
      own.pad_after = own.pad_after - setting(call, "output_padding", dim, 0);
  }
  return window;
}

ops::Window pooling_window(const Call& call, size_t rank) {
  ops::Window window;
  for (size_t dim = 0; dim < rank; ++dim)
    window.push_back(window_dim(call, dim, setting(call, "kernel_size", dim, 1)));
  return window;
}

TensorId with_batch(const Call& call, Key key, size_t rank) {
  const TensorId x = call.tensor(key);
  return call.rank_of(key) == rank + 2 ? x : ops::unsqueeze(call.builder(), x, {0});
}

OperatorRows aten_window_operators() {
  return {
      {"convolution.default", convolution},
      {"max_pool1d.default max_pool1d_with_indices.default", max_pool(1)},
      {"max_pool2d_with_indices.default", max_pool(2)},
      {"max_pool3d_with_indices.default", max_pool(3)},
      {"avg_pool1d.default", average_pool(1)},
      {"avg_pool2d.default", average_pool(2)},
      {"avg_pool3d.default", average_pool(3)},
      {"adaptive_avg_pool1d.default adaptive_avg_pool2d.default adaptive_avg_pool3d.default "
       "_adaptive_avg_pool2d.default _adaptive_avg_pool3d.default",
       adaptive_pool(Reducer::sum)},
      {"adaptive_max_pool2d.default adaptive_max_pool3d.default", adaptive_pool(Reducer::max)},
      {"grid_sampler_2d.default grid_sampler_3d.default", grid_sample},
  };
}

}  // namespace sunward::traced
