#include "sunward/core/graph/ops/recurrent.h"

#include <algorithm>
#include <cctype>

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/convolution.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::onnx {
namespace {

using ops::Cell;

/// The first dimension holds gates in ONNX's order. `order` lists them as the builder wants them.
TensorId reorder_gates(Builder& b, TensorId x, const Dims& order) {
  const Size width = ops::expect_min_rank(b, "recurrent layer", x, 1)[0] / std::ssize(order);
  const std::vector<TensorId> gates = ops::split(b, x, 0, Shape(order.size(), width));
  std::vector<TensorId> parts;
  for (const int64_t gate : order) parts.push_back(gates[gate]);
  return ops::concat(b, parts, 0);
}

ops::RecurrentLayer layer_of(Call& call, Cell cell, int64_t direction) {
  Builder& b = call.builder();
  const Dims order = cell == Cell::lstm  ? Dims{0, 2, 3, 1}
                     : cell == Cell::gru ? Dims{1, 0, 2}
                                         : Dims{0};
  const auto own = [&](size_t i) { return ops::unstack(b, call.input(i), direction); };
  ops::RecurrentLayer layer{cell, reorder_gates(b, own(1), order), reorder_gates(b, own(2), order)};
  if (call.has_input(3)) {
    const TensorId both = ops::reshape(b, own(3), {2, -1});
    layer.input_bias = reorder_gates(b, ops::unstack(b, both, 0), order);
    layer.hidden_bias = reorder_gates(b, ops::unstack(b, both, 1), order);
  }
  if (call.has_input(7))
    layer.peepholes = ops::reshape(b, reorder_gates(b, own(7), {0, 2, 1}), {3, -1});
  if (cell == Cell::gru) layer.reset_before_product = !call.get_flag("linear_before_reset");
  return layer;
}

/// Nothing if all sequences are known to be whole.
std::optional<TensorId> sequence_lengths(Call& call, const Shape& shape) {
  if (!call.has_input(4)) return std::nullopt;
  ops::expect_shape(call.builder(), "recurrent layer", "lengths", call.shape(4), {shape[1]});
  const auto is_whole = [&](const Size& length) { return length == shape[0]; };
  if (call.is_known(4) && std::ranges::all_of(call.sizes(4), is_whole)) return std::nullopt;
  call.require().between(call.input(4), 0, shape[0] + 1, "a sequence's length");
  return call.input(4);
}

/// The cell that the attribute "activations" asks for in one direction.
Cell activated(Call& call, Cell cell, size_t direction) {
  call.ignore({"activation_alpha", "activation_beta"});  // No function below has a parameter.
  const Names usual = cell == Cell::lstm  ? Names{"sigmoid", "tanh", "tanh"}
                      : cell == Cell::gru ? Names{"sigmoid", "tanh"}
                                          : Names{"tanh"};
  const Names all = call.find<Names>("activations").value_or(Names());
  if (all.empty()) return cell;
  Names own;
  for (size_t i = direction * usual.size(); i < all.size() && own.size() < usual.size(); ++i) {
    for (char& c : own.emplace_back(all[i]))
      c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  if (own == usual) return cell;
  if (cell == Cell::tanh && own == Names{"relu"}) return Cell::relu;
  Call::refuse_attribute("activations", "must be the default, or Relu for an RNN");
}

std::vector<TensorId> run_recurrent(Call& call, Cell cell) {
  Builder& b = call.builder();
  call.ignore({"hidden_size", "output_sequence"});
  const bool batch_first = call.get_flag("layout");
  const auto swapped = [&](TensorId x) {
    return batch_first ? ops::transpose(b, x, {1, 0, 2}) : x;
  };
  const TensorId x = swapped(call.input(0));
  const Shape shape = ops::expect_rank(b, "recurrent layer", x, 3);
  const Size width = ops::expect_rank(b, "recurrent layer", call.input(2), 3)[2];
  if (call.get_flag("input_forget")) Call::refuse_attribute("input_forget", "is not supported");
  const std::optional<TensorId> lengths = sequence_lengths(call, shape);
  const auto reversals = call.choose<Dims>(
      "direction", {{"forward", {0}}, {"reverse", {1}}, {"bidirectional", {0, 1}}});
  std::vector<std::vector<TensorId>> parts(cell == Cell::lstm ? 3 : 2);
  for (int64_t direction = 0; direction < std::ssize(reversals); ++direction) {
    std::vector<TensorId> state;
    for (size_t i = 5; i < 4 + parts.size(); ++i) {
      state.push_back(call.has_input(i)
                          ? ops::unstack(b, swapped(call.input(i)), direction)
                          : ops::full(b, {shape[1], width}, constant(call.type(0), 0.0)));
    }
    ops::RecurrentLayer layer = layer_of(call, activated(call, cell, direction), direction);
    layer.lengths = lengths;
    layer.reverse = reversals[direction] != 0;
    const ops::Recurrence run = ops::recur(b, x, state, layer);
    parts[0].push_back(run.outputs);
    for (size_t i = 0; i < state.size(); ++i) parts[i + 1].push_back(run.state[i]);
  }
  const ops::DimList order = batch_first ? ops::DimList{2, 1, 0, 3} : ops::DimList{1, 0, 2, 3};
  std::vector results{ops::transpose(b, ops::stack(b, parts[0]), order)};
  for (size_t i = 1; i < parts.size(); ++i) results.push_back(swapped(ops::stack(b, parts[i])));
  return results;
}

std::vector<TensorId> causal_convolution(Call& call) {
  Builder& b = call.builder();
  const Shape shape = ops::expect_rank(b, "causal convolution", call.input(0), 3);
  const Size taps = ops::expect_rank(b, "causal convolution", call.input(1), 3)[2];
  const ops::WindowDim window{taps.value(), 1, call.get_int("dilation", 1)};
  const Size history = window.span() - 1;
  const TensorId past = call.has_input(3) ? call.input(3)
                                          : ops::full(b, ops::replaced(shape, 2, history),
                                                      constant(call.type(0), 0.0));
  const TensorId all = ops::concat(b, {past, call.input(0)}, 2);
  const auto wide = [&](TensorId id) { return ops::widened(b, id); };
  const auto bias = call.has_input(2) ? std::optional(wide(call.input(2))) : std::nullopt;
  const TensorId sum =
      ops::convolution(b, wide(all), wide(call.input(1)), bias, {window}, shape[1].value());
  const bool gated =
      call.choose<bool>("activation", {{"none", false}, {"silu", true}, {"swish", true}});
  return {
      ops::unary(b, sum,
                 [&](const Expr& x) { return cast(gated ? ops::swish(x, 1) : x, call.type(0)); }),
      ops::slice(b, all, {{2, shape[2], history}})};
}

}  // namespace

OperatorTable recurrent_operators() {
  return {
      {"CausalConvWithState", causal_convolution},
      {"GRU", [](Call& call) { return run_recurrent(call, Cell::gru); }},
      {"LSTM", [](Call& call) { return run_recurrent(call, Cell::lstm); }},
      {"RNN", [](Call& call) { return run_recurrent(call, Cell::tanh); }},
  };
}

}  // namespace sunward::onnx
