#include "sunward/compiler/lower/lower.h"

namespace sunward::tile {
namespace {

Block unrolled(Block block) {
  Block result;
  for (Statement& statement : block) {
    auto* loop = std::get_if<For>(&statement);
    if (loop != nullptr && loop->unrolled) {
      for (int64_t turn = loop->begin.value(); turn < loop->end.value(); ++turn) {
        append(result, unrolled(substitute(loop->body, {{loop->variable, turn}})));
      }
      continue;
    }
    if (loop != nullptr) loop->body = unrolled(std::move(loop->body));
    if (auto* branch = std::get_if<If>(&statement)) {
      branch->then = unrolled(std::move(branch->then));
      branch->otherwise = unrolled(std::move(branch->otherwise));
    }
    result.push_back(std::move(statement));
  }
  return result;
}

}  // namespace

Kernel unroll(Kernel kernel) {
  kernel.body = unrolled(std::move(kernel.body));
  return kernel;
}

}  // namespace sunward::tile
