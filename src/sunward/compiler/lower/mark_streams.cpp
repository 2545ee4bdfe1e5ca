#include <set>

#include "sunward/compiler/lower/loops.h"
#include "sunward/compiler/lower/lower.h"

namespace sunward::tile {
namespace {

/// A tensor of this size has left the last-level cache before anything reads it.
constexpr int64_t kSmallestStreamed = 24 << 20;

/// Part of a line would go to memory by itself, at the price of a whole one.
bool writes_whole_lines(const Operation& operation, const Buffer& buffer) {
  const Axis* lane = vector_axis(operation.axes);
  if (lane == nullptr || !operation.domain.always() || !operation.target->operands.empty()) {
    return false;
  }
  const Index offset = flatten(operation.target->indices, buffer.shape);
  return offset.stride_of(lane->name) == 1 && lane->extent % kLine == 0 &&
         offset.substitute({{lane->name, 0}}) % kLine == 0;
}

bool reads_long_run(const Operation& operation, const Expr& read, const Buffer& buffer) {
  constexpr int64_t kShortestRun = 128;
  const Axis* lane = vector_axis(operation.reducer ? operation.reduce_axes : operation.axes);
  return lane != nullptr && largest(lane->extent) >= kShortestRun &&
         flatten(read->indices, buffer.shape).stride_of(lane->name) == 1;
}

}  // namespace

Kernel mark_streams(Kernel kernel) {
  std::set<BufferId> cached;
  for_each_operation(kernel.body, [&](const Operation& operation) {
    for (const Expr& read : loads_in(operation.value)) {
      const Buffer& source = kernel.buffers[read->source];
      if (source.scope != Scope::input || !reads_long_run(operation, read, source))
        cached.insert(read->source);
    }
    for (const Expr& hint : operation.prefetches) cached.insert(hint->source);
    const BufferId target = operation.target->source;
    if (operation.reducer || !writes_whole_lines(operation, kernel.buffers[target])) {
      cached.insert(target);
    }
  });
  for (BufferId id = 0; id < std::ssize(kernel.buffers); ++id) {
    Buffer& buffer = kernel.buffers[id];
    buffer.is_streamed = buffer.is_parameter() && buffer.type == DType::f32 &&
                         !cached.contains(id) &&
                         product(buffer.shape).range().min * 4 >= kSmallestStreamed;
  }
  return kernel;
}

}  // namespace sunward::tile
