#include "sunward/compiler/prove/replay.h"

#include <algorithm>
#include <random>
#include <set>

#include "sunward/compiler/lower/lockstep.h"
#include "sunward/compiler/prove/prover.h"
#include "sunward/compiler/prove/watch_labels.h"
#include "sunward/compiler/prove/watch_races.h"

namespace sunward::prove {
namespace {

/// Of the buffers that are written, each of which the watchers shadow.
constexpr int64_t kMostWrittenElements = int64_t{1} << 25;
constexpr int64_t kMostInputElements = int64_t{1} << 30;

class AllWatchers : public tile::Watcher {
 public:
  AllWatchers(const tile::Kernel& kernel, int64_t threads, Deadline deadline)
      : races(kernel, threads), labels(kernel), deadline_(deadline) {}

  void step() override {
    constexpr int64_t kStepsBetweenLooks = 1024;
    if (++steps_ % kStepsBetweenLooks == 0 && std::chrono::steady_clock::now() > deadline_)
      throw TimeIsUp();
  }

  void point(const tile::Operation& operation, int64_t target, std::span<const tile::Touch> reads,
             const tile::Position& position) override {
    races.point(operation, target, reads, position);
    labels.point(operation, target, reads, position);
  }

  void collective(const tile::Collective& collective, const tile::Position& position) override {
    races.collective(collective, position);
  }

  void sort(const tile::Sort& sort) override {
    races.note_sorted(sort.order, sort.line);
    labels.sort(sort);
  }

  RaceWatcher races;
  LabelWatcher labels;

 private:
  Deadline deadline_;
  int64_t steps_ = 0;
};

bool data_chooses_elements(const tile::Kernel& kernel) {
  bool found = false;
  tile::for_each_operation(kernel.body, [&](const tile::Operation& operation) {
    for (const Expr& expr : {operation.target, operation.value}) {
      for (const Expr& read : loads_in(expr)) found |= !read->operands.empty();
    }
  });
  return found;
}

/// The one value that each table holds in a replay.
using TableValues = std::map<std::string, int64_t>;

/// Other integers are zero, which is a position in any dimension. Floats matter only if they lead
/// to one.
std::vector<Array> make_arguments(const tile::Kernel& kernel, const TableValues& tables) {
  const bool need_values = data_chooses_elements(kernel);
  std::minstd_rand random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): a replay must repeat.
  std::vector<Array> arguments;
  for (const tile::Buffer& buffer : std::span(kernel.buffers).first(kernel.parameter_count())) {
    const Array& array = arguments.emplace_back(buffer.type, to_dims(buffer.shape));
    for (int64_t i = 0; need_values && is_float(buffer.type) && i < array.size(); ++i)
      array.set(i, {.real = std::uniform_real_distribution(-1.0, 1.0)(random)});
    for (int64_t i = 0; tables.contains(buffer.name) && i < array.size(); ++i)
      array.set(i, {.integer = tables.at(buffer.name)});
  }
  return arguments;
}

bool is_too_large(const tile::Kernel& kernel) {
  int64_t inputs = 0;
  int64_t others = 0;
  for (const tile::Buffer& buffer : kernel.buffers)
    (buffer.scope == tile::Scope::input ? inputs : others) += product(buffer.shape).value();
  return inputs > kMostInputElements || others > kMostWrittenElements;
}

/// The one or two that the prover suspects, and the last, which has the tails.
std::set<int64_t> first_tasks(const tile::Kernel& kernel, const Suspect& suspect) {
  std::set<int64_t> tasks{kernel.task_count().value() - 1};
  for (const char* prime : {"", "'"}) {
    int64_t task = 0;
    for (size_t axis = 0; axis < suspect.task.size(); ++axis) {
      Substitution values;
      suspect.task[axis].for_each_atom([&](const Atom& digit) {
        const auto found = suspect.point.find(digit.text + prime);
        values[digit.text] = found == suspect.point.end() ? 0 : found->second;
      });
      const int64_t extent = kernel.grid[axis].extent.value();
      task = (task * extent) + std::min(suspect.task[axis].substitute(values).value(), extent - 1);
    }
    tasks.insert(task);
  }
  return kernel.task_count().value() > 0 ? tasks : std::set<int64_t>{};
}

Property property_of(tile::KernelFault::Kind kind) {
  using enum tile::KernelFault::Kind;
  if (kind == unwritten) return Property::initialised;
  return kind == overwritten ? Property::race : Property::bounds;
}

void run_all_tasks(const tile::Kernel& together, int64_t threads, const TableValues& tables,
                   const Suspect& suspect, Deadline deadline) {
  AllWatchers watchers(together, threads, deadline);
  tile::WatchedRun run(together, make_arguments(together, tables), watchers);
  const auto run_task = [&](int64_t task) {
    watchers.step();
    watchers.races.begin_task(task);
    run.run_task(task);
    watchers.labels.end_task();
  };
  const std::set<int64_t> first = first_tasks(together, suspect);
  try {
    for (const int64_t task : first) run_task(task);
    for (int64_t task = 0; task < together.task_count().value(); ++task) {
      if (!first.contains(task)) run_task(task);
    }
  } catch (const tile::KernelFault& fault) {
    throw Violation(property_of(fault.kind), fault.line, fault.cause, fault.iteration);
  }
  watchers.races.require_outputs_written();
}

Counterexample with_thread_apart(Counterexample found, int64_t threads) {
  const auto thread =
      std::ranges::find(found.iteration, "thread", &tile::Iteration::value_type::first);
  if (threads == 1 || thread == found.iteration.end()) return found;
  found.thread = thread->second;
  found.iteration.erase(thread);
  return found;
}

Replay replay_at(const tile::Kernel& kernel, const Point& sizes, const TableValues& tables,
                 const Suspect& suspect, Deadline deadline) {
  try {
    Substitution values(sizes.begin(), sizes.end());
    for (const auto& [name, value] : tables) values.insert(filling_table(name, value));
    const tile::Kernel together = tile::lockstep(tile::specialize(kernel, values));
    if (is_too_large(together)) return {.obstacle = "its buffers are too large"};
    run_all_tasks(together, kernel.threads, tables, suspect, deadline);
    return {};
  } catch (Violation& violation) {
    violation.found.sizes = sizes;
    violation.found.sizes.insert(tables.begin(), tables.end());
    return {with_thread_apart(violation.found, kernel.threads)};
  } catch (const TimeIsUp&) {
    return {.obstacle = "time ran out"};
  } catch (const InputError& error) {
    return {.obstacle = error.what()};
  }
}

/// The suspect's sizes, and then the least, those just above, and the most.
std::vector<Point> sizes_to_try(const tile::Kernel& kernel, const Suspect& suspect) {
  std::vector<Point> all(4);
  for (const auto& [name, range] : kernel.sizes) {
    const auto found = suspect.point.find(name);
    all[0][name] =
        found == suspect.point.end() ? range.min : std::clamp(found->second, range.min, range.max);
    all[1][name] = range.min;
    all[2][name] = std::min(range.min + 2, range.max);
    all[3][name] = range.max;
  }
  all.erase(std::ranges::unique(all).begin(), all.end());
  return all;
}

/// All at the top of their ranges, and all at the bottom.
std::vector<TableValues> tables_to_try(const tile::Kernel& kernel) {
  std::vector<TableValues> all(2);
  for (const auto& [name, range] : tile::tables_in(kernel.body)) {
    all[0][name] = range.max;
    all[1][name] = range.min;
  }
  if (all[0].empty()) all.pop_back();
  return all;
}

}  // namespace

Replay replay(const tile::Kernel& kernel, const Suspect& suspect, Deadline deadline) {
  Replay last;
  for (const Point& sizes : sizes_to_try(kernel, suspect)) {
    for (const TableValues& tables : tables_to_try(kernel)) {
      Replay own = replay_at(kernel, sizes, tables, suspect, deadline);
      if (own.counterexample) return own;
      if (!own.obstacle.empty()) last = std::move(own);
    }
  }
  return last;
}

}  // namespace sunward::prove
