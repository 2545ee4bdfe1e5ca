// `make sanitize` runs these under ThreadSanitizer. Tasks touch only plain memory, so that it
// objects wherever the pool fails to order them with their caller or with each other.

#include "sunward/runtime/embedded/thread_pool.h"

#include <gtest/gtest.h>

#include <barrier>
#include <chrono>
#include <memory>
#include <random>
#include <thread>
#include <vector>

namespace sunward {
namespace {

using namespace std::chrono_literals;

constexpr int kThreads = 4;
constexpr long kFailingTask = 17;

int add_task(void* const* arguments, char* scratch, long task) {
  // Another thread on the same scratch memory would break the round trip.
  volatile char* own = scratch;
  *own = static_cast<char>(task);
  // On few cores, the caller would otherwise do every task before a worker gets a turn.
  if (task % 8 == 1) std::this_thread::yield();
  static_cast<long*>(arguments[1])[task] += *static_cast<long*>(arguments[0]) + task;
  return *own != static_cast<char>(task) ? 2 : static_cast<int>(task == kFailingTask);
}

/// Its memory is freed as soon as the job ends.
void run_job(ThreadPool& pool, long tasks, long input) {
  std::vector<char> scratch(kThreads);
  std::vector<long> sums(tasks);
  void* arguments[] = {&input, sums.data()};
  pool.restart_if_forked();
  ASSERT_EQ(pool.run({add_task, arguments, tasks, scratch.data(), 1}),
            tasks > kFailingTask ? 1 : 0);
  for (long task = 0; task < tasks; ++task) ASSERT_EQ(sums[task], input + task);
}

TEST(ThreadPool, RunsEachTaskOnceForSeveralCallers) {
  ThreadPool pool(kThreads);
  std::vector<std::jthread> callers;
  callers.reserve(3);
  for (int seed = 0; seed < 3; ++seed) {
    callers.emplace_back([&pool, seed] {
      std::mt19937 random(seed);
      for (long round = 0; round < 400; ++round)
        run_job(pool, static_cast<long>(random() % 24), round);
    });
  }
}

/// Each task waits for all the others, so this hangs if any worker sleeps on.
void run_on_every_thread(ThreadPool& pool) {
  std::barrier<> all(kThreads);
  void* arguments[] = {&all};
  const auto meet = [](void* const* given, char*, long task) {
    static_cast<std::barrier<>*>(given[0])->arrive_and_wait();
    return 1 << task;
  };
  ASSERT_EQ(pool.run({meet, arguments, kThreads, nullptr, 0}), (1 << kThreads) - 1);
}

// Workers fall asleep after about a millisecond, so the pauses lie on both sides of that.
TEST(ThreadPool, WakesEveryWorkerAfterAnyPause) {
  ThreadPool pool(kThreads);
  for (long round = 0; round < 100; ++round) {
    std::this_thread::sleep_for(round % 10 == 0 ? 30ms : round * 40us);
    run_on_every_thread(pool);
    run_job(pool, 20, round);
  }
}

TEST(ThreadPool, EndsWhileItsWorkersStartSpinOrSleep) {
  for (long round = 0; round < 90; ++round) {
    auto pool = std::make_unique<ThreadPool>(2 + (round % (kThreads - 1)));
    ASSERT_TRUE(pool->complete());
    if (round % 2 == 0) run_job(*pool, round % 24, round);
    if (round % 5 == 0) std::this_thread::sleep_for(round * 200us);
    std::jthread([&pool] { pool.reset(); }).join();
  }
}

}  // namespace
}  // namespace sunward
