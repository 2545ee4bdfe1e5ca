#include <gtest/gtest.h>

#include <atomic>
#include <random>
#include <thread>

#include "sunward/runtime/embedded/thread_pool.h"
#include "sunward/runtime/program.h"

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

int count_task(void* const* arguments, char* scratch, long task) {
  // Another thread on the same scratch memory would break the round trip.
  volatile char* own = scratch;
  *own = static_cast<char>(task);
  ++static_cast<std::atomic<int>*>(arguments[0])[task];
  return *own != static_cast<char>(task) ? 2 : static_cast<int>(task == 17);
}

TEST(ThreadPool, RunsEachTaskOnceForSeveralCallers) {
  ThreadPool pool(3);
  const auto call = [&] {
    std::vector<char> scratch(3 * 64);
    for (long round = 0; round < 2000; ++round) {
      std::vector<std::atomic<int>> counts(1 + (round % 23));
      void* arguments[] = {counts.data()};
      const int status = pool.run({count_task, arguments, std::ssize(counts), scratch.data(), 64});
      ASSERT_EQ(status, counts.size() > 17 ? 1 : 0);
      for (const std::atomic<int>& count : counts) ASSERT_EQ(count, 1);
    }
  };
  const std::jthread other(call);
  call();
}

}  // namespace
}  // namespace sunward
