#include "sunward/systems/tables/operators/context.h"

#include <chrono>

namespace sunward::tables {

int64_t nanoseconds_now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Tally* Worker::switch_to(Tally* next) {
  const int64_t now = nanoseconds_now();
  if (current) {
    current->nanoseconds += now - since;
    current->bytes += bytes;
  }
  since = now;
  bytes = 0;
  return std::exchange(current, next);
}

Context::Context(Pool& pool, const Options& options)
    : pool_(pool), options_(options), budget_(budget_for(options)), last_asked_(nanoseconds_now()) {
  workers_.reserve(pool.threads());
  for (int i = 0; i < pool.threads(); ++i) workers_.emplace_back(i, *budget_);
  add_operator("statistics", "samples, ranges and sketches");
}

Operator& Context::add_operator(std::string name, std::string label) {
  return operators_.emplace_back(
      Operator{{std::move(name), std::move(label)}, std::vector<Tally>(workers_.size()), ++turns_});
}

std::vector<OperatorReport> Context::reports() {
  note_turn(statistics());
  std::vector<std::pair<int64_t, const Operator*>> turns;
  for (const Operator& one : operators_) turns.emplace_back(one.turn, &one);
  std::ranges::sort(turns);
  std::vector<OperatorReport> all;
  for (const auto& [turn, one] : turns) {
    OperatorReport& report = all.emplace_back(one->report);
    for (const Tally& tally : one->tallies) {
      report.rows_in += tally.rows_in;
      report.rows_out += tally.rows_out;
      report.bytes += tally.bytes;
      report.seconds += 1e-9 * static_cast<double>(tally.nanoseconds);
    }
  }
  all.back().rows_in = all.back().rows_out = 0;
  return all;
}

void Context::run(Operator& charged, int64_t tasks,
                  const std::function<void(int64_t, Worker&)>& task) {
  std::atomic<int64_t> next = 0;
  std::exception_ptr failure;
  Tally* const paused = caller().switch_to(nullptr);  // Waiting for the others is nobody's work.
  pool_.run(std::min<int64_t>(tasks, threads()), [&](int64_t, int thread) {
    Worker& worker = workers_[thread];
    const Charge charge(worker, charged);
    try {
      for (int64_t i = next++; i < tasks; i = next++) {
        check_for_stop();
        const Arena::Scope scope(worker.scratch);
        task(i, worker);
      }
    } catch (...) {
      if (!has_failed_.exchange(true)) failure = std::current_exception();
    }
  });
  caller().switch_to(paused);
  if (failure) std::rethrow_exception(failure);
}

void Context::run_blocks(Operator& charged, int64_t count,
                         const std::function<void(int64_t, int64_t, Worker&)>& block) {
  constexpr int64_t kTaskRows = 8 * kBatchRows;
  run(charged, (count + kTaskRows - 1) / kTaskRows, [&](int64_t task, Worker& worker) {
    const int64_t end = std::min(count, (task + 1) * kTaskRows);
    for (int64_t first = task * kTaskRows; first < end; first += kBatchRows) {
      const Arena::Scope scope(worker.scratch);
      block(first, std::min(kBatchRows, end - first), worker);
    }
  });
}

void Context::check_for_stop() {
  constexpr int64_t kInterval = 50'000'000;
  if (has_failed_) throw Interrupted("the query failed on another thread");
  if (!options_.should_stop || std::this_thread::get_id() != thread_ ||
      nanoseconds_now() - last_asked_ < kInterval)
    return;
  last_asked_ = nanoseconds_now();
  if (options_.should_stop()) throw Interrupted("the query was interrupted");
}

}  // namespace sunward::tables
