#pragma once

#include <deque>
#include <thread>

#include "sunward/systems/tables/execute.h"

namespace sunward::tables {

int64_t nanoseconds_now();

/// One thread's share of an operator's work.
struct alignas(64) Tally {
  int64_t rows_in = 0;
  int64_t rows_out = 0;
  int64_t bytes = 0;
  int64_t nanoseconds = 0;
};

struct Operator {
  OperatorReport report;
  std::vector<Tally> tallies;
  int64_t turn = 0;  ///< Reports are in the order in which the operators last ran.
};

/// One thread's state.
struct alignas(64) Worker {
  Worker(int number, Budget& budget) : index(number), scratch(budget), strings(budget) {}

  Tally& tally(Operator& of) { return is_sampling ? *current : of.tallies[index]; }
  /// Charges the time and the bytes since the last switch, and gives the tally that they went to.
  Tally* switch_to(Tally* next);
  /// Numbers for `n` rows, which rise in the order of a pipeline's rows.
  int64_t take_positions(int64_t n) { return std::exchange(position, position + n); }

  int index;
  Arena scratch;
  Arena strings;  ///< That expressions make. They last as long as the query.
  int64_t morsel = 0;
  int64_t chunk = 0;  ///< Of the pipeline's source, that the morsel lies in.
  int64_t position = 0;
  int64_t bytes = 0;
  bool has_enough = false;   ///< The sink wants no more rows of this morsel.
  bool is_sampling = false;  ///< Then all that it does is charged to the statistics.
  Tally* current = nullptr;
  int64_t since = 0;
};

/// Charges a thread's work to an operator while it lives.
class Charge {
 public:
  Charge(Worker& worker, Operator& to)
      : worker_(worker), before_(worker.switch_to(&worker.tally(to))) {}
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge() { worker_.switch_to(before_); }

 private:
  Worker& worker_;
  Tally* before_;
};

/// What the operators of one query share.
class Context {
 public:
  Context(Pool& pool, const Options& options);

  const Options& options() const { return options_; }
  Budget& budget() const { return *budget_; }
  int threads() const { return pool_.threads(); }
  /// The state of the query's own thread, between calls of `run`.
  Worker& caller() { return workers_[0]; }
  Operator& add_operator(std::string name, std::string label);
  Operator& statistics() { return operators_.front(); }
  void note_turn(Operator& one) { one.turn = ++turns_; }
  std::vector<OperatorReport> reports();

  /// Starts the tasks in order, so each thread meets its own in order too. Each gets scratch memory
  /// that is freed when it ends. After an exception no further task starts.
  void run(Operator& charged, int64_t tasks, const std::function<void(int64_t, Worker&)>& task);
  /// The same for `count` rows in blocks, each of which is given as its first row and its size.
  void run_blocks(Operator& charged, int64_t count,
                  const std::function<void(int64_t, int64_t, Worker&)>& block);
  /// Throws if the query has been told to stop, or has failed on another thread.
  void check_for_stop();

 private:
  Pool& pool_;
  const Options& options_;
  std::shared_ptr<Budget> budget_;
  std::vector<Worker> workers_;
  std::deque<Operator> operators_;
  int64_t turns_ = 0;
  std::thread::id thread_ = std::this_thread::get_id();
  int64_t last_asked_;
  std::atomic<bool> has_failed_ = false;
};

}  // namespace sunward::tables
