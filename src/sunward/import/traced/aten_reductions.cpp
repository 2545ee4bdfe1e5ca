#include "sunward/graph/ops/formulas.h"
#include "sunward/graph/ops/normalization.h"
#include "sunward/graph/ops/reductions.h"
#include "sunward/graph/ops/views.h"
#include "sunward/import/traced/operators.h"

namespace sunward::traced {
namespace {

/// No dimensions means all of them.
ops::Over reduced_dims(const Call& call) {
  const ops::DimList dims = call.dims("dim");
  return {dims.empty() ? ops::dims_between(0, call.rank_of(0)) : dims, call.flag("keepdim")};
}

Operator reduction(Reducer reducer) {
  return [reducer](Call& call) {
    Builder& b = call.builder();
    const TensorId wide = ops::widened(b, converted(call));
    return ops::cast_to(b, ops::reduce_over(b, wide, reducer, reduced_dims(call)), call.type());
  };
}

TensorId position_of_extreme(Call& call, Reducer reducer) {
  Builder& b = call.builder();
  const bool flat = !call.has("dim") || call.rank_of(0) == 0;
  const TensorId x =
      flat ? ops::reshape(b, call.tensor(0), {product(call.shape_of(0))}) : call.tensor(0);
  const ops::Over over{{flat ? 0 : call.dim("dim")}};
  return ops::reshape(b, ops::reduce_over(b, x, reducer, over), call.shape());
}

Operator extreme_with_position(Reducer value, Reducer position) {
  return [=](Call& call) {
    return std::vector{reduction(value)(call)[0], position_of_extreme(call, position)};
  };
}

TensorId mean(Call& call) { return ops::mean(call.builder(), converted(call), reduced_dims(call)); }

TensorId variance(Call& call) {
  Builder& b = call.builder();
  const ops::Over over = reduced_dims(call);
  const TensorId wide = ops::widened(b, call.tensor(0));
  const TensorId centred = ops::binary(b, wide, ops::mean(b, wide, {over.dims}), Op::sub);
  const TensorId squares =
      ops::reduce_over(b, centred, Reducer::sum, over, [](const Expr& x) { return x * x; });
  const double correction = call.has("correction") ? call.real("correction") : 1;
  return ops::unary(b, squares, [&](const Expr& sum) {
    const Expr count = ops::number(sum.type(), product(ops::pick(call.shape_of(0), over.dims)));
    return cast(sum / ops::relu(count - ops::like(sum, correction)), call.type());
  });
}

Operator running(Reducer reducer) {
  return [reducer](Call& call) {
    const TensorId x = converted(call);
    return call.rank_of(0) == 0 ? x : ops::cumulative(call.builder(), x, reducer, call.dim("dim"));
  };
}

}  // namespace

OperatorRows aten_reduction_operators() {
  return {
      {"sum.default sum.dim_IntList", reduction(Reducer::sum)},
      {"prod.default prod.dim_int", reduction(Reducer::product)},
      {"amax.default max.default any.default any.dim any.dims", reduction(Reducer::max)},
      {"amin.default min.default all.default all.dim all.dims", reduction(Reducer::min)},
      {"max.dim", extreme_with_position(Reducer::max, Reducer::argmax)},
      {"min.dim", extreme_with_position(Reducer::min, Reducer::argmin)},
      {"argmax.default", [](Call& call) { return position_of_extreme(call, Reducer::argmax); }},
      {"argmin.default", [](Call& call) { return position_of_extreme(call, Reducer::argmin); }},
      {"mean.default mean.dim", mean},
      {"var.correction", variance},
      {"var_mean.correction", [](Call& call) { return std::vector{variance(call), mean(call)}; }},
      {"logsumexp.default",
       [](Call& call) {
         return ops::log_sum_exp(call.builder(), converted(call), reduced_dims(call));
       }},
      {"cumsum.default", running(Reducer::sum)},
      {"cumprod.default", running(Reducer::product)},
      {"_softmax.default",
       [](Call& call) { return ops::softmax(call.builder(), converted(call), call.dims("dim")); }},
      {"_safe_softmax.default",
       [](Call& call) {
         return ops::softmax(call.builder(), converted(call), call.dims("dim"),
                             ops::EmptyRow::zeros);
       }},
      {"_log_softmax.default",
       [](Call& call) {
         return ops::log_softmax(call.builder(), converted(call), call.dims("dim"));
       }},
  };
}

}  // namespace sunward::traced
