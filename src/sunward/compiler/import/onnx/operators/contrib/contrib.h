#pragma once

#include "sunward/compiler/import/onnx/operators.h"

// ONNX Runtime's own operators, which its optimisers and quantisers write. Their names here lack
// the domain, com.microsoft.

namespace sunward::onnx {

OperatorTable contrib_attention_operators();
OperatorTable contrib_expert_operators();
OperatorTable contrib_layer_operators();
OperatorTable contrib_quantized_operators();

/// Places among the inputs.
struct QuantizedInput {
  size_t values = 0;
  size_t scale = 0;
  size_t zero_point = 0;
};
/// The product of two quantised matrices, as f32.
TensorId dequantized_product(Call& call, QuantizedInput left, QuantizedInput right);

/// x plus the input, if there is one.
TensorId plus_input(Call& call, TensorId x, size_t input);
/// Refuses the call if it has any of these inputs, given with their names.
void refuse_inputs(const Call& call, const std::map<size_t, std::string_view>& inputs);

}  // namespace sunward::onnx
