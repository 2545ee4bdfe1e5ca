// The operators that have bodies, and checks of a path. Both dialects share them.

#include "sunward/core/graph/ops/control.h"

#include "sunward/compiler/import/traced/operators.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::traced {
namespace {

using ops::Tensors;

Expr truth_of(const Call& call) { return call.scalar("condition", DType::boolean); }

/// Of the bodies from `first` on, runs the one whose place is `index`, or else the last.
Tensors run_chosen(Call& call, const Expr& index, size_t first) {
  const auto own = [&] { return call.body(first)({}); };
  if (first + 1 == call.body_count()) return own();
  const auto later = [&] { return run_chosen(call, index, first + 1); };
  Builder& b = call.builder();
  const Expr place = index_value(static_cast<int64_t>(first));
  const TensorId is_own = ops::full(b, {}, apply(Op::equal, index, place));
  if (const auto known = call.known_array(is_own)) return known->real_at(0) != 0 ? own() : later();
  return ops::branch(b, is_own, own, later);
}

/// With a "condition", the first body is for false and the second for true.
Tensors choose_body(Call& call) {
  const bool has_index = call.has("index");
  return run_chosen(
      call, has_index ? call.scalar("index", DType::i64) : cast(truth_of(call), DType::i64), 0);
}

/// The body takes what is "carried", and a row of each that is "scanned". It gives what is carried,
/// then the rows to collect, and last the next value of "goes_on" if there is one.
Tensors run_loop(Call& call) {
  Builder& b = call.builder();
  const auto in_order = [&](Tensors all) {
    for (TensorId& id : all) id = call.flag("reverse") ? ops::flip(b, id, 0) : id;
    return all;
  };
  const Tensors scanned = in_order(call.tensors("scanned"));
  std::optional<Size> turns;
  if (call.has("turns")) turns = call.size("turns");
  for (const TensorId id : scanned) {
    turns = turns.value_or(b.shape(id).at(0));
    ops::expect_shape(b, "a loop", "rows", {b.shape(id).at(0)}, {*turns});
  }
  const auto body = [&](const Index& turn, const Tensors& carried) {
    Tensors inputs = carried;
    for (const TensorId id : scanned) inputs.push_back(ops::row_of_turn(b, id, turn));
    Tensors results = call.body(0)(inputs);
    ops::Turn next;
    if (call.has("goes_on")) {
      next.goes_on = results.back();
      results.pop_back();
    }
    const auto middle = results.begin() + std::ssize(carried);
    next.carried.assign(results.begin(), middle);
    next.collected.assign(middle, results.end());
    return next;
  };
  Tensors results = call.tensors("carried");
  if (turns == 0) {
    for (size_t i = results.size(); i < call.result_count(); ++i)
      results.push_back(ops::full(b, call.shape(i), constant(call.type(i), 0.0)));
    return results;
  }
  const ops::Turn whole = ops::loop(b, results, turns, call.optional_tensor("goes_on"), body);
  results = whole.carried;
  for (const TensorId id : in_order(whole.collected)) results.push_back(id);
  return results;
}

/// The model raises an exception unless the condition "is" this.
Results expect_condition(Call& call) {
  const Expr holds = call.flag("is") ? truth_of(call) : apply(Op::bit_not, truth_of(call));
  call.require().all_true(ops::full(call.builder(), {}, holds), call.text("message"));
  return {};
}

}  // namespace

OperatorRows control_operators() {
  return {{"branch", choose_body}, {"loop", run_loop}, {"expect", expect_condition}};
}

}  // namespace sunward::traced
