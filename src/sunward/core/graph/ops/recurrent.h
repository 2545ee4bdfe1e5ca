#pragma once

#include <optional>
#include <vector>

#include "sunward/core/graph/builder.h"

namespace sunward::ops {

enum class Cell : uint8_t { tanh, relu, gru, lstm };

/// The rows of weights and biases hold the gates one after another: reset, update and candidate for
/// a GRU; input, forget, candidate and output for an LSTM.
struct RecurrentLayer {
  Cell cell = Cell::tanh;
  TensorId input_weight = 0;   ///< [gates * hidden, inputs]
  TensorId hidden_weight = 0;  ///< [gates * hidden, outputs]
  std::optional<TensorId> input_bias;
  std::optional<TensorId> hidden_bias;
  std::optional<TensorId> projection;  ///< An LSTM's: [outputs, hidden].
  std::optional<TensorId> peepholes;   ///< An LSTM's: [3, hidden], for input, forget and output.
  std::optional<TensorId> lengths;     ///< [batch]. Later steps give zeros, and keep the state.
  bool reverse = false;
  bool reset_before_product = false;  ///< A GRU's, as in the first paper. PyTorch resets after.
};

struct Recurrence {
  TensorId outputs = 0;  ///< [time, batch, outputs]
  std::vector<TensorId> state;
};

/// `x` is [time, batch, inputs]. `state` is the last output and, for an LSTM, the cell's memory.
/// The inputs of all steps are multiplied at once.
Recurrence recur(Builder& b, TensorId x, std::vector<TensorId> state, const RecurrentLayer& layer);

}  // namespace sunward::ops
