#include "sunward/tuning/knowledge/store.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <random>
#include <set>
#include <thread>

#include "sunward/error.h"

namespace sunward::knowledge {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr auto kCreate = Store::Missing::create;

/// A trial and its winner, which must be saved together or not at all.
Experience numbered(int64_t number) {
  const State state{{"simd", "cpu avx2", "a'; DROP TABLE trials; --"},
                    std::to_string(number),
                    "map",
                    "latency",
                    {2, 3, 4},
                    1.5};
  const Schedule after{{{"tasks", number}}};
  return {.trials = {{state,
                      "tasks up",
                      {{{"tasks", 0}}},
                      after,
                      Outcome::kept,
                      0.9,
                      0.95,
                      std::string(500, 'x'),
                      number}},
          .winners = {{state.place.machine, state.kernel, after, true}}};
}

class Stores : public testing::Test {
 protected:
  /// A process that adds trials from `first` on, and writes the number of each to `receipts` once
  /// it is saved.
  pid_t start_writer(int64_t first, int64_t count, int receipts) const {
    const pid_t child = fork();
    if (child != 0) return child;
    try {
      Store store(file, kCreate);
      for (int64_t number = first; number < first + count; ++number) {
        store.add(numbered(number));
        if (receipts >= 0 && write(receipts, &number, sizeof number) < 0) _exit(2);
      }
    } catch (const Error&) {
      _exit(1);
    }
    _exit(0);
  }

  TemporaryFolder folder;
  Path file = folder.path() / "my störe.sqlite";
};

TEST_F(Stores, GiveBackWhatTheyWereGiven) {
  Store(file, kCreate).add(numbered(7));
  const Trial trial = Store(file, kCreate).read().trials.at(0);
  const Trial given = numbered(7).trials[0];
  EXPECT_EQ(trial.id(), given.id());
  EXPECT_EQ(std::tie(trial.state.place, trial.state.shape, trial.state.gap, trial.before,
                     trial.ratio, trial.predicted, trial.detail),
            std::tie(given.state.place, given.state.shape, given.state.gap, given.before,
                     given.ratio, given.predicted, given.detail));
}

TEST_F(Stores, MergeOnceAndKeepTheirOwnWinners) {
  Store store(file, kCreate);
  store.add(numbered(1));
  Experience theirs = numbered(2);
  theirs.winners.push_back({theirs.winners[0].machine, "1", {{{"tasks", 99}}}});
  EXPECT_EQ(store.adopt(theirs), 2);
  EXPECT_EQ(store.adopt(theirs), 0);
  EXPECT_EQ(store.adopt(store.read()), 0);
  const Experience all = store.read();
  EXPECT_TRUE(all.trials.at(0).is_local && !all.trials.at(1).is_local);
  EXPECT_EQ(all.winners.at(0).schedule["tasks"], 1);
  EXPECT_FALSE(all.winners.at(1).is_final);
}

TEST_F(Stores, AreSharedByProcessesFromTheirCreationOn) {
  std::array<pid_t, 4> writers{};
  for (int64_t i = 0; i < 4; ++i) writers.at(i) = start_writer(100 * i, 15, -1);
  for (const pid_t writer : writers) {
    int status = -1;
    waitpid(writer, &status, 0);
    EXPECT_EQ(status, 0);
  }
  EXPECT_EQ(Store(file, kCreate).read().trials.size(), 60);
}

TEST_F(Stores, StayWholeThroughAHundredKills) {
  std::mt19937 random(8);  // NOLINT(bugprone-random-generator-seed)
  std::set<int64_t> promised;
  for (int64_t round = 0; round < 100; ++round) {
    std::array<int, 2> receipts{};
    ASSERT_EQ(pipe(receipts.data()), 0);
    const pid_t writer = start_writer(round * 1000, 1000, receipts[1]);
    close(receipts[1]);
    int64_t number = 0;
    // Every other kill waits for a first write, however slow the disk is.
    if (round % 2 == 1 && read(receipts[0], &number, sizeof number) > 0) promised.insert(number);
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 8000));
    kill(writer, SIGKILL);
    waitpid(writer, nullptr, 0);
    while (read(receipts[0], &number, sizeof number) > 0) promised.insert(number);
    close(receipts[0]);

    const Experience all = Store(file, kCreate).read();
    std::set<int64_t> saved;
    for (const Trial& trial : all.trials) saved.insert(trial.microseconds);
    ASSERT_TRUE(std::ranges::includes(saved, promised)) << round;
    ASSERT_EQ(all.winners.size(), saved.size()) << round;
  }
  EXPECT_GE(promised.size(), 50);
}

TEST_F(Stores, KeepWhatTheyHaveWhenTheyCannotGrow) {
  Store store(file, kCreate);
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{64 << 10, before.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  int64_t saved = 0;
  const auto fill = [&] {
    for (; saved < 1000; ++saved) store.add(numbered(saved));
  };
  EXPECT_THAT(fill, ThrowsMessage<Error>(HasSubstr("cannot use the knowledge store")));
  setrlimit(RLIMIT_FSIZE, &before);
  store.add(numbered(saved));
  EXPECT_EQ(Store(file, kCreate).read().trials.size(), saved + 1);
}

TEST_F(Stores, ThatAreDamagedOrNewerAreRefusedAndKept) {
  for (int64_t number = 0; number < 20; ++number) Store(file, kCreate).add(numbered(number));
  const std::string whole = read_file(file);
  constexpr size_t kVersionByte = 63;
  constexpr size_t kApplicationByte = 68;
  const std::vector<std::pair<std::string, std::string>> cases = {
      {whole.substr(0, whole.size() / 2), "is damaged"},
      {std::string(whole).replace(4096, 64, 64, '\xff'), "is damaged"},
      {"my notes\n", "is no knowledge store"},
      {std::string(whole).replace(kApplicationByte, 1, "x"), "another program's"},
      {std::string(whole).replace(kVersionByte, 1, "\x09"), "of version 9"}};
  for (const auto& [bytes, message] : cases) {
    write_file(file, bytes);
    EXPECT_THAT([&] { Store(file, kCreate).read(); },
                ThrowsMessage<InputError>(HasSubstr(message)));
    EXPECT_EQ(read_file(file), bytes);
  }
}

}  // namespace
}  // namespace sunward::knowledge
