#include "sunward/graph/ops/linear.h"

#include "sunward/import/onnx/operators.h"

namespace sunward::onnx {
namespace {

TensorId matmul(Call& call) { return ops::matmul(call.builder(), call.input(0), call.input(1)); }

TensorId gemm(Call& call) {
  return ops::gemm(call.builder(), call.input(0), call.input(1), call.optional_input(2),
                   {.transpose_left = call.get_flag("transA"),
                    .transpose_right = call.get_flag("transB"),
                    .alpha = call.get_real("alpha", 1),
                    .beta = call.get_real("beta", 1)});
}

TensorId einsum(Call& call) {
  return ops::einsum(call.builder(), call.get<std::string>("equation"), call.inputs());
}

}  // namespace

OperatorTable linear_operators() {
  return {{"Einsum", einsum}, {"Gemm", gemm}, {"MatMul", matmul}};
}

}  // namespace sunward::onnx
