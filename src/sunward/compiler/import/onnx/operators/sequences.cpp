#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::onnx {
namespace {

constexpr int64_t kMaxLength = 4096;

void expect_length(int64_t length) {
  if (length <= kMaxLength) return;
  throw InputError("a sequence of {} tensors is past the limit of {}", length, kMaxLength);
}

Value make_sequence(std::vector<TensorId> items) {
  expect_length(std::ssize(items));
  return Sequence{std::move(items)};
}

/// Counts a negative position from the end, and allows those up to `last`.
int64_t position_in(Call& call, size_t input, int64_t last) {
  const int64_t length = std::ssize(call.sequence(0));
  const int64_t position = call.size(input).value();
  if (position < -length || position > last) {
    throw InputError("position {} is outside a sequence of {}", position, length);
  }
  return position < 0 ? position + length : position;
}

TensorId item(Call& call) {
  const std::vector<TensorId>& items = call.sequence(0);
  return items[position_in(call, 1, std::ssize(items) - 1)];
}

Value insert(Call& call) {
  std::vector<TensorId> items = call.sequence(0);
  const int64_t end = std::ssize(items);
  items.insert(items.begin() + (call.has_input(2) ? position_in(call, 2, end) : end),
               call.input(1));
  return make_sequence(items);
}

Value empty(Call& call) {
  call.ignore({"dtype"});
  return Sequence{};
}

TensorId length(Call& call) {
  return call.builder().constant(
      Array::of_integers(DType::i64, {}, {std::ssize(call.sequence(0))}));
}

std::vector<Size> chunk_sizes(Call& call, const Size& extent) {
  if (call.has_input(1) && call.rank(1) > 0) return call.sizes(1);
  const Size chunk = call.has_input(1) ? call.size(1) : 1;
  const int64_t count = ceil_quotient(extent, chunk).value();
  expect_length(count);
  std::vector<Size> sizes(count, chunk);
  if (count > 0) sizes.back() = extent - chunk * (count - 1);
  return sizes;
}

Value split_to_sequence(Call& call) {
  Builder& b = call.builder();
  const size_t dim = call.get_axis(0, call.rank(0));
  const std::vector<Size> sizes = chunk_sizes(call, call.shape(0)[dim]);
  expect_length(std::ssize(sizes));
  std::vector<TensorId> items = ops::split(b, call.input(0), dim, sizes);
  if (!call.get_flag("keepdims", true) && !call.has_input(1)) {
    for (TensorId& id : items) id = ops::squeeze(b, id, {dim});
  }
  return make_sequence(items);
}

TensorId concat_sequence(Call& call) {
  Builder& b = call.builder();
  std::vector<TensorId> items = call.sequence(0);
  if (items.empty()) throw InputError("expected at least one tensor, found an empty sequence");
  const bool stacks = call.get_flag("new_axis");
  const size_t dim = call.get_axis(0, b.shape(items[0]).size() + (stacks ? 1 : 0));
  if (stacks) {
    for (TensorId& id : items) {
      ops::expect_min_rank(b, "stacking", id, dim);
      id = ops::unsqueeze(b, id, {dim});
    }
  }
  return ops::concat(b, items, dim);
}

// Whether an optional has an element is known at import: it is that value, or a missing input.

Value optional_of(Call& call) {
  call.ignore({"type"});
  return call.has_input(0) ? call.value(0) : Value();
}

Value optional_element(Call& call) {
  if (!call.has_input(0)) throw InputError("the optional has no element");
  return call.value(0);
}

TensorId has_element(Call& call) {
  return call.builder().constant(
      Array::of_integers(DType::boolean, {}, {call.has_input(0) ? 1 : 0}));
}

}  // namespace

OperatorTable sequence_operators() {
  return {
      {"ConcatFromSequence", concat_sequence},
      {"Optional", optional_of},
      {"OptionalGetElement", optional_element},
      {"OptionalHasElement", has_element},
      {"SequenceAt", item},
      {"SequenceConstruct", [](Call& call) { return make_sequence(call.inputs()); }},
      {"SequenceEmpty", empty},
      {"SequenceInsert", insert},
      {"SequenceLength", length},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace sunward::onnx
