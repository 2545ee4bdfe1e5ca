#include "sunward/compiler/import/onnx/left_out.h"

#include <algorithm>
#include <set>

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/compiler/import/stand_in.h"

namespace sunward::onnx {
namespace {

/// Its branches, or the function that it calls.
std::vector<const Body*> bodies_inside(const Model& model, const Operation& operation) {
  std::vector<const Body*> bodies;
  if (model.functions.contains(operation.op))
    bodies.push_back(&model.functions.at(operation.op).body);
  for (const auto& [name, attribute] : operation.attributes) {
    if (const auto* branch = std::get_if<std::shared_ptr<const Body>>(&attribute))
      bodies.push_back(branch->get());
  }
  return bodies;
}

std::optional<std::string> missing_operator(const Model& model, const Operation& operation) {
  if (!model.functions.contains(operation.op) && !operators().contains(operation.op) &&
      std::ranges::count(kControlOperators, operation.op) == 0)
    return operation.op;
  for (const Body* body : bodies_inside(model, operation)) {
    for (const Operation& inner : body->operations) {
      if (auto missing = missing_operator(model, inner)) return missing;
    }
  }
  return std::nullopt;
}

/// The position of an input that has a dimension of this name, and the dimension's.
std::optional<std::pair<size_t, size_t>> place_of_dim(const Model& model, const DeclaredDim& dim) {
  for (size_t input = 0; input < model.inputs.size(); ++input) {
    const auto shape = model.inputs[input].shape.value_or(std::vector<DeclaredDim>());
    if (const auto found = std::ranges::find(shape, dim); found != shape.end())
      return std::pair<size_t, size_t>(input, found - shape.begin());
  }
  return std::nullopt;
}

/// The dimensions that the file states, if each is a number or one of an input's.
std::optional<std::vector<DeclaredDim>> stated_dims(const Model& model, const std::string& name) {
  if (!model.declared.contains(name)) return std::nullopt;
  const auto& shape = model.declared.at(name).shape;
  const auto is_known = [&](const DeclaredDim& dim) {
    return std::holds_alternative<int64_t>(dim) || place_of_dim(model, dim);
  };
  return shape && std::ranges::all_of(*shape, is_known) ? shape : std::nullopt;
}

Shape stand_in_shape(const Builder& b, const Model& model, const std::string& name) {
  Shape shape;
  for (const DeclaredDim& dim : stated_dims(model, name).value_or(std::vector<DeclaredDim>())) {
    if (const auto* extent = std::get_if<int64_t>(&dim)) {
      shape.emplace_back(*extent);
    } else if (const auto place = place_of_dim(model, dim)) {
      shape.push_back(b.shape(b.graph().inputs.at(place->first)).at(place->second));
    }
  }
  return shape;
}

}  // namespace

std::vector<LeftOut> leave_out_missing(Model& model) {
  std::vector<LeftOut> left_out;
  std::set<std::string> shapeless;
  for (Operation& operation : model.body.operations) {
    Names reads = operation.inputs;
    for (const Body* body : bodies_inside(model, operation))
      std::ranges::copy(body->captures, std::back_inserter(reads));
    const std::optional<std::string> missing = missing_operator(model, operation);
    const bool follows =
        std::ranges::any_of(reads, [&](const auto& name) { return shapeless.contains(name); });
    if (!missing && !follows) continue;
    left_out.push_back({operation.label(), operation.op,
                        !missing ? "the file's value_info has no shape for what it reads"
                        : missing == operation.op ? "it is not supported"
                                                  : fmt::format("it uses {}", quote(*missing))});
    operation.is_left_out = true;
    operation.inputs = std::move(reads);
    for (const std::string& name : operation.outputs) {
      if (!name.empty() && !stated_dims(model, name)) shapeless.insert(name);
    }
  }
  return left_out;
}

Values add_stand_ins(Builder& b, const Model& model, const Operation& operation,
                     const Values& inputs) {
  std::vector<TensorId> operands;
  for (const Value& input : inputs) {
    if (const auto* id = std::get_if<TensorId>(&input)) operands.push_back(*id);
  }
  b.begin_layer(operation.label(), operation.op);
  Values results;
  for (const std::string& name : operation.outputs) {
    const DType type = model.declared.contains(name) ? model.declared.at(name).type : DType::u8;
    results.emplace_back(add_stand_in(b, operands, type, stand_in_shape(b, model, name)));
  }
  return results;
}

}  // namespace sunward::onnx
