#include "sunward/compiler/prove/watch_races.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace sunward::prove {

using tile::Scope;

std::string element_text(const tile::Buffer& buffer, int64_t offset, int64_t threads) {
  Indices at = unflatten(offset, buffer.shape);
  if (buffer.scope == Scope::registers && threads > 1) at.erase(at.begin());
  return fmt::format("{}[{}]", buffer.name, fmt::join(to_dims(at), ", "));
}

RaceWatcher::RaceWatcher(const tile::Kernel& kernel, int64_t threads)
    : kernel_(kernel), threads_(threads), histories_(kernel.buffers.size()) {
  for (const tile::Buffer& buffer : kernel.buffers)
    owners_.emplace_back(buffer.scope == Scope::output ? product(buffer.shape).value() : 0);
}

void RaceWatcher::begin_task(int64_t task) {
  task_ = task;
  phase_ = committed_ = landed_ = published_ = 0;
  for (auto& history : histories_) history.clear();
}

RaceWatcher::Visit RaceWatcher::visit_at(const tile::Operation& operation,
                                         const tile::Position& position) const {
  const std::span<const int64_t> values = position.values();
  const size_t first = values.size() - operation.axes.size() - operation.reduce_axes.size();
  Visit visit{.thread = threads_ > 1 ? values[first] : 0, .phase = phase_, .line = operation.line};
  size_t lane = values.size();
  size_t place = first;
  for (const tile::TileAxes* axes : {&operation.axes, &operation.reduce_axes}) {
    for (const tile::TileAxis& axis : *axes) {
      if (axis.mode == tile::Mode::vector) lane = place;
      ++place;
    }
  }
  if (lane == values.size()) return visit;
  visit.lane = values[lane];
  visit.vector = std::bit_cast<size_t>(&operation);
  for (size_t i = 0; i < values.size(); ++i) {
    constexpr size_t kOdd = 0x9e3779b97f4a7c15;
    if (i != lane) visit.vector = std::rotl(visit.vector * kOdd, 29) + values[i];
  }
  return visit;
}

void RaceWatcher::race(const Step& step, const std::string& why) const {
  throw Violation(
      Property::race, step.visit.line,
      fmt::format("{} {}, {}", step.is_write ? "writes" : "reads",
                  element_text(kernel_.buffers[step.buffer], step.offset, threads_), why),
      step.position != nullptr ? step.position->iteration() : tile::Iteration());
}

void RaceWatcher::check_tasks(const Step& step) {
  if (owners_[step.buffer].empty()) return;
  Owners& owners = owners_[step.buffer][step.offset];
  const auto is_other = [&](int64_t task) { return task >= 0 && task != task_; };
  const auto name = [&](int64_t task) {
    return fmt::format("({})", fmt::join(to_dims(unflatten(task, extents_of(kernel_.grid))), ", "));
  };
  if (is_other(owners.writer)) race(step, "which task " + name(owners.writer) + " writes");
  if (step.is_write && is_other(owners.reader))
    race(step, "which task " + name(owners.reader) + " reads");
  if (step.is_write) owners.writer = task_;
  if (owners.reader < 0 && !step.is_write) owners.reader = task_;
}

void RaceWatcher::check_copy(const Step& step, const History& history) const {
  if (history.batch >= landed_) {
    race(step, fmt::format("while the copy of line {} may be under way; commit and wait for it",
                           history.write.line));
  }
  if (history.batch >= published_ && history.write.thread != step.visit.thread) {
    race(step, fmt::format("which thread {} copied on line {}; put a barrier after the wait",
                           history.write.thread, history.write.line));
  }
}

void RaceWatcher::check_against(const Step& step, const Visit& earlier,
                                std::string_view deed) const {
  const Visit& own = step.visit;
  if (own.vector != 0 && own.vector == earlier.vector && own.lane != earlier.lane)
    race(step, fmt::format("which lane {} of the same vector {}", earlier.lane, deed));
  const bool is_private = kernel_.buffers[step.buffer].scope == Scope::registers;
  if (!is_private && earlier.phase == own.phase && earlier.thread != own.thread) {
    race(step, fmt::format("which thread {} {} on line {}, with no barrier between", earlier.thread,
                           deed, earlier.line));
  }
}

RaceWatcher::History& RaceWatcher::touch(const Step& step) {
  check_tasks(step);
  History& history = histories_[step.buffer][step.offset];
  check_copy(step, history);
  check_against(step, history.write, "writes");
  if (step.is_write) {
    check_against(step, history.read, "reads");
    check_against(step, history.other_read, "reads");
    history.write = step.visit;
    return history;
  }
  if (history.read.thread != step.visit.thread) history.other_read = history.read;
  history.read = step.visit;
  return history;
}

void RaceWatcher::point(const tile::Operation& operation, int64_t target,
                        std::span<const tile::Touch> reads, const tile::Position& position) {
  Visit visit = visit_at(operation, position);
  for (const tile::Touch& read : reads) {
    if (kernel_.buffers[read.buffer].scope != Scope::input)
      touch({visit, read.buffer, read.offset, false, &position});
  }
  if (operation.is_distinct) return;  // A replay's data does not keep the promise.
  // The lanes of a reduction all join the one target.
  if (std::ranges::count(operation.reduce_axes, tile::Mode::vector, &tile::TileAxis::mode) > 0)
    visit.lane = 0;
  touch({visit, operation.target->source, target, true, &position}).batch =
      operation.asynchronous ? committed_ : -1;
}

void RaceWatcher::note_sorted(tile::BufferId order, int line) {
  for (int64_t i = 0; i < kernel_.buffers[order].shape[0].value(); ++i)
    touch({{.thread = 0, .phase = phase_, .line = line}, order, i, true, nullptr});
}

void RaceWatcher::collective(const tile::Collective& collective, const tile::Position& position) {
  std::vector<int64_t> absent;
  for (int64_t thread = 0; thread < threads_ && !collective.arrivals.always(); ++thread) {
    const auto fails = [&](const Index& margin) {
      return position.value_of(margin.substitute({{"thread", thread}})) < 0;
    };
    if (std::ranges::any_of(collective.arrivals.non_negatives(), fails)) absent.push_back(thread);
  }
  if (std::ssize(absent) == threads_) return;
  if (!absent.empty()) {
    tile::Iteration iteration = position.iteration();
    iteration.emplace_back("thread", absent[0]);
    throw Violation(
        Property::barrier, collective.line,
        fmt::format("only {} of the {} threads reach this {}", threads_ - std::ssize(absent),
                    threads_, tile::kCollectiveNames.at(static_cast<size_t>(collective.kind))),
        iteration);
  }
  using enum tile::Collective::Kind;
  if (collective.kind == commit) ++committed_;
  if (collective.kind == wait) landed_ = std::max(landed_, committed_ - collective.count);
  if (collective.kind != barrier) return;
  ++phase_;
  published_ = landed_;
}

void RaceWatcher::require_outputs_written() const {
  for (size_t id = 0; id < owners_.size(); ++id) {
    const auto missing = std::ranges::find(owners_[id], -1, &Owners::writer);
    if (missing == owners_[id].end() || kernel_.buffers[id].is_preloaded) continue;
    throw Violation(
        Property::written, 0,
        "no task writes " + element_text(kernel_.buffers[id], missing - owners_[id].begin(), 1));
  }
}

}  // namespace sunward::prove
