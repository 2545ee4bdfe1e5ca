#include <algorithm>
#include <map>
#include <utility>

#include "sunward/compiler/lower/lower.h"

namespace sunward::tile {
namespace {

/// How many other threads' values one thread reads between two barriers.
constexpr int64_t kWidestRound = 32;

/// Every thread of a run joins the same values in the same order, so all get the same bits.
Block join_in_rounds(Collective join, BufferId board, int64_t threads, int64_t warp) {
  const Expr own = join.elements[0];
  const Index thread = thread_of(threads);
  const auto posted = [&](const Index& by) { return load(board, own.type(), {by}); };
  const int64_t count = std::exchange(join.count, warp);
  Block block;
  if (warp > 1) block.emplace_back(join);
  for (int64_t joined = warp; joined < count; joined *= kWidestRound) {
    const int64_t round = std::min(count / joined, kWidestRound);
    const Index first = thread / (joined * round) * (joined * round);
    const Axis other{"other", round - 1};
    append(block, {store(posted(thread), own), Collective{}, store(own, posted(first)),
                   Operation{.reduce_axes = {{other, Mode::unrolled}},
                             .reducer = join.reducer,
                             .target = own,
                             .value = posted(first + ((other.index() + 1) * joined))},
                   Collective{}});
  }
  return block;
}

}  // namespace

Kernel join_through_memory(Kernel kernel, int64_t warp) {
  std::map<DType, BufferId> boards;
  const auto expand = [&](const Statement& statement) -> std::optional<Block> {
    const auto* join = std::get_if<Collective>(&statement);
    if (join == nullptr || join->kind != Collective::Kind::join) return std::nullopt;
    if (join->count == 1) return Block{};
    if (join->count <= warp) return std::nullopt;
    const DType type = join->elements[0].type();
    const auto [board, is_new] = boards.try_emplace(type, std::ssize(kernel.buffers));
    if (is_new) {
      kernel.buffers.push_back(
          {"board_" + std::string(name_of(type)), type, {kernel.threads}, Scope::shared});
    }
    return join_in_rounds(*join, board->second, kernel.threads, warp);
  };
  kernel.body = replace_statements(std::move(kernel.body), expand);
  for (const auto& [type, board] : boards) kernel.body.insert(kernel.body.begin(), Alloc{board});
  return kernel;
}

}  // namespace sunward::tile
