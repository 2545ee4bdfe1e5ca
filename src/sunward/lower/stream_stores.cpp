#include <set>

#include "sunward/lower/loops.h"
#include "sunward/lower/lower.h"

namespace sunward::tile {
namespace {

/// An output of this size leaves a last-level cache before anything reads it.
constexpr int64_t kSmallestStreamed = 24 << 20;
constexpr int64_t kLine = 16;  ///< Of f32.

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

}  // namespace

Kernel stream_stores(Kernel kernel) {
  std::set<BufferId> cached;
  for_each_operation(kernel.body, [&](const Operation& operation) {
    for (const Expr& read : loads_in(operation.value)) cached.insert(read->source);
    const BufferId target = operation.target->source;
    if (operation.reducer || !writes_whole_lines(operation, kernel.buffers[target])) {
      cached.insert(target);
    }
  });
  for (BufferId id = 0; id < std::ssize(kernel.buffers); ++id) {
    Buffer& buffer = kernel.buffers[id];
    buffer.is_streamed = buffer.scope == Scope::output && buffer.type == DType::f32 &&
                         !cached.contains(id) &&
                         product(buffer.shape).range().min * 4 >= kSmallestStreamed;
  }
  return kernel;
}

}  // namespace sunward::tile
