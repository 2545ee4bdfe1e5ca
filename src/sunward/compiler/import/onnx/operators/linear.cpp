#include "sunward/core/graph/ops/linear.h"

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/solvers.h"

namespace sunward::onnx {
namespace {

TensorId matmul(Call& call) { return ops::matmul(call.builder(), call.input(0), call.input(1)); }

TensorId gemm(Call& call) {
  call.ignore({"broadcast"});  // Before opset 7.
  return ops::gemm(call.builder(), call.input(0), call.input(1), call.optional_input(2),
                   {.transpose_left = call.get_flag("transA"),
                    .transpose_right = call.get_flag("transB"),
                    .alpha = call.get_real("alpha", 1),
                    .beta = call.get_real("beta", 1)});
}

TensorId einsum(Call& call) {
  return ops::einsum(call.builder(), call.get<std::string>("equation"), call.inputs());
}

/// Each row is multiplied by the matrices of the experts that it chose.
TensorId grouped_matmul(Call& call) {
  Builder& b = call.builder();
  const bool transposed = call.get_flag("transB");
  const Shape rows = ops::expect_rank(b, "GroupedMatMul", call.input(0), 2);
  const Shape experts = ops::expect_rank(b, "GroupedMatMul", call.input(1), 3);
  const Shape choices = ops::expect_rank(b, "GroupedMatMul", call.input(2), 2);
  ops::expect_shape(b, "GroupedMatMul", "an input", rows,
                    {choices[0], experts[transposed ? 2 : 1]});
  const auto chosen = [&](size_t i) {
    return ops::widened(
        b, ops::gather(b, call.input(i), call.input(2), 0, ops::Negative::is_an_error));
  };
  TensorId result = ops::einsum(b, transposed ? "mk,msnk->msn" : "mk,mskn->msn",
                                {ops::widened(b, call.input(0)), chosen(1)});
  if (call.has_input(3)) result = ops::binary(b, result, chosen(3), Op::add);
  return ops::cast_to(b, result, call.type(0));
}

TensorId determinant(Call& call) {
  Builder& b = call.builder();
  const TensorId pivots = ops::eliminate(b, call.input(0), std::nullopt).pivots;
  return ops::cast_to(b, ops::reduce_over(b, pivots, Reducer::product, {{call.rank(0) - 2}, false}),
                      call.type(0));
}

}  // namespace

OperatorTable linear_operators() {
  return {{"Det", determinant},
          {"Einsum", einsum},
          {"Gemm", gemm},
          {"GroupedMatMul", grouped_matmul},
          {"MatMul", matmul}};
}

}  // namespace sunward::onnx
