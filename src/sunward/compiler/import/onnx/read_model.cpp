#include <set>

#include "sunward/compiler/import/onnx/model.h"
#include "sunward/compiler/import/onnx/parse.h"
#include "sunward/compiler/import/onnx/read_tensor.h"
#include "sunward/error.h"

namespace sunward::onnx {
namespace {

template <class T>
using Repeated = google::protobuf::RepeatedPtrField<T>;

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

std::string full_name(const std::string& domain, const std::string& name,
                      const std::string& overload) {
  return (is_standard(domain) ? "" : domain + ".") + name +
         (overload.empty() ? "" : ":" + overload);
}

int64_t standard_opset(const Repeated<proto::OperatorSetIdProto>& imports, int64_t otherwise) {
  for (const proto::OperatorSetIdProto& entry : imports) {
    if (!is_standard(entry.domain())) continue;
    if (entry.version() >= 1 && entry.version() <= kNewestOpset) return entry.version();
    throw InputError("the model uses opset {}; export it with one from 11 to {}", entry.version(),
                     kNewestOpset);
  }
  return otherwise;
}

DeclaredDim read_dim(const proto::TensorShapeProto::Dimension& dim, const std::string& input,
                     size_t place) {
  if (dim.has_dim_value() && dim.dim_value() >= 0) return dim.dim_value();
  const std::string& name = dim.dim_param();
  const bool unnamed = name.empty() || name == "?" || name == "None";
  return unnamed ? fmt::format("{}.{}", input, place) : name;
}

DeclaredInput read_input(const proto::ValueInfoProto& info) {
  if (!info.type().has_tensor_type()) {
    throw InputError("the input {} is not a tensor; export the model with tensors for inputs",
                     quote(info.name()));
  }
  const proto::TypeProto::Tensor& type = info.type().tensor_type();
  DeclaredInput input{info.name(), element_type(type.elem_type())};
  if (!type.has_shape()) return input;
  auto& shape = input.shape.emplace();
  for (const auto& dim : type.shape().dim())
    shape.push_back(read_dim(dim, info.name(), shape.size()));
  return input;
}

void read_declared(const Repeated<proto::ValueInfoProto>& infos, Model& model) {
  for (const proto::ValueInfoProto& info : infos) {
    try {
      if (info.type().tensor_type().has_shape()) model.declared[info.name()] = read_input(info);
    } catch (const InputError&) {
      continue;  // It has a type that we lack, and so is as good as undeclared.
    }
  }
}

class Reader {
 public:
  explicit Reader(const Path& path) : external_(path) {}

  Body read_graph(proto::GraphProto& graph, const std::vector<RawData>& raw_weights = {}) {
    Body body;
    for (proto::TensorProto& tensor : *graph.mutable_initializer()) {
      const RawData raw = raw_weights.empty() ? RawData() : raw_weights.at(body.constants.size());
      body.constants.emplace_back(tensor.name(), read_tensor(tensor, external_, raw));
    }
    for (proto::SparseTensorProto& tensor : *graph.mutable_sparse_initializer()) {
      body.constants.emplace_back(tensor.values().name(), read_tensor(tensor, external_));
    }
    // Older exporters list weights as inputs too.
    std::set<std::string_view> weights;
    for (const auto& [name, data] : body.constants) weights.insert(name);
    for (const proto::ValueInfoProto& input : graph.input()) {
      if (!weights.contains(input.name())) body.inputs.push_back(input.name());
    }
    for (const proto::ValueInfoProto& output : graph.output())
      body.outputs.push_back(output.name());
    read_operations(*graph.mutable_node(), body);
    return body;
  }

  Function read_function(proto::FunctionProto& source, int64_t model_opset) {
    Function function{.defaults = read_attributes(*source.mutable_attribute_proto()),
                      .opset = standard_opset(source.opset_import(), model_opset)};
    function.body.inputs.assign(source.input().begin(), source.input().end());
    function.body.outputs.assign(source.output().begin(), source.output().end());
    read_operations(*source.mutable_node(), function.body);
    return function;
  }

 private:
  void read_operations(Repeated<proto::NodeProto>& nodes, Body& body) {
    if (nodes.size() > kMaxNodes) {
      throw InputError("the model is past the limit of {} nodes; split it", kMaxNodes);
    }
    for (proto::NodeProto& node : nodes) {
      body.operations.push_back({node.name(),
                                 full_name(node.domain(), node.op_type(), node.overload()),
                                 {node.input().begin(), node.input().end()},
                                 {node.output().begin(), node.output().end()},
                                 read_attributes(*node.mutable_attribute())});
    }
    sort_operations(body);
  }

  Attributes read_attributes(Repeated<proto::AttributeProto>& sources) {
    Attributes attributes;
    for (proto::AttributeProto& source : sources)
      attributes[source.name()] = read_attribute(source);
    return attributes;
  }

  Attribute read_attribute(proto::AttributeProto& source) {
    using Kind = proto::AttributeProto;
    if (!source.ref_attr_name().empty()) return AttributeReference{source.ref_attr_name()};
    switch (source.type()) {
      case Kind::INT: return source.i();
      case Kind::FLOAT: return static_cast<double>(source.f());
      case Kind::STRING: return source.s();
      case Kind::INTS: return Dims(source.ints().begin(), source.ints().end());
      case Kind::FLOATS: return std::vector<double>(source.floats().begin(), source.floats().end());
      case Kind::STRINGS: return Names(source.strings().begin(), source.strings().end());
      case Kind::TENSOR: return read_tensor(*source.mutable_t(), external_);
      case Kind::SPARSE_TENSOR: return read_tensor(*source.mutable_sparse_tensor(), external_);
      case Kind::GRAPH: return std::make_shared<const Body>(read_graph(*source.mutable_g()));
      default: return {};
    }
  }

  ExternalData external_;
};

}  // namespace

Model read_model(const Path& path, bool weights_in_place) {
  const MappedFile file = map_file(path);
  auto [source, spans] = parse_model(file, path);
  std::vector<RawData> raw_weights;
  for (const std::string_view bytes : spans) {
    raw_weights.push_back({bytes, file, weights_in_place});
  }
  Reader reader(path);
  Model model{.body = reader.read_graph(*source.mutable_graph(), raw_weights),
              .opset = standard_opset(source.opset_import(), kNewestOpset)};
  const std::set<std::string_view> inputs(model.body.inputs.begin(), model.body.inputs.end());
  for (const proto::ValueInfoProto& input : source.graph().input()) {
    if (inputs.contains(input.name())) model.inputs.push_back(read_input(input));
  }
  read_declared(source.graph().value_info(), model);
  read_declared(source.graph().output(), model);
  for (proto::FunctionProto& function : *source.mutable_functions()) {
    model.functions[full_name(function.domain(), function.name(), function.overload())] =
        reader.read_function(function, model.opset);
  }
  return model;
}

}  // namespace sunward::onnx
