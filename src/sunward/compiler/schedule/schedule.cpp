#include "sunward/compiler/schedule/schedule.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>
#include <sstream>

#include "sunward/compiler/schedule/families.h"
#include "sunward/compiler/schedule/simt/families.h"

namespace sunward {
namespace {

FamilySchedules schedules_of(const Problem& problem) {
  if (problem.hardware.device) return simt::schedules_of(problem);
  switch (problem.group.family) {
    case Family::map: return map_family::schedules();
    case Family::paged: return paged_family::schedules();
    case Family::grouped:
    case Family::contraction:
      return narrow_family::suits(problem) ? narrow_family::schedules()
                                           : contraction_family::schedules();
    case Family::winograd: return winograd_family::schedules();
    case Family::planar: return planar_family::schedules();
    case Family::chain: return chain_family::schedules();
    case Family::window: return window_family::schedules();
    case Family::row:
    case Family::attention: return row_family::schedules();
    case Family::ordered: break;
  }
  return ordered_family::schedules();
}

double distance(const Schedule& from, const Schedule& to) {
  double sum = 0;
  for (const auto& [knob, value] : to.knobs) {
    const auto own = from.knobs.find(knob);
    const double other = own == from.knobs.end() ? 0 : static_cast<double>(own->second);
    sum += std::abs(std::asinh(other) - std::asinh(static_cast<double>(value)));
  }
  return sum;
}

}  // namespace

Schedule Schedule::with(const std::string& knob, int64_t value) const {
  Schedule changed = *this;
  changed.knobs[knob] = value;
  return changed;
}

std::string Schedule::text() const {
  std::string text;
  for (const auto& [knob, value] : knobs) {
    text += (text.empty() ? "" : " ") + knob + "=" + std::to_string(value);
  }
  return text;
}

std::optional<Schedule> parse_schedule(const std::string& text) {
  Schedule schedule;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    const size_t equals = word.find('=');
    if (equals == 0 || equals == std::string::npos) return std::nullopt;
    const char* end = word.data() + word.size();
    const auto [stop, error] =
        std::from_chars(word.data() + equals + 1, end, schedule.knobs[word.substr(0, equals)]);
    if (error != std::errc() || stop != end) return std::nullopt;
  }
  return schedule;
}

int64_t task_target(const Hardware& hardware, int64_t operations) {
  constexpr int64_t kTasksPerThread = 8;
  constexpr int64_t kSmallestTask = 2000;
  if (hardware.threads == 1) return 1;
  return std::clamp<int64_t>(operations / kSmallestTask, 1, kTasksPerThread * hardware.threads);
}

std::vector<Schedule> vary_tasks(const Problem& problem, const Schedule& current) {
  if (problem.hardware.threads == 1) return {};
  const int64_t tasks = current["tasks"];
  return {current.with("tasks", std::max<int64_t>(tasks / 4, 1)), current.with("tasks", tasks * 2)};
}

Schedule default_schedule(const Problem& problem) {
  Schedule schedule = schedules_of(problem).initial(problem);
  // Lowering takes less where a loop is short, or needs many registers.
  if (problem.hardware.scalable) schedule.knobs.try_emplace("lmul", 8);
  return schedule;
}

std::vector<Schedule> neighbours(const Problem& problem, const Schedule& current) {
  std::vector<Schedule> found = schedules_of(problem).neighbours(problem, current);
  if (problem.hardware.scalable) {
    for (const int64_t lmul : {current["lmul"] / 2, current["lmul"] * 2}) {
      if (lmul >= 1 && lmul <= 8) found.push_back(current.with("lmul", lmul));
    }
  }
  std::erase(found, current);
  return found;
}

bool is_reachable(const Problem& problem, const Schedule& wanted) {
  constexpr size_t kMostVisits = 20000;
  std::multimap<double, Schedule> open{{0, default_schedule(problem)}};
  for (std::set<std::string> seen; !open.empty() && seen.size() < kMostVisits;) {
    const Schedule nearest = open.extract(open.begin()).mapped();
    if (nearest == wanted) return true;
    for (const Schedule& next : neighbours(problem, nearest)) {
      if (seen.insert(next.text()).second) open.emplace(distance(next, wanted), next);
    }
  }
  return false;
}

std::vector<std::pair<FewRows, Schedule>> schedules_for_few_rows(const Problem& problem) {
  const std::optional<DeviceLimits>& device = problem.hardware.device;
  if (!device || device->is_cpu ||
      schedules_of(problem).initial != simt::contraction::schedules().initial)
    return {};
  return simt::contraction::for_few_rows(problem);
}

std::optional<ProductSizes> product_sizes(const Problem& problem) {
  if (problem.hardware.device || problem.group.family != Family::contraction ||
      narrow_family::suits(problem))
    return std::nullopt;
  return contraction_family::main_sizes(problem);
}

ScheduledKernel build_kernel(const Problem& problem, const Schedule& schedule) {
  ScheduledKernel scheduled = schedules_of(problem).build(problem, schedule);
  if (problem.hardware.scalable) scheduled.kernel.lmul = schedule["lmul"];
  return scheduled;
}

}  // namespace sunward
