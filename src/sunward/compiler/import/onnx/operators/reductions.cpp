#include "sunward/core/graph/ops/reductions.h"

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/special.h"

namespace sunward::onnx {
namespace {

ops::Over reduced_dims(Call& call) {
  const Dims axes = call.find_integers("axes", 1).value_or(Dims());
  const bool all = !call.get_flag("noop_with_empty_axes") && axes.empty();
  return {all ? ops::dims_between(0, call.rank(0)) : ops::dims_of(axes, call.rank(0)),
          call.get_flag("keepdims", true)};
}

/// finish(reducer(term(x))). Roots and logarithms of integers are taken in f64.
Operator reduction(Reducer reducer, const ops::UnaryFormula& term = {},
                   std::optional<Op> finish = {}) {
  return [=](Call& call) {
    Builder& b = call.builder();
    const DType type = call.type(0);
    if (!finish) return ops::reduce_over(b, call.input(0), reducer, reduced_dims(call), term);
    const TensorId total =
        ops::reduce_over(b, ops::widened(b, call.input(0)), reducer, reduced_dims(call), term);
    return ops::unary(b, total, [&](const Expr& x) {
      return cast(apply(*finish, is_float(type) ? x : cast(x, DType::f64)), type);
    });
  };
}

Expr square(const Expr& x) { return x * x; }
Expr magnitude(const Expr& x) { return apply(Op::abs, x); }

TensorId mean(Call& call) { return ops::mean(call.builder(), call.input(0), reduced_dims(call)); }

TensorId log_sum_exp(Call& call) {
  return ops::log_sum_exp(call.builder(), call.input(0), reduced_dims(call));
}

Operator position_of(Reducer reducer) {
  return [reducer](Call& call) {
    const size_t dim = call.get_axis(0, call.rank(0));
    const bool keep = call.get_flag("keepdims", true);
    if (call.shape(0)[dim] == 0) throw InputError("expected elements to choose from, found none");
    return call.get_flag("select_last_index")
               ? ops::last_extreme(call.builder(), call.input(0), reducer, dim, keep)
               : ops::reduce_over(call.builder(), call.input(0), reducer, {{dim}, keep});
  };
}

Operator cumulative(Reducer reducer) {
  return [reducer](Call& call) {
    return ops::cumulative(call.builder(), call.input(0), reducer,
                           ops::dim_of(call.size(1).value(), call.rank(0)),
                           {call.get_flag("exclusive"), call.get_flag("reverse")});
  };
}

TensorId log_cumulative_sum_exp(Call& call) {
  return ops::log_cumulative_sum_exp(call.builder(), call.input(0), call.get_axis(0, call.rank(0)));
}

}  // namespace

OperatorTable reduction_operators() {
  return {
      {"ArgMax", position_of(Reducer::argmax)},
      {"ArgMin", position_of(Reducer::argmin)},
      {"CumProd", cumulative(Reducer::product)},
      {"CumSum", cumulative(Reducer::sum)},
      {"LogCumSumExp", log_cumulative_sum_exp},
      {"ReduceL1", reduction(Reducer::sum, magnitude)},
      {"ReduceL2", reduction(Reducer::sum, square, Op::sqrt)},
      {"ReduceLogSum", reduction(Reducer::sum, {}, Op::log)},
      {"ReduceLogSumExp", log_sum_exp},
      {"ReduceMax", reduction(Reducer::max)},
      {"ReduceMean", mean},
      {"ReduceMin", reduction(Reducer::min)},
      {"ReduceProd", reduction(Reducer::product)},
      {"ReduceSum", reduction(Reducer::sum)},
      {"ReduceSumSquare", reduction(Reducer::sum, square)},
  };
}

}  // namespace sunward::onnx
