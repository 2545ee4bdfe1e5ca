#include "sunward/core/graph/ops/recurrent.h"

#include "sunward/core/graph/ops/control.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/linear.h"
#include "sunward/core/graph/ops/views.h"
#include "sunward/error.h"

namespace sunward::ops {
namespace {

constexpr GemmOptions kByRows{.transpose_right = true};

/// Takes a state to the next. `given` is what the step's input adds to the gates.
class Stepper {
 public:
  Stepper(Builder& b, const RecurrentLayer& layer, const Size& gates)
      : b_(b), layer_(layer), width_(b.shape(layer.input_weight).at(0) / gates) {}

  std::vector<TensorId> step(TensorId given, const std::vector<TensorId>& state) {
    if (layer_.cell == Cell::gru) return {gru(given, state.at(0))};
    const TensorId gates = binary(b_, recurrent(state.at(0)), given, Op::add);
    if (layer_.cell == Cell::lstm) return lstm(gates, state.at(1));
    return {unary(b_, gates, [&](const Expr& x) {
      return layer_.cell == Cell::relu ? relu(x) : apply(Op::tanh, x);
    })};
  }

 private:
  Expr gate(TensorId gates, int64_t which, const Indices& at) const {
    return b_.at(gates, {at[0], (width_ * which) + at[1]});
  }

  /// What `hidden` adds to the gates from `first` to below `last`, or to all.
  TensorId recurrent(TensorId hidden, int64_t first = 0, int64_t last = 0) {
    const auto rows = [&](TensorId id) {
      return last == 0 ? id : slice(b_, id, {{0, width_ * first, width_ * (last - first)}});
    };
    const auto bias = layer_.hidden_bias ? std::optional(rows(*layer_.hidden_bias)) : std::nullopt;
    return gemm(b_, hidden, rows(layer_.hidden_weight), bias, kByRows);
  }

  TensorId gru(TensorId given, TensorId hidden) {
    const Shape shape = b_.shape(hidden);
    const bool early = layer_.reset_before_product;
    const TensorId fed = early ? recurrent(hidden, 0, 2) : recurrent(hidden);
    const auto opened = [&](int64_t which, const Indices& at) {
      return sigmoid(gate(given, which, at) + gate(fed, which, at));
    };
    TensorId recalled = b_.map(shape, [&](const Indices& at) {
      return opened(0, at) * (early ? b_.at(hidden, at) : gate(fed, 2, at));
    });
    if (early) recalled = recurrent(recalled, 2, 3);
    return b_.map(shape, [&](const Indices& at) {
      const Expr candidate = apply(Op::tanh, gate(given, 2, at) + b_.at(recalled, at));
      return candidate + (opened(1, at) * (b_.at(hidden, at) - candidate));
    });
  }

  std::vector<TensorId> lstm(TensorId gates, TensorId memory) {
    const auto opened = [&](int64_t which, TensorId seen, const Indices& at) {
      const Expr sum = gate(gates, which, at);
      if (!layer_.peepholes) return sigmoid(sum);
      const Expr weight = b_.at(*layer_.peepholes, {std::min<int64_t>(which, 2), at[1]});
      return sigmoid(sum + (weight * b_.at(seen, at)));
    };
    const TensorId next = b_.map(b_.shape(memory), [&](const Indices& at) {
      return (opened(1, memory, at) * b_.at(memory, at)) +
             (opened(0, memory, at) * apply(Op::tanh, gate(gates, 2, at)));
    });
    const TensorId hidden = b_.map(b_.shape(memory), [&](const Indices& at) {
      return opened(3, next, at) * apply(Op::tanh, b_.at(next, at));
    });
    return {layer_.projection ? gemm(b_, hidden, *layer_.projection, {}, kByRows) : hidden, next};
  }

  Builder& b_;
  const RecurrentLayer& layer_;
  Size width_;
};

/// `next` for the sequences that reach `time`, and else `otherwise`.
TensorId where_live(Builder& b, TensorId lengths, const Index& time, TensorId next,
                    std::optional<TensorId> otherwise) {
  return b.map(b.shape(next), [&](const Indices& at) {
    const Expr is_live =
        apply(Op::less, index_value(time), cast(b.at(lengths, {at[0]}), DType::i64));
    const Expr value = b.at(next, at);
    return select(is_live, value, otherwise ? b.at(*otherwise, at) : like(value, 0));
  });
}

}  // namespace

Recurrence recur(Builder& b, TensorId x, std::vector<TensorId> state, const RecurrentLayer& layer) {
  const Size steps = expect_rank(b, "recurrent layer", x, 3)[0];
  const auto in_order = [&](TensorId id) { return layer.reverse ? flip(b, id, 0) : id; };
  const TensorId given = in_order(gemm(b, x, layer.input_weight, layer.input_bias, kByRows));
  Stepper stepper(b, layer, layer.cell == Cell::lstm ? 4 : layer.cell == Cell::gru ? 3 : 1);
  const auto body = [&](const Index& turn, const Tensors& before) {
    Tensors next = stepper.step(row_of_turn(b, given, turn), before);
    if (!layer.lengths) return Turn{next, {next[0]}};
    const Index time = layer.reverse ? steps - 1 - turn : turn;
    const TensorId output = where_live(b, *layer.lengths, time, next[0], std::nullopt);
    for (size_t i = 0; i < next.size(); ++i)
      next[i] = where_live(b, *layer.lengths, time, next[i], before[i]);
    return Turn{next, {output}};
  };
  const Turn whole = loop(b, state, steps, std::nullopt, body);
  state = whole.carried;
  if (layer.lengths) {
    for (TensorId& id : state) id = where_live(b, *layer.lengths, 0, id, std::nullopt);
  }
  return {in_order(whole.collected[0]), state};
}

}  // namespace sunward::ops
