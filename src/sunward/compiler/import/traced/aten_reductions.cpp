#include "sunward/compiler/import/traced/counted.h"
#include "sunward/compiler/import/traced/operators.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/normalization.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/views.h"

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
    if (reducer == Reducer::max || reducer == Reducer::min)
      require_elements(call, reduced_dims(call).dims);
    const TensorId wide = ops::widened(b, converted(call));
    return ops::cast_to(b, ops::reduce_over(b, wide, reducer, reduced_dims(call)), call.type());
  };
}

/// any and all. Bytes count as booleans, and an empty list of dimensions reduces none.
Operator logical_reduction(Reducer reducer) {
  return [reducer](Call& call) {
    ops::Over over = reduced_dims(call);
    if (call.has("dim")) over.dims = call.dims("dim");
    return ops::reduce_over(call.builder(), call.operand(0, DType::boolean), reducer, over);
  };
}

TensorId position_of_extreme(Call& call, Reducer reducer) {
  Builder& b = call.builder();
  require_elements(call, reduced_dims(call).dims);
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

TensorId deviations(Call& call) {
  Builder& b = call.builder();
  const TensorId wide = ops::widened(b, call.tensor(0));
  return ops::binary(b, wide, ops::mean(b, wide, {reduced_dims(call).dims}), Op::sub);
}

/// The sum of squares, over the count less the argument "correction".
TensorId mean_square(Call& call, TensorId x) {
  Builder& b = call.builder();
  const ops::Over over = reduced_dims(call);
  const TensorId squares =
      ops::reduce_over(b, x, Reducer::sum, over, [](const Expr& v) { return v * v; });
  const double correction = call.has("correction") ? call.real("correction") : 1;
  return ops::unary(b, squares, [&](const Expr& sum) {
    const Expr count = ops::number(sum.type(), product(ops::pick(call.shape_of(0), over.dims)));
    return sum / ops::relu(count - ops::like(sum, correction));
  });
}

TensorId variance(Call& call) { return mean_square(call, deviations(call)); }

/// PyTorch sums the squares in f64. Here they stay in range by a power of two, which is exact.
TensorId standard_deviation(Call& call) {
  Builder& b = call.builder();
  const TensorId gaps = deviations(call);
  const TensorId widest = ops::reduce_over(b, gaps, Reducer::max, {reduced_dims(call).dims},
                                           [](const Expr& gap) { return apply(Op::abs, gap); });
  const TensorId factor = ops::unary(b, widest, ops::factor_for_squares);
  const TensorId square = mean_square(call, ops::binary(b, gaps, factor, Op::mul));
  return ops::binary(b, square, ops::reshape(b, factor, b.shape(square)),
                     [](const Expr& x, const Expr& by) { return apply(Op::sqrt, x) / by; });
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
      {"amax.default max.default", reduction(Reducer::max)},
      {"any.default any.dim any.dims", logical_reduction(Reducer::max)},
      {"amin.default min.default", reduction(Reducer::min)},
      {"all.default all.dim all.dims", logical_reduction(Reducer::min)},
      {"max.dim", extreme_with_position(Reducer::max, Reducer::argmax)},
      {"min.dim", extreme_with_position(Reducer::min, Reducer::argmin)},
      {"argmax.default", [](Call& call) { return position_of_extreme(call, Reducer::argmax); }},
      {"argmin.default", [](Call& call) { return position_of_extreme(call, Reducer::argmin); }},
      {"mean.default mean.dim", mean},
      {"var.correction", variance},
      {"var_mean.correction", [](Call& call) { return std::vector{variance(call), mean(call)}; }},
      {"std.correction", standard_deviation},
      {"std_mean.correction",
       [](Call& call) { return std::vector{standard_deviation(call), mean(call)}; }},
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
