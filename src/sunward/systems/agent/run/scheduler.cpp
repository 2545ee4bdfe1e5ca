#include "sunward/systems/agent/run/scheduler.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <set>

#include "sunward/systems/agent/check/checker.h"

namespace sunward::agent {
namespace {

constexpr int kPlays = 300;
constexpr size_t kFewestToHedge = 8;  ///< Samples of a tool.
/// What a schedule that loads the site more has to gain over a plainer one.
constexpr double kWorthwhileGain = 1.03;
constexpr double kUsualFirstOpenSeconds = 0.3;

/// What the history says of one instruction that takes time.
struct Part {
  const Instruction* instruction;
  std::vector<double> samples;  ///< Latencies, tests or numbers of passes.
  std::vector<Part> body;
  std::vector<Part> otherwise;
  bool fans_out = false;
};

class Profile {
 public:
  Profile(const Program& program, const History& history)
      : history_(history), shape_(shape_of(program)), crowding(history.crowding()) {
    open = samples_or(History::kOpen, kUsualToolSeconds);
    first_open = samples_or(History::kOpenFirst, kUsualFirstOpenSeconds);
    parts = parts_of(program.body);
  }

 private:
  std::vector<double> samples_or(const std::string& name, double usual) const {
    const std::vector<double> samples = history_.latencies(name, crowding);
    return samples.empty() ? std::vector{usual} : samples;
  }

  std::vector<Part> parts_of(const Block& block) {
    using enum Instruction::Op;
    std::vector<Part> all;
    for (const Instruction& one : block) {
      if (one.op == apply && one.function->name == "[...]")
        lengths_[one.target] = std::ssize(one.operands);
      if (one.op == copy && lengths_.contains(one.operands[0]))
        lengths_[one.target] = lengths_[one.operands[0]];
      if (one.op == change || one.op == call || (one.op == apply && one.function->name != "[...]"))
        lengths_.erase(one.target);
      Part part{&one, history_.flow(shape_, one)};
      if (one.op == loop && lengths_.contains(one.operands[0]))
        part.samples = {static_cast<double>(lengths_[one.operands[0]])};
      if (part.samples.empty())
        part.samples = one.op == loop ? std::vector{kUsualPasses} : std::vector{0.0, 1.0};
      if (one.op == ask) part.samples = samples_or(History::kAsk, kUsualModelSeconds);
      if (one.op == call)
        part.samples = tools[one.tool] = samples_or(one.tool->name, kUsualToolSeconds);
      part.body = parts_of(one.body);
      part.otherwise = parts_of(one.otherwise);
      has_fan_out |= part.fans_out = one.op == loop && can_fan_out(one);
      wants_parallel |= part.fans_out && one.is_parallel;
      if (one.op == call || one.op == ask || !part.body.empty() || !part.otherwise.empty())
        all.push_back(std::move(part));
    }
    return all;
  }

  const History& history_;
  std::string shape_;
  std::map<Slot, int64_t> lengths_;  ///< Of lists that the plan writes out.

 public:
  double crowding;
  std::vector<double> open;
  std::vector<double> first_open;
  std::vector<Part> parts;
  std::map<const Tool*, std::vector<double>> tools;
  bool has_fan_out = false;
  bool wants_parallel = false;
};

/// One run, with drawn times. Every schedule sees the same draws for the plan's own calls, so
/// that their differences are not lost in the noise.
class Play {
 public:
  Play(const Profile& profile, const Schedule& schedule, const ScheduleOptions& options,
       std::mt19937& seeds)
      : profile_(profile),
        schedule_(schedule),
        contexts_(options.contexts),
        started_(options.open_contexts) {
    plan_random_.seed(seeds());
    extra_random_.seed(seeds());
  }

  double seconds(const std::vector<Part>& parts, size_t crowd = 1, size_t most_passes = 64) {
    using enum Instruction::Op;
    double total = 0;
    for (const Part& part : parts) {
      const double drawn = draw(part.samples, plan_random_);
      const auto op = part.instruction->op;
      if (op == ask) total += drawn;
      if (op == call) total += call_seconds(part, drawn, crowd);
      if (op == branch)
        total += seconds(drawn != 0 ? part.body : part.otherwise, crowd, most_passes);
      if (op == loop) total += loop_seconds(part, static_cast<size_t>(drawn), crowd, most_passes);
    }
    return total;
  }

 private:
  static double draw(const std::vector<double>& samples, std::minstd_rand& random) {
    return samples[std::uniform_int_distribution<size_t>(0, samples.size() - 1)(random)];
  }

  double crowded(size_t crowd) const { return profile_.crowding * static_cast<double>(crowd - 1); }

  /// To bring the context of that number to a page.
  double open_seconds(size_t context, size_t crowd) {
    const bool is_new = context >= started_;
    started_ = std::max(started_, context + 1);
    return draw(is_new ? profile_.first_open : profile_.open, extra_random_) + crowded(crowd);
  }

  double call_seconds(const Part& part, double first, size_t crowd) {
    first += crowded(crowd);
    const auto delay = schedule_.hedge_seconds.find(part.instruction->tool->name);
    if (delay == schedule_.hedge_seconds.end() || first <= delay->second || crowd >= contexts_)
      return first;
    const bool needs_no_page = starts_afresh(*part.instruction->tool) && crowd < started_;
    const double second = delay->second + (needs_no_page ? 0 : open_seconds(crowd, crowd + 1)) +
                          draw(part.samples, extra_random_) + crowded(crowd + 1);
    return std::min(first + profile_.crowding, second);
  }

  /// A long loop is played in part, and scaled.
  double loop_seconds(const Part& part, size_t passes, size_t crowd, size_t most_passes) {
    const size_t played = std::min(passes, most_passes);
    if (played == 0) return 0;
    const size_t width = part.fans_out && crowd == 1 ? std::min(schedule_.width, passes) : 1;
    const double scale = static_cast<double>(passes) / static_cast<double>(played);
    std::vector<double> ends(width);
    for (size_t context = 1; context < width; ++context)
      ends[context] = open_seconds(context, width) / scale;
    for (size_t pass = 0; pass < played; ++pass)
      *std::ranges::min_element(ends) +=
          seconds(part.body, std::max(crowd, width), std::max<size_t>(most_passes / 8, 1));
    return scale * std::ranges::max(ends);
  }

  const Profile& profile_;
  const Schedule& schedule_;
  size_t contexts_;
  size_t started_;
  std::minstd_rand plan_random_;
  std::minstd_rand extra_random_;
};

Schedule with_hedges(const Profile& profile, size_t width, double share) {
  Schedule schedule{width, share};
  for (const auto& [tool, samples] : profile.tools) {
    if (!tool->is_read_only || samples.size() < kFewestToHedge) continue;
    // A call just past the quantile is about to end, so the hedge waits a little longer.
    constexpr double kGrace = 1.1;
    schedule.hedge_seconds[tool->name] =
        kGrace * (samples[static_cast<size_t>(share * static_cast<double>(samples.size()))] +
                  profile.crowding * static_cast<double>(width - 1));
  }
  return schedule;
}

std::vector<Schedule> candidates(const Profile& profile, const ScheduleOptions& options) {
  using enum ScheduleOptions::Style;
  if (options.style == serial) return {{}};
  const size_t widest = profile.has_fan_out ? options.contexts : 1;
  if (options.style == parallel) return {{widest}};
  std::vector<Schedule> all;
  const size_t narrowest = profile.wants_parallel ? std::min<size_t>(2, widest) : 1;
  for (size_t width = narrowest; width <= widest; ++width) {
    if (options.style == automatic) all.push_back({width});
    for (const double share : {0.9, 0.75, 0.5})
      if (Schedule one = with_hedges(profile, width, share);
          width < options.contexts && !one.hedge_seconds.empty())
        all.push_back(std::move(one));
    if (options.style == hedged) break;
  }
  return all.empty() ? std::vector<Schedule>{{}} : all;
}

Forecast forecast(const Profile& profile, Schedule schedule, const ScheduleOptions& options) {
  std::array<double, kPlays> times{};
  std::mt19937 seeds(1);
  for (double& time : times) time = Play(profile, schedule, options, seeds).seconds(profile.parts);
  std::ranges::sort(times);
  return {std::move(schedule), std::reduce(times.begin(), times.end()) / kPlays,
          times[kPlays * 19 / 20]};
}

}  // namespace

std::string Schedule::text() const {
  const std::string plain = width > 1 ? fmt::format("parallel over {} contexts", width) : "serial";
  return hedge_share > 0 ? fmt::format("{}, hedged at {:.0f}%", plain, 100 * hedge_share) : plain;
}

Estimate estimate(const Program& program, const History& history, const ScheduleOptions& options) {
  const Profile profile(program, history);
  Estimate all;
  for (Schedule& schedule : candidates(profile, options)) {
    all.forecasts.push_back(forecast(profile, std::move(schedule), options));
    if (all.forecasts.back().mean_seconds * kWorthwhileGain <
        all.forecasts[all.chosen].mean_seconds)
      all.chosen = all.forecasts.size() - 1;
  }
  for (const auto& [tool, samples] : profile.tools)
    if (history.latencies(tool->name, 0).empty()) all.unmeasured.push_back(tool->name);
  return all;
}

bool can_fan_out(const Instruction& loop) {
  std::set<Slot> from_item{loop.target};
  bool only_reads = true;
  bool uses_item = false;
  for_each_in(loop.body, [&](const Instruction& one) {
    const bool is_from_item =
        std::ranges::any_of(one.operands, [&](Slot slot) { return from_item.contains(slot); });
    const bool is_question = one.op == Instruction::Op::ask;
    // A question costs money, so it is asked ahead only where the plan says so.
    only_reads &= one.tool != nullptr ? one.tool->is_read_only : !is_question || loop.is_parallel;
    uses_item |= is_from_item && (one.tool != nullptr || is_question);
    if (is_from_item && one.op != Instruction::Op::branch) from_item.insert(one.target);
  });
  return only_reads && uses_item;
}

bool starts_afresh(const Tool& tool) {
  return tool.is_read_only && !tool.post.empty() &&
         std::ranges::all_of(tool.pre, &Condition::is_any);
}

}  // namespace sunward::agent
