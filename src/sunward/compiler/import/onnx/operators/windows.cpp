#include <algorithm>

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/convolution.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/pooling.h"
#include "sunward/core/graph/ops/reductions.h"

namespace sunward::onnx {
namespace {

using ops::Window;
using ops::WindowDim;

enum class AutoPad : uint8_t { none, valid, same_upper, same_lower };

AutoPad auto_pad(Call& call) {
  return call.choose<AutoPad>("auto_pad", {{"NOTSET", AutoPad::none},
                                           {"", AutoPad::none},
                                           {"VALID", AutoPad::valid},
                                           {"SAME_UPPER", AutoPad::same_upper},
                                           {"SAME_LOWER", AutoPad::same_lower}});
}

Dims list_of(Call& call, std::string_view name, size_t count, int64_t otherwise) {
  Dims values = call.find<Dims>(name).value_or(Dims());
  if (values.empty()) values.assign(count, otherwise);
  if (values.size() != count) {
    Call::refuse_attribute(name, fmt::format("has {} values, not {}", values.size(), count));
  }
  return values;
}

/// With the padding that the attribute "pads" gives.
Window explicit_window(Call& call, const Dims& sizes) {
  Window window = window_of(call, sizes);
  ops::expect_window(call.builder(), "the window", call.input(0), window);
  return window;
}

void share_padding(WindowDim& dim, const Size& total, AutoPad mode) {
  dim.pad_before = mode == AutoPad::same_upper ? total / 2 : total - total / 2;
  dim.pad_after = total - dim.pad_before;
}

Window sliding_window(Call& call, const Dims& sizes) {
  Window window = explicit_window(call, sizes);
  const AutoPad mode = auto_pad(call);
  for (size_t i = 0; i < window.size() && mode != AutoPad::none; ++i) {
    WindowDim& dim = window[i];
    const Size extent = call.shape(0)[i + 2];
    const Size reach = (ceil_quotient(extent, dim.stride) - 1) * dim.stride + dim.span();
    share_padding(dim, mode == AutoPad::valid ? 0 : max(reach - extent, 0), mode);
  }
  return window;
}

TensorId conv(Call& call) {
  return convolve(call, call.input(0), call.input(1), call.optional_input(2));
}

TensorId conv_transpose(Call& call) {
  Window window = explicit_window(call, filter_sizes(call, call.input(1)));
  const AutoPad mode = auto_pad(call);
  const Dims extra = list_of(call, "output_padding", window.size(), 0);
  const Dims wanted = list_of(call, "output_shape", window.size(), 0);
  for (size_t i = 0; i < window.size(); ++i) {
    WindowDim& dim = window[i];
    const Size extent = call.shape(0)[i + 2];
    const Size full = (extent - 1) * dim.stride + dim.span() + extra[i];
    if (wanted[i] != 0 || mode >= AutoPad::same_upper) {
      // What the output has beyond the full convolution goes at its end.
      const Size excess = full - (wanted[i] != 0 ? wanted[i] : extent * dim.stride);
      share_padding(dim, max(excess, 0), mode);
      dim.pad_after = excess - dim.pad_before;
    }
    dim.pad_after = dim.pad_after - extra[i];
  }
  return ops::transposed_convolution(call.builder(), call.input(0), call.input(1),
                                     call.optional_input(2), window, call.get_int("group", 1));
}

Window pool_window(Call& call) { return sliding_window(call, call.get<Dims>("kernel_shape")); }

ops::Overhang overhang(Call& call) {
  const bool keeps = call.get_flag("ceil_mode") && auto_pad(call) == AutoPad::none;
  return keeps ? ops::Overhang::keep : ops::Overhang::drop;
}

/// The strides of the positions that MaxPool reports. Only the spatial ones change order.
Shape position_strides(const Shape& shape, bool column_major) {
  Shape strides;
  for (size_t i = 0; i < shape.size(); ++i) {
    strides.push_back(
        product(column_major && i >= 2 ? ops::part(shape, 2, i) : ops::part(shape, i + 1)));
  }
  return strides;
}

Results max_pool(Call& call) {
  Builder& b = call.builder();
  const Window window = pool_window(call);
  const bool column_major = call.get_flag("storage_order");
  const TensorId values = ops::pool(b, call.input(0), Reducer::max, window, overhang(call));
  if (!call.wants_output(1)) return values;
  return std::vector{values,
                     ops::max_pool_positions(b, call.input(0), window, overhang(call),
                                             position_strides(call.shape(0), column_major))};
}

/// sum(|x|^p)^(1/p), where `sum` chooses the elements.
TensorId p_norm(Call& call, const std::function<TensorId(TensorId)>& sum) {
  Builder& b = call.builder();
  const double p =
      call.opset() < 2 ? call.get_real("p", 2) : static_cast<double>(call.get_int("p", 2));
  const TensorId powers = ops::unary(b, ops::widened(b, call.input(0)), [&](const Expr& x) {
    return ops::power(apply(Op::abs, x), ops::like(x, p));
  });
  return ops::unary(b, sum(powers), [&](const Expr& x) {
    return cast(ops::power(x, ops::like(x, 1 / p)), call.type(0));
  });
}

TensorId lp_pool(Call& call) {
  return p_norm(call, [&](TensorId x) {
    return ops::pool(call.builder(), x, Reducer::sum, pool_window(call), overhang(call));
  });
}

ops::Over spatial(const Call& call) { return {ops::dims_between(2, call.rank(0))}; }

TensorId global_lp_pool(Call& call) {
  return p_norm(call, [&](TensorId x) {
    return ops::reduce_over(call.builder(), x, Reducer::sum, spatial(call));
  });
}

TensorId global_average_pool(Call& call) {
  return ops::mean(call.builder(), call.input(0), spatial(call));
}

TensorId global_max_pool(Call& call) {
  return ops::reduce_over(call.builder(), call.input(0), Reducer::max, spatial(call));
}

}  // namespace

Window window_of(Call& call, const Dims& sizes) {
  const size_t rank = sizes.size();
  const Dims strides = list_of(call, "strides", rank, 1);
  const Dims dilations = list_of(call, "dilations", rank, 1);
  const Dims pads = list_of(call, "pads", 2 * rank, 0);
  Window window;
  for (size_t i = 0; i < rank; ++i) {
    window.push_back({sizes[i], strides[i], dilations[i], pads[i], pads[rank + i]});
  }
  return window;
}

Dims filter_sizes(Call& call, TensorId weight) {
  const Shape shape = ops::expect_min_rank(call.builder(), "convolution", weight, 3);
  Dims sizes = to_dims(ops::part(shape, 2));
  if (call.find<Dims>("kernel_shape").value_or(sizes) != sizes) {
    Call::refuse_attribute("kernel_shape", "differs from the shape of the weight");
  }
  return sizes;
}

TensorId average_pool_of(Call& call, TensorId x) {
  const bool padding_counts = call.get_flag("count_include_pad");
  const Window window = pool_window(call);
  const auto extents = [&](ops::Overhang kind) {
    return ops::slide_extents(call.builder(), call.shape(0), window, kind);
  };
  const bool is_dilated =
      std::ranges::any_of(window, [](const WindowDim& dim) { return dim.dilation > 1; });
  if (padding_counts && is_dilated && extents(overhang(call)) != extents(ops::Overhang::drop)) {
    Call::refuse_attribute("count_include_pad",
                           "is ambiguous for a dilated window that hangs over the end: ONNX's "
                           "evaluator counts that part and ONNX Runtime does not");
  }
  return ops::average_pool(call.builder(), x, window, overhang(call),
                           padding_counts ? ops::Divisor::with_padding : ops::Divisor::input_only);
}

TensorId convolve(Call& call, TensorId x, TensorId weight, std::optional<TensorId> bias) {
  const Window window = sliding_window(call, filter_sizes(call, weight));
  return ops::convolution(call.builder(), x, weight, bias, window, call.get_int("group", 1));
}

OperatorTable window_operators() {
  return {
      {"AveragePool", [](Call& call) { return average_pool_of(call, call.input(0)); }},
      {"Conv", conv},
      {"ConvTranspose", conv_transpose},
      {"GlobalAveragePool", global_average_pool},
      {"GlobalLpPool", global_lp_pool},
      {"GlobalMaxPool", global_max_pool},
      {"LpPool", lp_pool},
      {"MaxPool", max_pool},
  };
}

}  // namespace sunward::onnx
