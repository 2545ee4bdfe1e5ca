#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "sunward/compiler/import/inputs.h"
#include "sunward/compiler/import/onnx.h"
#include "sunward/core/graph/interpreter.h"
#include "sunward/error.h"
#include "sunward_onnx.pb.h"

namespace sunward {

namespace proto = onnx::proto;
using Names = std::vector<std::string>;
using Reals = std::vector<double>;

/// Adds a node with one output to a graph or a function.
template <class Body>
proto::NodeProto& add_node(Body& body, const std::string& op, const Names& inputs,
                           const std::string& output) {
  proto::NodeProto& node = *body.add_node();
  node.set_op_type(op);
  for (const std::string& input : inputs) node.add_input(input);
  node.add_output(output);
  return node;
}

inline proto::AttributeProto& add_attribute(proto::NodeProto& node, const std::string& name,
                                            proto::AttributeProto::AttributeType type) {
  proto::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(type);
  return attribute;
}

inline void set_int(proto::NodeProto& node, const std::string& name, int64_t value) {
  add_attribute(node, name, proto::AttributeProto::INT).set_i(value);
}

inline Reals reals_of(const Array& array) {
  Reals values(array.size());
  for (int64_t i = 0; i < array.size(); ++i) values[i] = array.real_at(i);
  return values;
}

template <class... Texts>
auto mentions(const Texts&... texts) {
  return testing::AllOf(testing::HasSubstr(texts)...);
}

/// A model under construction, whose one output is "y", and a folder to save it in.
class OnnxTest : public testing::Test {
 protected:
  OnnxTest() {
    model.set_ir_version(10);
    model.add_opset_import()->set_version(18);
    graph().add_output()->set_name("y");
  }

  proto::GraphProto& graph() { return *model.mutable_graph(); }

  proto::NodeProto& node(const std::string& op, const Names& inputs,
                         const std::string& output = "y") {
    return add_node(graph(), op, inputs, output);
  }

  void input(const std::string& name, const std::vector<DeclaredDim>& dims) {
    proto::ValueInfoProto& info = *graph().add_input();
    info.set_name(name);
    auto& type = *info.mutable_type()->mutable_tensor_type();
    type.set_elem_type(proto::TensorProto::FLOAT);
    auto& shape = *type.mutable_shape();
    for (const DeclaredDim& dim : dims) {
      if (const auto* text = std::get_if<std::string>(&dim)) {
        shape.add_dim()->set_dim_param(*text);
      } else {
        shape.add_dim()->set_dim_value(std::get<int64_t>(dim));
      }
    }
  }

  proto::TensorProto& weight(const std::string& name, int type, const Dims& dims) {
    proto::TensorProto& tensor = *graph().add_initializer();
    tensor.set_name(name);
    tensor.set_data_type(type);
    for (const int64_t dim : dims) tensor.add_dims(dim);
    return tensor;
  }

  void integers(const std::string& name, const Dims& dims, const Dims& values) {
    weight(name, proto::TensorProto::INT64, dims)
        .mutable_int64_data()
        ->Add(values.begin(), values.end());
  }

  proto::FunctionProto& function(const std::string& name) {
    proto::FunctionProto& added = *model.add_functions();
    added.set_name(name);
    added.add_input("in");
    added.add_output("out");
    return added;
  }

  Graph import(const ImportOptions& options = {}) {
    write_file(path, model.SerializeAsString());
    return import_onnx(path, options);
  }

  Reals run(const std::vector<Array>& inputs = {}) {
    return reals_of(interpret(import(), inputs).at(0));
  }

  /// The message with which a file of these bytes is refused.
  std::string refusal_of(const std::string& bytes, const ImportOptions& options = {}) {
    write_file(path, bytes);
    try {
      import_onnx(path, options);
    } catch (const InputError& error) {
      return error.what();
    }
    return "accepted";
  }

  std::string refusal(const ImportOptions& options = {}) {
    return refusal_of(model.SerializeAsString(), options);
  }

  proto::ModelProto model;
  TemporaryFolder folder;
  Path path = folder.path() / "model.onnx";
};

}  // namespace sunward
