#pragma once

#include <unordered_map>
#include <vector>

#include "sunward/compiler/prove/watch.h"

namespace sunward::prove {

/// Remembers who touched each element during a replay, and throws Violation at a race.
class RaceWatcher {
 public:
  /// `kernel` is in lockstep form, and had this many threads.
  RaceWatcher(const tile::Kernel& kernel, int64_t threads);

  void begin_task(int64_t task);
  void point(const tile::Operation& operation, int64_t target, std::span<const tile::Touch> reads,
             const tile::Position& position);
  void collective(const tile::Collective& collective, const tile::Position& position);
  void note_sorted(tile::BufferId order, int line);
  /// Once all tasks have run.
  void require_outputs_written() const;

 private:
  struct Visit {
    int64_t thread = -1;
    int64_t phase = -1;  ///< How many barriers came before.
    size_t vector = 0;   ///< Tells one run of a vector operation from the others.
    int64_t lane = 0;
    int line = 0;
  };

  struct History {
    Visit write;
    Visit read;
    Visit other_read;    ///< By another thread than `read`, in the same phase.
    int64_t batch = -1;  ///< Of an asynchronous write.
  };

  struct Owners {
    int64_t writer = -1;
    int64_t reader = -1;
  };

  struct Step {
    Visit visit;
    tile::BufferId buffer;
    int64_t offset;
    bool is_write;
    const tile::Position* position;
  };

  Visit visit_at(const tile::Operation& operation, const tile::Position& position) const;
  History& touch(const Step& step);
  void check_tasks(const Step& step);
  void check_copy(const Step& step, const History& history) const;
  void check_against(const Step& step, const Visit& earlier, std::string_view deed) const;
  [[noreturn]] void race(const Step& step, const std::string& why) const;

  const tile::Kernel& kernel_;
  int64_t threads_;
  std::vector<std::unordered_map<int64_t, History>> histories_;  ///< By buffer, in this task.
  std::vector<std::vector<Owners>> owners_;                      ///< Of outputs.
  int64_t task_ = 0;
  int64_t phase_ = 0;
  // Counts of batches of copies: begun, waited for, and waited for before the last barrier.
  int64_t committed_ = 0;
  int64_t landed_ = 0;
  int64_t published_ = 0;
};

}  // namespace sunward::prove
