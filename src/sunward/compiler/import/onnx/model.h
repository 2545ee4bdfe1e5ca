#pragma once

#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "sunward/compiler/import/inputs.h"
#include "sunward/core/base/files.h"

// An ONNX model as plain values, so that only the reader needs protobuf.

namespace sunward::onnx {

constexpr int64_t kNewestOpset = 29;
/// With every call of a function expanded.
constexpr int64_t kMaxNodes = 500'000;
/// Of branches and function calls together.
constexpr int kMaxNesting = 24;

using Names = std::vector<std::string>;
struct Body;

/// In a function, stands for the attribute of this name at the call.
struct AttributeReference {
  std::string name;
};

/// monostate is a kind of attribute that no supported operator takes.
using Attribute =
    std::variant<std::monostate, int64_t, double, std::string, Dims, std::vector<double>, Names,
                 Array, std::shared_ptr<const Body>, AttributeReference>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct Operation {
  std::string name;
  /// Such as "Conv", or outside the standard domain "com.example.Thing" and "local.F:overload".
  std::string op;
  Names inputs;  ///< An empty name is an input or output that is left out.
  Names outputs;
  Attributes attributes;
  bool is_left_out = false;  ///< See left_out.h.

  /// Its name, or else that of its first output.
  const std::string& label() const { return name.empty() && !outputs.empty() ? outputs[0] : name; }
};

/// The main graph, a branch, or what a function does.
struct Body {
  Names inputs;
  Names outputs;
  std::vector<std::pair<std::string, Array>> constants;
  std::vector<Operation> operations;  ///< Those that the outputs need, each after what it reads.
  Names captures;                     ///< What it reads from the bodies around it.
};

struct Function {
  Body body;
  Attributes defaults;
  int64_t opset = 0;
};

struct Model {
  Body body;
  std::vector<DeclaredInput> inputs;          ///< In the order of `body.inputs`.
  std::map<std::string, Function> functions;  ///< By Operation::op.
  /// The tensors of `body` whose type and shape the file states.
  std::map<std::string, DeclaredInput> declared;
  int64_t opset = 0;
};

/// See ImportOptions for `weights_in_place`.
Model read_model(const Path& path, bool weights_in_place);

/// Orders and prunes the operations as Body promises, and finds the captures. Refuses a cycle and
/// a name that is defined twice.
void sort_operations(Body& body);

/// For a TensorProto.DataType. Throws InputError, naming it, for one that we lack.
DType element_type(int64_t code);

}  // namespace sunward::onnx
