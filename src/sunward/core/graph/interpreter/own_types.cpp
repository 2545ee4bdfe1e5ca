#include "sunward/core/graph/interpreter/own_types.h"

#include <numeric>

#include "sunward/core/graph/interpreter.h"
#include "sunward/error.h"

namespace sunward {
namespace {

/// The same formula on f32, which rounds to a short float only at a load or a cast.
Expr computed_in_f32(const Expr& expr) {
  ExprNode node = *expr;
  for (Expr& operand : node.operands) operand = computed_in_f32(operand);
  const DType type = node.type;
  if (!is_short_float(type)) return rebuild(std::move(node));
  if (node.kind == ExprNode::Kind::cast) return cast(rebuild(std::move(node)), DType::f32);
  node.type = DType::f32;
  const Expr wide = rebuild(std::move(node));
  return expr->is_load() ? cast(cast(wide, type), DType::f32) : wide;
}

Array array_of(DType type, const Dims& dims, const std::function<Scalar(int64_t)>& element) {
  Array array(type, dims);
  for (int64_t i = 0; i < array.size(); ++i) array.set(i, element(i));
  return array;
}

Array stored_as_f32(const Array& array) {
  if (!is_short_float(array.type())) return array;
  return array_of(DType::f32, array.dims(), [&](int64_t i) { return array.at(i); });
}

}  // namespace

std::vector<Array> interpret_in_own_types(Graph graph, const std::vector<Array>& inputs) {
  if (!graph.flow.empty()) return interpret(graph, inputs);
  const std::vector<Tensor> declared = graph.tensors;
  for (Node& node : graph.nodes) node = map_expressions(std::move(node), computed_in_f32);
  for (Tensor& tensor : graph.tensors) {
    if (is_short_float(tensor.type)) tensor.type = DType::f32;
    if (tensor.data) tensor.data = stored_as_f32(*tensor.data);
  }
  std::map<TensorId, StridedValues> known;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    known[graph.inputs[i]] = {stored_as_f32(inputs.at(i)), row_major_strides(inputs[i].dims())};
  }
  const auto evaluate = [&](TensorId id) {
    const Dims dims = to_dims(declared[id].shape);
    std::vector<int64_t> offsets(element_count(dims));
    std::iota(offsets.begin(), offsets.end(), 0);
    const auto values = interpret_elements(graph, id, offsets, known, Precision::declared);
    return array_of(declared[id].type, dims, [&](int64_t i) { return values[i]; });
  };
  for (const Requirement& requirement : graph.requirements) {
    try {
      evaluate(requirement.tensor);
    } catch (const InputError&) {
      throw InputError("{}", requirement.message);
    }
  }
  std::vector<Array> outputs;
  outputs.reserve(graph.outputs.size());
  for (const TensorId id : graph.outputs) outputs.push_back(evaluate(id));
  return outputs;
}

}  // namespace sunward
