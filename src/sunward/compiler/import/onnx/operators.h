#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>

#include "sunward/compiler/import/onnx/call.h"

namespace sunward::onnx {

/// What an operator gives, in the order of its outputs. The node may use only the first few.
struct Results {
  // NOLINTBEGIN(google-explicit-constructor): an operator just returns what its builder gave.
  Results(TensorId id) : values{id} {}
  Results(const std::vector<TensorId>& ids) : values(ids.begin(), ids.end()) {}
  Results(Value value) : values{std::move(value)} {}
  // NOLINTEND(google-explicit-constructor)

  Values values;
};

using Operator = std::function<Results(Call&)>;
using OperatorTable = std::map<std::string, Operator>;

/// Every operator but those with a body, by Operation::op: the union of the families below.
const OperatorTable& operators();

/// Those that the importer runs itself.
constexpr std::array<std::string_view, 3> kControlOperators{"If", "Loop", "Scan"};

// One file each, in operators/.
OperatorTable attention_operators();
OperatorTable creation_operators();
OperatorTable elementwise_operators();
OperatorTable indexing_operators();
OperatorTable linear_operators();
OperatorTable loss_operators();
OperatorTable normalization_operators();
OperatorTable quantization_operators();
OperatorTable random_operators();
OperatorTable recurrent_operators();
OperatorTable reduction_operators();
OperatorTable resize_operators();
OperatorTable sampling_operators();
OperatorTable selection_operators();
OperatorTable sequence_operators();
OperatorTable view_operators();
OperatorTable window_operators();

/// A Conv node's attributes, applied to these operands.
TensorId convolve(Call& call, TensorId x, TensorId weight, std::optional<TensorId> bias);

}  // namespace sunward::onnx
