// The backward operators that PyTorch has no good decomposition for. Its decompositions of the
// others, such as those of norms and losses, give the formulas that we would write.

#include "sunward/compiler/import/traced/aten_windows.h"
#include "sunward/compiler/import/traced/operators.h"
#include "sunward/core/graph/ops/gradients.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::traced {
namespace {

/// The list has a result only for each gradient that "output_mask" asks for.
Results convolution_backward(Call& call) {
  Builder& b = call.builder();
  const TensorId gradient = call.tensor(0);
  const ops::ConvolutionCall forward{call.tensor("input"), call.tensor("weight"),
                                     convolution_window(call), call.integer("groups"),
                                     call.flag("transposed")};
  const Dims is_wanted = call.integers("output_mask");
  Results results;
  if (is_wanted.at(0) != 0)
    results.push_back(ops::convolution_input_gradient(b, gradient, forward));
  if (is_wanted.at(1) != 0)
    results.push_back(ops::convolution_weight_gradient(b, gradient, forward));
  if (is_wanted.at(2) != 0) {
    ops::DimList pixels = ops::dims_between(2, call.rank_of(0));
    pixels.push_back(0);
    results.push_back(
        ops::reduce_over(b, ops::widened(b, gradient), Reducer::sum, {pixels, false}));
  }
  return results;
}

/// It needs no "indices", which would take more time to store than to find again.
Operator max_pool_backward(size_t rank) {
  return [rank](Call& call) {
    Builder& b = call.builder();
    const TensorId gradient = with_batch(call, 0, rank);
    const TensorId x = with_batch(call, "self", rank);
    return ops::reshape(b, ops::max_pool_gradient(b, gradient, x, pooling_window(call, rank)),
                        call.shape());
  };
}

Operator average_pool_backward(size_t rank) {
  return [rank](Call& call) {
    Builder& b = call.builder();
    const TensorId gradient = with_batch(call, 0, rank);
    const Shape shape = b.shape(with_batch(call, "self", rank));
    const ops::Window window = pooling_window(call, rank);
    if (call.has("divisor_override")) {
      const TensorId divisor = call.operand("divisor_override", call.type());
      const TensorId shares = ops::binary(b, gradient, divisor, Op::div);
      return ops::reshape(b, ops::sum_pool_gradient(b, shares, shape, window), call.shape());
    }
    const ops::Divisor divisor =
        call.flag("count_include_pad") ? ops::Divisor::with_padding : ops::Divisor::input_only;
    return ops::reshape(b, ops::average_pool_gradient(b, gradient, shape, window, divisor),
                        call.shape());
  };
}

TensorId adaptive_average_backward(Call& call) {
  return ops::adaptive_average_gradient(call.builder(), call.tensor(0), call.shape());
}

/// It needs neither "out" nor "logsumexp".
Results attention_backward(Call& call) {
  ops::AttentionOptions options{.mask = call.optional_tensor("attn_mask"), .hides_by_scores = true};
  if (call.has("scale")) options.scale = call.real("scale");
  if (call.flag("is_causal")) options.reach_after = 0;
  const auto [query, key, value] =
      ops::attention_gradients(call.builder(), call.tensor(0), call.tensor("query"),
                               call.tensor("key"), call.tensor("value"), options);
  return {query, key, value};
}

}  // namespace

OperatorRows aten_gradient_operators() {
  return {
      {"convolution_backward.default", convolution_backward},
      {"max_pool2d_with_indices_backward.default", max_pool_backward(2)},
      {"max_pool3d_with_indices_backward.default", max_pool_backward(3)},
      {"avg_pool2d_backward.default", average_pool_backward(2)},
      {"avg_pool3d_backward.default", average_pool_backward(3)},
      {"_adaptive_avg_pool2d_backward.default _adaptive_avg_pool3d_backward.default",
       adaptive_average_backward},
      {"_scaled_dot_product_flash_attention_for_cpu_backward.default", attention_backward},
  };
}

}  // namespace sunward::traced
