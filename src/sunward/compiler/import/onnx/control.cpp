#include "sunward/compiler/import/onnx/control.h"

#include <algorithm>

#include "sunward/compiler/import/capacities.h"
#include "sunward/core/graph/flow.h"
#include "sunward/core/graph/ops/control.h"
#include "sunward/core/graph/ops/counts.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::onnx {
namespace {

using ops::Tensors;

TensorId as_tensor(const Value& value) {
  if (const auto* id = std::get_if<TensorId>(&value)) return *id;
  throw InputError("its body gives something other than a tensor where one is needed");
}

Tensors flattened(const Values& values) {
  Tensors all;
  for (const Value& value : values) {
    const auto* sequence = std::get_if<Sequence>(&value);
    std::ranges::copy(sequence != nullptr ? sequence->items : Tensors{as_tensor(value)},
                      std::back_inserter(all));
  }
  return all;
}

/// `form` with other tensors.
Values refilled(Values form, const Tensors& tensors) {
  auto next = tensors.begin();
  for (Value& value : form) {
    if (auto* sequence = std::get_if<Sequence>(&value)) {
      for (TensorId& item : sequence->items) item = *next++;
    } else {
      value = *next++;
    }
  }
  return form;
}

void expect_same_form(const Values& a, const Values& b) {
  const auto length = [](const Value& value) {
    const auto* sequence = std::get_if<Sequence>(&value);
    return sequence != nullptr ? std::ssize(sequence->items) : -1;
  };
  if (std::ranges::equal(a, b, {}, length, length)) return;
  throw InputError(
      "the length of a sequence depends on data; collect tensors in a scan output instead");
}

/// A body's outputs from `first` on: what it carries, and then what it collects.
std::pair<Values, Tensors> split_results(const Values& results, size_t first, size_t carried) {
  if (results.size() < first + carried) throw InputError("its body has too few outputs");
  const auto middle = results.begin() + static_cast<int64_t>(first + carried);
  Tensors collected;
  std::transform(middle, results.end(), std::back_inserter(collected), as_tensor);
  return {{results.begin() + static_cast<int64_t>(first), middle}, collected};
}

class LoopImporter {
 public:
  LoopImporter(Call& call, KnownValues& known, const BodyRunner& body)
      : call_(call),
        b_(call.builder()),
        known_(known),
        body_(body),
        yes_(b_.constant(Array::of_integers(DType::boolean, {}, {1}))) {
    if (!call.has_input(0) && !call.has_input(1))
      throw InputError("it has neither a number of turns nor a condition, and would never end");
    for (size_t i = 2; i < call.input_count(); ++i) start_.push_back(call.value(i));
  }

  /// A long loop is unrolled only if that keeps its sizes fixed, or if nothing else works.
  Values run() {
    const Builder::Mark mark = b_.mark();
    const auto try_unrolling = [&](int64_t most) {
      b_.roll_back(mark);
      return unrolled(most);
    };
    if (auto results = try_unrolling(b_.options().most_unrolled)) return *std::move(results);
    b_.roll_back(mark);
    try {
      if (const Values results = rolled(); !has_new_counts(results, mark)) return results;
    } catch (const InputError&) {
      if (auto results = try_unrolling(kMostUnrolled)) return *std::move(results);
      throw;
    }
    if (auto results = try_unrolling(kMostUnrolled)) return *std::move(results);
    b_.roll_back(mark);
    return rolled();
  }

 private:
  std::optional<bool> value_of(TensorId condition) {
    const std::optional<Array> value = known_.array(condition);
    return value && value->size() == 1 ? std::optional(value->real_at(0) != 0) : std::nullopt;
  }

  std::optional<Size> known_turns() {
    if (!call_.has_input(0)) return INT64_MAX;
    return call_.is_known(0) ? std::optional(call_.size(0)) : std::nullopt;
  }

  Values run_body(const Index& turn, const Values& carried) {
    Values inputs{ops::from_sizes(b_, DType::i64, {}, {turn}), yes_};
    std::ranges::copy(carried, std::back_inserter(inputs));
    return body_(inputs);
  }

  /// Nothing unless the loop is known to end after one to `most` turns.
  std::optional<Values> unrolled(int64_t most) {
    const std::optional<Size> turns = known_turns();
    if (!turns || !turns->is_constant() || (!call_.has_input(1) && turns->value() > most))
      return {};
    Values carried = start_;
    std::vector<Tensors> parts;
    TensorId condition = call_.optional_input(1).value_or(yes_);
    int64_t turn = 0;
    for (; turn < turns->value() && value_of(condition) != false; ++turn) {
      if (!value_of(condition) || turn == most) return std::nullopt;
      const Values results = run_body(turn, carried);
      const auto [next, collected] = split_results(results, 1, carried.size());
      carried = next;
      parts.resize(collected.size());
      for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(collected[i]);
      if (call_.has_input(1)) condition = as_tensor(results[0]);
    }
    if (turn == 0 && call_.output_count() > carried.size()) return std::nullopt;
    for (const Tensors& own : parts) carried.emplace_back(ops::stack(b_, own));
    return carried;
  }

  /// Most loops pass their condition on unchanged, and then need none.
  Values rolled() {
    const Builder::Mark mark = b_.mark();
    bool is_steady = known_turns() && call_.has_input(0) &&
                     value_of(call_.optional_input(1).value_or(yes_)) == true;
    if (is_steady && call_.has_input(1)) {
      rolled_with(true, is_steady);
      b_.roll_back(mark);
    }
    return rolled_with(!is_steady, is_steady);
  }

  /// It clears `is_steady` if the body may end the loop.
  Values rolled_with(bool has_condition, bool& is_steady) {
    const std::optional<Size> turns = call_.has_input(0) ? known_turns() : std::nullopt;
    const auto goes_on = [&](TensorId condition, const Index& taken) -> std::optional<TensorId> {
      if (!has_condition) return std::nullopt;
      if (turns || !call_.has_input(0)) return condition;
      return ops::unary(b_, condition, [&](const Expr& holds) {
        return apply(Op::bit_and, holds, apply(Op::less, index_value(taken), call_.scalar(0)));
      });
    };
    const auto body = [&](const Index& turn, const Tensors& carried) {
      const Values results = run_body(turn, refilled(start_, carried));
      const auto [next, collected] = split_results(results, 1, start_.size());
      expect_same_form(next, start_);
      const TensorId condition = call_.has_input(1) ? as_tensor(results[0]) : yes_;
      is_steady &= value_of(condition) == true;
      return ops::Turn{flattened(next), collected, goes_on(condition, turn + 1)};
    };
    const ops::Turn whole = ops::loop(b_, flattened(start_), turns,
                                      goes_on(call_.optional_input(1).value_or(yes_), 0), body);
    Values results = refilled(start_, whole.carried);
    results.insert(results.end(), whole.collected.begin(), whole.collected.end());
    return results;
  }

  bool has_new_counts(const Values& results, const Builder::Mark& mark) const {
    const std::vector<SizeSymbol>& all = b_.graph().symbols;
    const std::vector<SizeSymbol> added(all.begin() + static_cast<int64_t>(mark.symbols),
                                        all.end());
    return std::ranges::any_of(flattened(results),
                               [&](TensorId id) { return uses_counts(added, b_.shape(id)); });
  }

  Call& call_;
  Builder& b_;
  KnownValues& known_;
  const BodyRunner& body_;
  TensorId yes_;
  Values start_;
};

int64_t entry_of(Call& call, std::string_view name, size_t i) {
  const Dims values = call.find<Dims>(name).value_or(Dims());
  return i < values.size() ? values[i] : 0;
}

/// Input `i` with the dimension to scan first, in the order of the steps.
TensorId in_step_order(Call& call, size_t i, size_t number) {
  Builder& b = call.builder();
  ops::DimList order = ops::dims_between(0, call.rank(i));
  const auto dim = order.begin() + static_cast<int64_t>(ops::dim_of(
                                       entry_of(call, "scan_input_axes", number), order.size()));
  std::rotate(order.begin(), dim, dim + 1);
  const TensorId moved = ops::transpose(b, call.input(i), order);
  return entry_of(call, "scan_input_directions", number) != 0 ? ops::flip(b, moved, 0) : moved;
}

/// The inverse, for what the steps gave.
TensorId in_output_order(Call& call, TensorId steps, size_t number) {
  Builder& b = call.builder();
  ops::DimList order = ops::dims_between(0, b.shape(steps).size());
  const size_t dim = ops::dim_of(entry_of(call, "scan_output_axes", number), order.size());
  std::rotate(order.begin(), order.begin() + 1, order.begin() + static_cast<int64_t>(dim) + 1);
  if (entry_of(call, "scan_output_directions", number) != 0) steps = ops::flip(b, steps, 0);
  return ops::transpose(b, steps, order);
}

}  // namespace

Values run_if(Call& call, const BodyRunner& then_branch, const BodyRunner& else_branch) {
  std::optional<Values> form;
  const auto side = [&](const BodyRunner& body) {
    const Values results = body({});
    expect_same_form(results, form.value_or(results));
    return flattened(*(form = results));
  };
  const Tensors results = ops::branch(
      call.builder(), call.input(0), [&] { return side(then_branch); },
      [&] { return side(else_branch); });
  return refilled(form.value(), results);
}

Values run_loop(Call& call, KnownValues& known, const BodyRunner& body) {
  return LoopImporter(call, known, body).run();
}

Values run_scan(Call& call, const BodyRunner& body) {
  Builder& b = call.builder();
  if (call.opset() < 9) throw InputError("it is not supported before opset 9");
  const auto count = call.get<int64_t>("num_scan_inputs");
  const int64_t carried = static_cast<int64_t>(call.input_count()) - count;
  if (count < 1 || carried < 0)
    Call::refuse_attribute("num_scan_inputs", "does not fit the inputs");
  Tensors start;
  Tensors scanned;
  for (int64_t i = 0; i < carried; ++i) start.push_back(call.input(i));
  for (int64_t i = 0; i < count; ++i) scanned.push_back(in_step_order(call, carried + i, i));
  const Size steps = b.shape(scanned[0])[0];
  for (const TensorId id : scanned)
    ops::expect_shape(b, "Scan", "steps", {b.shape(id)[0]}, {steps});
  const auto step = [&](const Index& turn, const Tensors& state) {
    Values inputs(state.begin(), state.end());
    for (const TensorId id : scanned) inputs.emplace_back(ops::row_of_turn(b, id, turn));
    const auto [next, collected] = split_results(body(inputs), 0, state.size());
    return ops::Turn{flattened(next), collected};
  };
  const ops::Turn whole = ops::loop(b, start, steps, std::nullopt, step);
  Values results(whole.carried.begin(), whole.carried.end());
  for (size_t i = 0; i < whole.collected.size(); ++i)
    results.emplace_back(in_output_order(call, whole.collected[i], i));
  return results;
}

}  // namespace sunward::onnx
