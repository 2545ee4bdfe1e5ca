#include "sunward/compiler/compile/arena.h"

#include <gtest/gtest.h>

#include <random>

namespace sunward {
namespace {

TEST(Arena, NeverOverlapsBuffersInUseTogether) {
  std::mt19937 random(5);
  for (int round = 0; round < 200; ++round) {
    std::vector<Lifetime> buffers(1 + (random() % 30));
    for (Lifetime& buffer : buffers) {
      buffer = {static_cast<int64_t>(1 + (random() % 1000)), random() % 20};
      buffer.last = buffer.first + (random() % 6);
    }
    const Arena arena = plan_arena(buffers);
    for (size_t a = 0; a < buffers.size(); ++a) {
      EXPECT_EQ(arena.offsets[a] % 64, 0);
      EXPECT_LE(arena.offsets[a] + buffers[a].bytes, arena.bytes);
      for (size_t b = 0; b < a; ++b) {
        EXPECT_TRUE(buffers[a].last < buffers[b].first || buffers[b].last < buffers[a].first ||
                    arena.offsets[a] + buffers[a].bytes <= arena.offsets[b] ||
                    arena.offsets[b] + buffers[b].bytes <= arena.offsets[a]);
      }
    }
  }
}

TEST(Arena, NeedsTwoBuffersForAChain) {
  std::vector<Lifetime> chain;
  for (size_t step = 0; step < 10; ++step) chain.push_back({640, step, step + 1});
  EXPECT_EQ(plan_arena(chain).bytes, 2 * 640);
}

}  // namespace
}  // namespace sunward
