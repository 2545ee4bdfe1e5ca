#include "sunward/systems/agent/run/contexts.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "sunward/error.h"
#include "sunward/systems/agent/run/scheduler.h"

namespace sunward::agent {
namespace {

using Work = Job::Work;

constexpr int kMostRetries = 2;
/// A look at the page that is no older than this stands for the one before a call.
constexpr double kFreshSeconds = 0.02;
constexpr int kUnusable = 9;

bool only_reads(const Call& call) { return call.tool == nullptr || call.tool->is_read_only; }

bool can_open_again(const Position& position) {
  return position.snapshot.can_open && position.snapshot.is_as_loaded;
}

std::string subject_of(const Call& call) {
  return call.tool == nullptr ? "opening the site" : call_text(*call.tool, call.arguments);
}

Halt halt_for(Outcome::End end, bool may_have_acted, const std::string& text) {
  if (may_have_acted)
    return {Status::uncertain, text +
                                   ". It may have reached the site, and was not repeated; look "
                                   "there before you run the task again"};
  if (end == Outcome::End::refused) return {Status::refused, text};
  return {Status::failed, text,
          end != Outcome::End::lost};  // No other plan helps while the site is down.
}

/// What the page or the answer has against the contract of a call that returned.
std::optional<std::string> breach_after(const Call& call, const Outcome& outcome) {
  if (const auto wrong =
          unmet(*call.tool, call.tool->post, call.arguments, outcome.snapshot->state))
    return fmt::format("it should leave {} as {}, but the page shows {}", printable(wrong->key),
                       wrong->expected, wrong->found);
  return call.tool->output.misfit(outcome.value, "its answer");
}

}  // namespace

Value overlaid(Value state, const Value& shown_state) {
  for (const auto& [key, value] : shown_state.entries()) state.set(key, value);
  return state;
}

Contexts::Contexts(Host& host, size_t count, Value start, History& history, Record& record)
    : host_(host), start_(std::move(start)), history_(history), record_(record), all_(count) {}

void Contexts::submit(CallPtr call) {
  if (!place(call, false)) waiting_.push_back(std::move(call));
}

void Contexts::abandon(const CallPtr& call) {
  call->is_over = true;
  call->from = call->to = nullptr;
  std::erase(waiting_, call);
}

void Contexts::pump(double seconds) {
  for (const CallPtr& call : std::exchange(waiting_, {})) submit(call);
  if (const std::optional<Outcome> outcome = host_.wait(std::min(seconds, next_hedge())))
    finish(*outcome);
}

void Contexts::cancel_all() {
  waiting_.clear();
  for (size_t i = 0; i < all_.size(); ++i)
    if (all_[i].call) cancel(i);
}

std::optional<size_t> Contexts::holder_of(const PositionPtr& position) const {
  const auto found =
      std::ranges::find(all_, position, [](const Context& one) { return one.position.lock(); });
  return position && found != all_.end() ? std::optional<size_t>(found - all_.begin())
                                         : std::nullopt;
}

size_t Contexts::open_count() const { return std::ranges::count_if(all_, &Context::has_page); }

bool Contexts::is_ready_for(const Context& context, const Call& call) const {
  if (!call.from || !context.has_page || !context.is_current) return false;
  return context.position.lock() == call.from ||
         (call.tool != nullptr && starts_afresh(*call.tool)) ||
         (only_reads(call) && context.snapshot.fingerprint == call.from->snapshot.fingerprint);
}

/// Lower is better.
int Contexts::rank(const Context& context, const Call& call) const {
  if (context.call) return context.call->is_over ? 5 : kUnusable;
  const PositionPtr position = context.position.lock();
  if (position && position == call.from) return 0;
  if (position && !can_open_again(*position)) return kUnusable;
  if (is_ready_for(context, call)) return 1;
  return context.has_page ? 2 : 3;
}

bool Contexts::place(const CallPtr& call, bool is_hedge) {
  const auto best =
      std::ranges::min_element(all_, {}, [&](const Context& one) { return rank(one, *call); });
  const bool is_any_busy =
      std::ranges::any_of(all_, [](const Context& one) { return one.call != nullptr; });
  if (rank(*best, *call) == kUnusable && (is_any_busy || is_hedge)) return false;
  const size_t index = best - all_.begin();
  const bool is_ready = !best->call && is_ready_for(*best, *call);
  if (!is_ready && call->from && !call->from->snapshot.can_open) {
    if (is_hedge) return true;
    call->halt = {Status::failed, subject_of(*call) + " needs a page that cannot be opened again",
                  true};
    return call->is_over = true;
  }
  if (best->call) cancel(index);
  const bool is_there = best->position.lock() == call->from;
  best->call = call;
  best->is_hedged = is_hedge;
  best->position.reset();
  if (!is_ready) {
    best->is_current = true;
    start(index, Work::open);
  } else if (call->tool == nullptr || (is_there && host_.now() - best->seen_at > kFreshSeconds)) {
    start(index, Work::look);
  } else {
    start_tool(index, call->from->state);
  }
  return true;
}

void Contexts::start(size_t index, Work work) {
  Context& context = all_[index];
  const Call& call = *context.call;
  context.work = work;
  context.started_at = host_.now();
  context.crowd_at_start = crowd_so_far();
  ++busy_;
  host_.start({work, index, call.from ? std::optional(call.from->snapshot.bookmark) : std::nullopt,
               call.tool, call.arguments});
}

void Contexts::start_tool(size_t index, const Value& state) {
  const Call& call = *all_[index].call;
  if (const auto wrong = unmet(*call.tool, call.tool->pre, call.arguments, state)) {
    const std::string message = fmt::format("it needs {} to be {}, but the page shows {}",
                                            printable(wrong->key), wrong->expected, wrong->found);
    return fail(index, {.end = Outcome::End::failed}, message);
  }
  start(index, Work::call);
}

void Contexts::cancel(size_t index) {
  host_.cancel(index);
  if (all_[index].work == Work::call && !only_reads(*all_[index].call)) note_action(index, false);
  log(all_[index], index, "cancelled");
  all_[index] = {};
}

/// Sends the hedges that are due, and gives the time until the next one.
double Contexts::next_hedge() {
  double soonest = INFINITY;
  for (Context& context : all_) {
    const CallPtr call = context.call;
    if (!call || call->is_over || context.is_hedged || context.work != Work::call ||
        !call->hedge_seconds)
      continue;
    if (!call->tool->is_read_only || !(can_open_again(*call->from) || starts_afresh(*call->tool)))
      continue;
    const double left = context.started_at + *call->hedge_seconds - host_.now();
    if (left > 0) soonest = std::min(soonest, left);
    if (left <= 0) context.is_hedged = place(call, true);
  }
  return soonest;
}

double Contexts::crowd_so_far() {
  const double now = host_.now();
  return crowd_ += busy_ * (now - std::exchange(crowd_counted_at_, now));
}

void Contexts::log(const Context& context, size_t index, std::string ending) {
  const double end = host_.now();
  const double seconds = end - context.started_at;
  const double others =
      seconds > 0 ? std::max((crowd_so_far() - context.crowd_at_start) / seconds - 1, 0.0) : 0;
  --busy_;
  if (context.work == Work::look) return;
  const bool is_call = context.work == Work::call;
  const bool starts_browser = !is_call && open_count() == 0;
  // A call that was cancelled took at least this long. To leave it out would hide the slow tail.
  if (!starts_browser &&
      (ending.empty() || (is_call && ending == "cancelled" && context.is_hedged)))
    history_.add_latency(is_call            ? context.call->tool->name
                         : context.has_page ? History::kOpen
                                            : History::kOpenFirst,
                         seconds, others);
  if (ending.empty() && context.call->is_over) ending = "not needed";
  record_.events.push_back({index, is_call ? subject_of(*context.call) : "open the page",
                            context.started_at - record_.start, end - record_.start,
                            std::move(ending)});
}

PositionPtr Contexts::settle(size_t index, const Value& state) {
  Context& context = all_[index];
  auto position = std::make_shared<Position>(
      Position{overlaid(state, context.snapshot.state), context.snapshot});
  context.position = position;
  return position;
}

void Contexts::finish(const Outcome& outcome) {
  const size_t index = outcome.context;
  Context& context = all_.at(index);
  log(context, index, outcome.end == Outcome::End::done ? "" : outcome.message);
  context.has_page = outcome.snapshot.has_value();
  context.snapshot = outcome.snapshot.value_or(Snapshot());
  context.seen_at = host_.now();
  context.is_current &= outcome.end == Outcome::End::done || context.work == Work::call;
  if (context.call->is_over) {
    context.call = nullptr;
  } else if (outcome.end != Outcome::End::done) {
    fail(index, outcome, outcome.message);
  } else if (context.work == Work::call) {
    conclude(index, outcome);
  } else {
    arrive(index);
  }
}

/// The context shows the page that its call starts from.
void Contexts::arrive(size_t index) {
  Call& call = *all_[index].call;
  const Value& state = call.from ? call.from->state : start_;
  if (call.tool != nullptr) return start_tool(index, overlaid(state, all_[index].snapshot.state));
  call.to = settle(index, state);
  call.is_over = true;
  all_[index].call = nullptr;
}

void Contexts::conclude(size_t index, const Outcome& outcome) {
  Call& call = *all_[index].call;
  if (const auto breach = breach_after(call, outcome)) {
    return fail(index, {.end = Outcome::End::failed, .has_sent = outcome.has_sent}, *breach);
  }
  if (!only_reads(call)) note_action(index, true);
  call.answer = outcome.value;
  call.to = settle(index, state_after(*call.tool, call.arguments, call.from->state));
  call.is_over = true;
  all_[index].call = nullptr;
}

void Contexts::note_action(size_t index, bool is_certain) {
  const Call& call = *all_[index].call;
  record_.actions.push_back(
      {call.tool->name, call.arguments, subject_of(call), is_certain, call.from->state});
  for (Context& other : all_) other.is_current = &other == &all_[index];
}

void Contexts::fail(size_t index, const Outcome& outcome, const std::string& message) {
  Context& context = all_[index];
  const bool may_have_acted =
      !only_reads(*context.call) && context.work == Work::call && outcome.has_sent;
  if (may_have_acted) note_action(index, false);
  const CallPtr call = std::exchange(context.call, nullptr);
  if (std::ranges::count(all_, call, &Context::call) > 0) return;  // Its twin may yet succeed.
  const std::string text = fmt::format("{} failed: {}", subject_of(*call), message);
  const bool was_interrupted =
      outcome.end == Outcome::End::timed_out || outcome.end == Outcome::End::lost;
  if (was_interrupted && (only_reads(*call) || context.work != Work::call) &&
      call->retries++ < kMostRetries) {
    record_.notes.push_back(text + "; it is tried again");
    context.is_current = false;
    return submit(call);
  }
  if (context.has_page && call->from) call->to = settle(index, call->from->state);
  call->is_over = true;
  call->halt = halt_for(outcome.end, may_have_acted, text);
}

}  // namespace sunward::agent
