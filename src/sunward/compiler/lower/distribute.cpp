#include <algorithm>

#include "sunward/compiler/lower/lower.h"

namespace sunward::tile {
namespace {

/// A few turns are written out, so that their loads are under way together.
constexpr int64_t kMostUnrolledTurns = 8;

std::optional<Block> deal_points(Operation operation, int64_t threads) {
  Axes spread;
  for (const TileAxis& own : operation.axes) {
    if (own.mode == Mode::spread) spread.push_back(own.axis);
  }
  if (spread.empty()) return std::nullopt;
  std::erase_if(operation.axes, [](const TileAxis& own) { return own.mode == Mode::spread; });
  const Size points = product(extents_of(spread));
  For turns{"deal", 0, ceil_quotient(points, threads)};
  turns.unrolled = turns.end.is_constant() && turns.end.value() <= kMostUnrolledTurns;
  const Index point = (turns.index() * threads) + thread_of(threads);
  const Substitution position = assign(spread, unflatten(point, extents_of(spread)));
  turns.body =
      only_if(Predicate::below(point, points), substitute({std::move(operation)}, position));
  return Block{std::move(turns)};
}

}  // namespace

Kernel distribute(Kernel kernel) {
  kernel.body = replace_statements(std::move(kernel.body), [&](const Statement& statement) {
    const auto* operation = std::get_if<Operation>(&statement);
    return operation != nullptr ? deal_points(*operation, kernel.threads) : std::nullopt;
  });
  return kernel;
}

}  // namespace sunward::tile
