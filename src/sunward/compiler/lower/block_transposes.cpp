#include <algorithm>

#include "sunward/compiler/lower/loops.h"
#include "sunward/compiler/lower/lower.h"

namespace sunward::tile {
namespace {

/// The place among the axes of one along which a load lies that vectors would have to gather.
std::optional<size_t> find_across(const Kernel& kernel, const Operation& operation) {
  const Axis* lane = vector_axis(operation.axes);
  const auto reads_target = [&](const Expr& read) {
    return read->source == operation.target->source ||
           kernel.buffers[read->source].scope == Scope::registers;
  };
  const std::vector<Expr> reads = loads_in(operation.value);
  if (lane == nullptr || !lane->extent.is_constant() || operation.reducer ||
      !operation.domain.always() || std::ranges::any_of(reads, reads_target) ||
      kernel.buffers[operation.target->source].scope == Scope::registers) {
    return std::nullopt;
  }
  for (const Expr& read : reads) {
    const Index offset = flatten(read->indices, kernel.buffers[read->source].shape);
    if (!transposing_offsets(offset, *lane)) continue;
    for (size_t place = 0; place < operation.axes.size(); ++place) {
      const auto& [axis, mode] = operation.axes[place];
      if (mode == Mode::serial && offset.stride_of(axis.name) == 1 &&
          largest(axis.extent) >= kTransposed) {
        return place;
      }
    }
  }
  return std::nullopt;
}

/// The operation for `turns` runs of `count` points along one axis, from `start`. The run takes the
/// axis's place, and the turns go outermost.
Operation part_of(Operation operation, const std::string& name, const Index& start,
                  const Size& turns, const Size& count, Mode mode) {
  const Axis turn{name + "_turn", turns};
  const auto place =
      std::ranges::find(operation.axes, name, [](auto& own) { return own.axis.name; });
  *place = {{name, count}, mode};
  const Substitution position{{name, start + (turn.index() * count) + place->axis.index()}};
  operation.axes.insert(operation.axes.begin(), {turn, Mode::serial});
  return map_expressions(std::move(operation),
                         [&](const Expr& expr) { return substitute(expr, position); });
}

Block in_blocks(Operation operation, size_t place, int64_t lanes) {
  const auto own = operation.axes.begin() + static_cast<int64_t>(place);
  const Axis across = own->axis;
  std::rotate(own, own + 1, operation.axes.end());
  const Axis lane = *vector_axis(operation.axes);
  const Size blocks = across.extent / kTransposed;
  Block block;
  for (const auto& [start, turns, count] :
       {std::tuple(Size(0), lane.extent / lanes, Size(lanes)),
        std::tuple(lane.extent / lanes * lanes, Size(1), lane.extent % lanes)}) {
    if (turns == 0 || count == 0) continue;
    const Operation vectors = part_of(operation, lane.name, start, turns, count, Mode::vector);
    block.emplace_back(part_of(vectors, across.name, 0, blocks, kTransposed, Mode::unrolled));
  }
  const Size rest = across.extent % kTransposed;
  append(block,
         only_if(Predicate::at_least(rest, 1),
                 {part_of(operation, across.name, blocks * kTransposed, 1, rest, Mode::serial)}));
  return block;
}

}  // namespace

Kernel block_transposes(Kernel kernel, int64_t lanes) {
  kernel.body = replace_statements(
      std::move(kernel.body), [&](const Statement& statement) -> std::optional<Block> {
        const auto* operation = std::get_if<Operation>(&statement);
        const auto place = operation != nullptr ? find_across(kernel, *operation) : std::nullopt;
        return place ? std::optional(in_blocks(*operation, *place, lanes)) : std::nullopt;
      });
  return kernel;
}

}  // namespace sunward::tile
