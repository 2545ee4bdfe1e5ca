// Special functions, bits and searches, in both dialects.

#include "sunward/core/graph/ops/special.h"

#include "sunward/compiler/import/traced/operators.h"
#include "sunward/core/graph/ops/bits.h"
#include "sunward/core/graph/ops/patches.h"
#include "sunward/core/graph/ops/search.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::traced {
namespace {

TensorId inverse_erf(Call& call) { return ops::inverse_erf(call.builder(), converted(call)); }

TensorId reinterpreted(Call& call) {
  return ops::bit_cast(call.builder(), call.tensor(0), call.type());
}

TensorId next_after(Call& call) {
  const TensorId x = converted(call);
  return ops::next_after(call.builder(), x, call.operand(1, call.type()));
}

Operator log_cumulative_sum_exp(Key dim) {
  return [dim](Call& call) {
    Builder& b = call.builder();
    if (call.rank_of(0) == 0) return call.tensor(0);
    const auto turned = [&](TensorId x) {
      return call.flag("reverse") ? ops::flip(b, x, call.dim(dim)) : x;
    };
    return turned(ops::log_cumulative_sum_exp(b, turned(call.tensor(0)), call.dim(dim)));
  };
}

TensorId search_sorted(Call& call) {
  if (call.has("sorter")) throw InputError("a sorter is not supported; sort the sequence first");
  const DType type = parse_dtype(call.text("promoted")).value();
  const bool is_right = call.flag("right") || (call.has("side") && call.text("side") == "right");
  const TensorId sorted = call.operand(0, type);
  return ops::search_sorted(call.builder(), sorted, call.operand(1, type),
                            is_right ? ops::Side::right : ops::Side::left);
}

TensorId overlap_add(Call& call) {
  const size_t dim = ops::dim_of(call.integer("dim"), call.shape().size());
  return ops::overlap_add(call.builder(), call.tensor(0), dim, call.integer("step"),
                          call.shape()[dim]);
}

TensorId deformable_convolution(Call& call) {
  const Shape filter = call.shape_of("weight");
  ops::Window window;
  for (const std::string side : {"_h", "_w"}) {
    const Size padding = call.size("pad" + side);
    window.push_back({filter.at(window.size() + 2).value(), call.integer("stride" + side),
                      call.integer("dilation" + side), padding, padding});
  }
  const auto masks = call.flag("use_mask") ? call.optional_tensor("mask") : std::nullopt;
  return ops::deformable_convolution(call.builder(), call.tensor(0), call.tensor("weight"),
                                     call.tensor("bias"), window, call.integer("groups"),
                                     {call.tensor("offset"), masks, call.integer("offset_groups")});
}

}  // namespace

OperatorRows aten_special_operators() {
  return {
      {"lgamma.default", unary(ops::log_gamma)},
      {"digamma.default", unary(ops::digamma)},
      {"erfinv.default", inverse_erf},
      {"logcumsumexp.default", log_cumulative_sum_exp("dim")},
      {"view.dtype", reinterpreted},
      {"nextafter.default", next_after},
      {"_neg_view.default", unary([](const Expr& x) { return -x; })},
      {"searchsorted.Tensor searchsorted.Scalar", search_sorted},
      {"unfold_backward.default", overlap_add},
      {"torchvision.deform_conv2d.default", deformable_convolution},
  };
}

OperatorRows jaxpr_special_operators() {
  return {
      {"lgamma", unary(ops::log_gamma)},
      {"erf_inv", inverse_erf},
      {"cumlogsumexp", log_cumulative_sum_exp("axis")},
      {"bitcast_convert_type", reinterpreted},
      {"nextafter", next_after},
  };
}

}  // namespace sunward::traced
