#include "sunward/tuning/judge/contest.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "sunward/analysis/measure/evict_caches.h"
#include "sunward/core/base/parallel.h"
#include "sunward/core/base/topology.h"
#include "sunward/tuning/judge/input_plan.h"

namespace sunward {
namespace {

constexpr double kShortestBatch = 2e-3;
constexpr double kBatchOverCrossing = 25;
/// The slower side makes as many calls as the faster, unless that takes longer than this.
constexpr double kLongestMatchedBatch = 0.05;
constexpr int64_t kMostCalls = 1 << 14;
constexpr int64_t kMostCallsOnDevice = 1 << 10;

constexpr int kFewestRounds = 3;
constexpr int kFewestForInterval = 8;
constexpr double kIntervalTail = 0.01;
/// Where a process happens to lie in memory shifts all its times alike, which no sampling shows.
constexpr double kProcessBias = 0.02;
constexpr double kWantedInterval = 0.05;
constexpr double kQuickCall = 1e-3;

/// Checks that take less are made in every round, and of several of its calls.
constexpr double kCheapCheck = 0.02;
constexpr int kMostCheckedCalls = 32;
constexpr int64_t kLargeOutputs = int64_t{1} << 30;

/// One side's batches.
struct Pace {
  int64_t calls = 1;
  double estimate = 0;  ///< Seconds for one call, in the last round.
  std::vector<double> seconds;
};

class Contest {
 public:
  Contest(Reference& reference, const Side& candidate, const Side& baseline, const SharedFile& file,
          const ContestRules& rules)
      : reference_(reference),
        candidate_(candidate),
        baseline_(baseline),
        rules_(rules),
        arena_(file, reference.signature(),
               candidate.contestant.on_device() ? kMostCallsOnDevice : kMostCalls),
        examiner_(reference, rules.tolerance, rules.upstream) {}

  Outcome run() {
    noting_faults([&] {
      prepare();
      while (!play_round()) ++round_;
    });
    if (outcome_.status != Status::invalid_reference)
      outcome_.is_degenerate = examiner_.is_degenerate(secret());
    if (outcome_.status == Status::passed && rules_.looks_for_trouble)
      noting_faults([&] { look_for_trouble(); });
    if (outcome_.status == Status::passed) outcome_.times = times();
    outcome_.accuracy = examiner_.accuracy();
    return outcome_;
  }

 private:
  void noting_faults(const std::function<void()>& action) {
    try {
      action();
    } catch (const Fault& fault) {
      outcome_.status = fault.status;
      outcome_.cause = fault.cause;
      outcome_.message = fault.what();
    }
  }

  /// One untimed call for each kind of troublesome inputs that the reference takes.
  void look_for_trouble() {
    // A solution that was allowed a coarser precision may have chosen fp16.
    const bool half_range = rules_.tolerance > 0;
    bool was_refused = false;
    for (int kind = 0; kind < kTroubleCount; ++kind) {
      const auto trouble = static_cast<Trouble>(kind);
      std::optional<ForeignArrays> expected;
      try {
        inputs_ = reference_.draw(1, plan_.troublesome(trouble, half_range), secret());
      } catch (const Fault&) {
        if (was_refused) return;  // The reference did not survive that.
        throw;
      }
      try {
        expected = reference_.evaluate(0, {});
      } catch (const Fault&) {
        was_refused = true;
        continue;
      }
      try_trouble(trouble, expected.value());
    }
  }

  void try_trouble(Trouble trouble, const ForeignArrays& expected) {
    try {
      Pace once;
      candidate_.contestant.reserve(once.calls);
      take_turn(candidate_, once, false);
      examiner_.check_trouble(trouble, expected, candidate_.contestant.outputs(0));
      release(candidate_);
    } catch (const Fault& fault) {
      throw Fault(fault.status, fault.cause,
                  fmt::format("on inputs with {}: {}", name_of(trouble), fault.what()));
    }
  }

  uint64_t secret() { return (uint64_t{entropy_()} << 32) | entropy_(); }

  void prepare() {
    const Signature& signature = reference_.signature();
    arena_.write_parameters(reference_.parameters());
    for_baseline([&] { baseline_.contestant.prepare(arena_, signature, baseline_.recipe); });
    arena_.write_parameters(reference_.parameters());
    outcome_.preparation = candidate_.contestant.prepare(arena_, signature, candidate_.recipe);
    std::vector<double> empty_turns(9);
    for (double& seconds : empty_turns)
      seconds = for_baseline([&] { return baseline_.contestant.run(0).seconds; });
    crossing_ = median(empty_turns);
  }

  /// Gives whether it was the last.
  bool play_round() {
    for_baseline([&] { baseline_.contestant.reserve(theirs_.calls); });
    candidate_.contestant.reserve(ours_.calls);
    const Variation variation = plan_.variation(round_, secret());
    inputs_ = reference_.draw(std::max(ours_.calls, theirs_.calls), variation, secret());

    const auto baseline_turn = [&] {
      const Contestant::Turn turn =
          for_baseline([&] { return take_turn(baseline_, theirs_, rules_.cold); });
      release(baseline_);
      return turn;
    };
    const bool candidate_leads = round_ % 2 == 1;
    if (!candidate_leads) baseline_turn();
    const Contestant::Turn turn = take_turn(candidate_, ours_, rules_.cold);
    outcome_.calls_reference |= turn.calls_reference;
    const bool may_be_last = rounds() + 1 >= kFewestRounds && (is_out_of_time() || is_settled());
    const bool in_domain = !(may_be_last || wants_check()) || check(variation);
    release(candidate_);
    if (candidate_leads) baseline_turn();

    if (round_ == 0) start_ = now();  // The first calls may have compiled.
    if (!in_domain) plan_.exclude(variation);
    if (grow_batches() || round_ == 0 || !in_domain) return false;
    ours_.seconds.push_back(ours_.estimate);
    theirs_.seconds.push_back(theirs_.estimate);
    device_seconds_.push_back(turn.device_seconds / static_cast<double>(ours_.calls));
    return may_be_last && (is_out_of_time() || is_settled());
  }

  Contestant::Turn take_turn(const Side& side, Pace& pace, bool cold) {
    parallel_for(pace.calls, default_threads(),
                 [&](int64_t call) { arena_.write_inputs(call, inputs_[call]); });
    const std::byte filler = InputPlan::filler(round_, secret());
    const bool in_place = side.contestant.writes_in_place();
    // Even a side that returns arrays of its own could point to what the other left there.
    if (candidate_.contestant.writes_in_place() || baseline_.contestant.writes_in_place())
      arena_.fill_outputs(std::ssize(inputs_), filler);
    if (cold && !side.contestant.on_device()) evict_caches();
    const Contestant::Turn turn = side.contestant.run(pace.calls, cold);
    if (rules_.after_turn) rules_.after_turn();
    pace.estimate = turn.seconds / static_cast<double>(pace.calls);
    if (const auto output = in_place ? arena_.overrun_output(pace.calls, filler) : std::nullopt) {
      throw Fault(
          Status::runtime_error, "overrun",
          "it wrote outside the output " + quote(reference_.signature().outputs[*output].name));
    }
    return turn;
  }

  /// An empty turn makes a side give back its outputs and its heap, to leave room for the others.
  void release(const Side& side) {
    if (total_bytes(reference_.signature().outputs) <= kLargeOutputs &&
        side.contestant.resident_bytes() <= host_topology().memory_bytes / 6)
      return;
    side.contestant.run(0);
    outcome_.releases_memory = true;
  }

  /// It is decided after the turn, so nothing in a call tells whether it will be checked.
  bool wants_check() {
    return round_ < InputPlan::kTrialRounds || check_seconds_ < kCheapCheck || secret() % 4 == 0 ||
           ours_.estimate < 0.9 * fastest_checked_;
  }

  bool check(Variation variation) {
    const double start = now();
    for (int count = 1;; ++count) {
      const auto call = static_cast<int64_t>(secret() % ours_.calls);
      if (!examiner_.check(call, variation, candidate_.contestant.outputs(call))) return false;
      check_seconds_ = (now() - start) / count;
      if (count >= std::min<int64_t>(ours_.calls, kMostCheckedCalls) ||
          now() - start > kCheapCheck / 10)
        break;
    }
    fastest_checked_ = std::min(fastest_checked_, ours_.estimate);
    return true;
  }

  /// Gives whether a batch was too short. The rounds so far then count for nothing.
  bool grow_batches() {
    const double shortest = std::max(kShortestBatch, kBatchOverCrossing * crossing_);
    const auto calls_for = [&](double seconds, const Pace& pace) {
      const double own = pace.estimate - (crossing_ / static_cast<double>(pace.calls));
      const double calls = std::ceil(seconds / std::max(own, pace.estimate / 8));
      return std::min(static_cast<int64_t>(calls), arena_.capacity());
    };
    const auto is_short = [&](const Pace& pace) {
      return pace.calls < arena_.capacity() &&
             pace.estimate * static_cast<double>(pace.calls) < shortest;
    };
    if (!is_short(ours_) && !is_short(theirs_)) return false;
    // With a margin, so that noise does not make it short once more.
    const double wanted = 1.3 * shortest;
    const int64_t most = std::max(calls_for(wanted, ours_), calls_for(wanted, theirs_));
    for (Pace* pace : {&ours_, &theirs_}) {
      const double longest = std::max(kLongestMatchedBatch, wanted);
      pace->calls = std::max(pace->calls, std::min(most, calls_for(longest, *pace)));
      pace->seconds.clear();
    }
    device_seconds_.clear();
    return true;
  }

  int rounds() const { return static_cast<int>(ours_.seconds.size()); }

  bool is_out_of_time() const {
    const bool is_quick =
        std::max(ours_.estimate, theirs_.estimate) < kQuickCall && rounds() >= kFewestForInterval;
    return now() - start_ >
           (is_quick ? rules_.seconds_if_quick : std::nullopt).value_or(rules_.seconds);
  }

  Ratio speedup() const {
    const Ratio sampled = paired_ratio(theirs_.seconds, ours_.seconds, kIntervalTail);
    const auto widened = [&](double end) {
      return std::exp(std::hypot(std::log(end / sampled.median), kProcessBias));
    };
    return {sampled.median, sampled.median / widened(sampled.low),
            sampled.median * widened(sampled.high)};
  }

  bool is_settled() const {
    if (rounds() < kFewestForInterval) return false;
    const auto [middle, low, high] = speedup();
    return std::max(high - middle, middle - low) <= kWantedInterval * middle;
  }

  ContestTimes times() const {
    ContestTimes times{.seconds = median(ours_.seconds),
                       .baseline_seconds = median(theirs_.seconds),
                       .speedup = speedup(),
                       .is_conclusive = is_settled(),
                       .rounds = rounds(),
                       .batch = ours_.calls};
    times.crossing_share = crossing_ / (times.seconds * static_cast<double>(ours_.calls));
    if (candidate_.contestant.on_device()) times.device_seconds = median(device_seconds_);
    return times;
  }

  Reference& reference_;
  const Side& candidate_;
  const Side& baseline_;
  const ContestRules& rules_;
  CallArena arena_;
  Examiner examiner_;
  InputPlan plan_;
  std::random_device entropy_{"/dev/urandom"};

  int round_ = 0;
  std::vector<ForeignArrays> inputs_;
  Pace ours_;
  Pace theirs_;
  std::vector<double> device_seconds_;
  double crossing_ = 0;
  double start_ = INFINITY;
  double check_seconds_ = 0;
  double fastest_checked_ = INFINITY;
  Outcome outcome_;
};

}  // namespace

Outcome hold_contest(Reference& reference, const Side& candidate, const Side& baseline,
                     const SharedFile& file, const ContestRules& rules) {
  return Contest(reference, candidate, baseline, file, rules).run();
}

}  // namespace sunward
