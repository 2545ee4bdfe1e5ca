
#include "sunward/compiler/import/onnx/operators/contrib/contrib.h"

#include "sunward/core/graph/ops/elementwise.h"

namespace sunward::onnx {

OperatorTable contrib_operators() {
  OperatorTable all;
  for (const auto family : {contrib_attention_operators, contrib_expert_operators,
                            contrib_layer_operators, contrib_quantized_operators}) {
    for (const auto& [name, build] : family()) all["com.microsoft." + name] = build;
  }
  return all;
}

TensorId plus_input(Call& call, TensorId x, size_t input) {
  if (!call.has_input(input)) return x;
  Builder& b = call.builder();
  return ops::binary(b, x, ops::cast_to(b, call.input(input), b.type(x)), Op::add);
}

void refuse_inputs(const Call& call, const std::map<size_t, std::string_view>& inputs) {
  for (const auto& [place, name] : inputs) {
    if (call.has_input(place)) throw InputError("its input {} is not supported", quote(name));
  }
}

}  // namespace sunward::onnx
