#include "sunward/compiler/import/onnx/loops.h"

#include <algorithm>

#include "sunward/core/graph/ops/recurrent.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::onnx {
namespace {

TensorId as_tensor(const Value& value) {
  if (const auto* id = std::get_if<TensorId>(&value)) return *id;
  throw InputError("its body gives something other than a tensor to collect");
}

/// What a loop carries from step to step, and what it collects from each.
struct Progress {
  Values carried;
  std::vector<std::vector<TensorId>> collected;

  void advance(const Values& results, size_t first) {
    if (results.size() < first + carried.size()) throw InputError("its body has too few outputs");
    collected.resize(results.size() - first - carried.size());
    for (Value& value : carried) value = results[first++];
    for (std::vector<TensorId>& parts : collected) parts.push_back(as_tensor(results[first++]));
  }
};

bool goes_on(KnownValues& known, const Value& condition) {
  const std::optional<Array> value = known.array(as_tensor(condition));
  if (value && value->size() == 1) return value->real_at(0) != 0;
  throw InputError("its condition depends on data; export the loop with a fixed number of steps");
}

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

TensorId join_steps(Call& call, std::vector<TensorId> parts, size_t number) {
  Builder& b = call.builder();
  const size_t dim =
      ops::dim_of(entry_of(call, "scan_output_axes", number), b.shape(parts[0]).size() + 1);
  if (entry_of(call, "scan_output_directions", number) != 0) std::ranges::reverse(parts);
  for (TensorId& part : parts) part = ops::unsqueeze(b, part, {dim});
  return ops::concat(b, parts, dim);
}

}  // namespace

Values unroll_loop(Call& call, KnownValues& known, const BodyRunner& body) {
  Builder& b = call.builder();
  Progress progress;
  for (size_t i = 2; i < call.input_count(); ++i) progress.carried.push_back(call.value(i));
  const bool is_conditional = call.has_input(1);
  Value condition =
      b.constant(Array::of_integers(DType::boolean, {}, {!is_conditional || call.real(1) != 0}));
  const int64_t most = call.has_input(0) ? call.size(0).value() : INT64_MAX;
  for (int64_t step = 0; step < most && (!is_conditional || goes_on(known, condition)); ++step) {
    ops::step_count(step + 1);
    Values inputs{b.constant(Array::of_integers(DType::i64, {}, {step})), condition};
    std::ranges::copy(progress.carried, std::back_inserter(inputs));
    const Values results = body(inputs);
    progress.advance(results, 1);
    condition = results[0];
  }
  for (const auto& parts : progress.collected) progress.carried.emplace_back(ops::stack(b, parts));
  return progress.carried;
}

Values unroll_scan(Call& call, const BodyRunner& body) {
  Builder& b = call.builder();
  if (call.opset() < 9) throw InputError("it is not supported before opset 9");
  const auto count = call.get<int64_t>("num_scan_inputs");
  const int64_t carried = static_cast<int64_t>(call.input_count()) - count;
  if (count < 1 || carried < 0)
    Call::refuse_attribute("num_scan_inputs", "does not fit the inputs");
  Progress progress;
  std::vector<TensorId> scanned;
  for (int64_t i = 0; i < carried; ++i) progress.carried.push_back(call.value(i));
  for (int64_t i = 0; i < count; ++i) scanned.push_back(in_step_order(call, carried + i, i));
  const int64_t steps = ops::step_count(b.shape(scanned[0])[0]);
  for (int64_t step = 0; step < steps; ++step) {
    Values inputs = progress.carried;
    for (const TensorId id : scanned) inputs.emplace_back(ops::unstack(b, id, step));
    progress.advance(body(inputs), 0);
  }
  for (size_t i = 0; i < progress.collected.size(); ++i) {
    progress.carried.emplace_back(join_steps(call, progress.collected[i], i));
  }
  return progress.carried;
}

}  // namespace sunward::onnx
