#include <algorithm>
#include <numeric>

#include "sunward/analysis/measure/host_machine.h"
#include "sunward/analysis/measure/timing.h"
#include "sunward/tuning/optimize/best_build.h"
#include "table.h"

namespace sunward::learning {
namespace {

constexpr double kSmallestShare = 0.004;
constexpr size_t kLeaders = 6;

/// Measures the default's neighbours, and then those of the best point that has not been expanded.
class Survey {
 public:
  Survey(const Problem& problem, Landscape landscape)
      : problem_(problem), landscape_(std::move(landscape)) {
    landscape_.points = {{landscape_.start.schedule}};
  }

  std::optional<size_t> next_point() {
    std::vector<Point>& points = landscape_.points;
    for (const size_t from : by_speed()) {
      const size_t origin = is_default_expanded_ ? from : 0;
      for (const knowledge::Move& move : moves_from(problem_, points[origin].schedule)) {
        if (std::ranges::count(points, move.schedule, &Point::schedule) > 0) continue;
        points.push_back({move.schedule});
        return points.size() - 1;
      }
      if (!std::exchange(is_default_expanded_, true)) return next_point();
    }
    return std::nullopt;
  }

  std::vector<size_t> by_speed() const {
    std::vector<size_t> order(landscape_.points.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t i) { return landscape_.points[i].ratio; });
    return order;
  }

  Point& point(size_t index) { return landscape_.points[index]; }

  Landscape linked() {
    std::vector<Point>& points = landscape_.points;
    for (Point& point : points) {
      for (const knowledge::Move& move : moves_from(problem_, point.schedule)) {
        const auto found = std::ranges::find(points, move.schedule, &Point::schedule);
        if (found != points.end())
          point.moves.emplace_back(found - points.begin(), move.modelled_ratio);
      }
    }
    return landscape_;
  }

 private:
  Problem problem_;
  Landscape landscape_;
  bool is_default_expanded_ = false;
};

/// Races one point of each survey against the defaults, inside the whole model, as tuning does.
class Surveyor {
 public:
  Surveyor(const Graph& graph, const Setup& setup, const std::string& name)
      : workload_(make_workload(graph, {})),
        plan_(plan_for(graph, setup.hardware)),
        compiler_(plan_, setup.hardware, *setup.backend),
        defaults_(compiler_.initial({})),
        meanings_(trace_steps(
            workload_.reference,
            compiler_.results(defaults_, compiler_.assemble(defaults_), workload_.reference))),
        testbed_(find_testbeds(setup, 1e12, /*has_model=*/true).first),
        verifier_(workload_, meanings_, testbed_) {
    const BuiltBounds bounds(workload_, {}, plan_, setup.machine ? *setup.machine : host_machine(1),
                             CacheState::warm);
    const std::vector<double> seconds = median_by_step(race(defaults_, 11).incumbent);
    total_ = std::accumulate(seconds.begin(), seconds.end(), 0.0);
    for (const Tunable& tunable :
         tunables_of(compiler_, defaults_, seconds, bounds, setup, testbed_.timing)) {
      if (tunable.seconds < kSmallestShare * total_) continue;
      steps_.push_back(tunable.steps);
      surveys_.emplace_back(compiler_.problem(tunable.steps[0]),
                            Landscape{name, static_cast<const knowledge::Subject&>(tunable)});
    }
  }

  std::vector<Landscape> run(size_t points) {
    for (size_t round = 1; round < points; ++round) {
      std::map<size_t, size_t> chosen;
      for (size_t i = 0; i < surveys_.size(); ++i) {
        if (const auto point = surveys_[i].next_point()) chosen[i] = *point;
      }
      time(chosen, &Point::ratio, 1.2);
    }
    for (size_t place = 0; place < kLeaders; ++place) {
      std::map<size_t, size_t> chosen;
      for (size_t i = 0; i < surveys_.size(); ++i) {
        const std::vector<size_t> order = surveys_[i].by_speed();
        if (place < order.size() && order[place] != 0) chosen[i] = order[place];
      }
      time(chosen, &Point::confirmed, 3);
    }
    std::vector<Landscape> landscapes;
    std::ranges::transform(surveys_, std::back_inserter(landscapes), &Survey::linked);
    return landscapes;
  }

 private:
  Verifier::Race race(const Build& challenger, int rounds) const {
    Verifier::Race result =
        verifier_
            .race(compiler_.assemble(defaults_), compiler_.assemble(challenger), {}, rounds, {})
            .value();
    if (result.crash) throw Error("a race {}", *result.crash);
    return result;
  }

  void time(const std::map<size_t, size_t>& chosen, double Point::* result, double seconds) {
    if (chosen.empty()) return;
    std::map<size_t, Schedule> changes;
    for (const auto& [survey, point] : chosen) {
      for (const size_t step : steps_[survey])
        changes[step] = surveys_[survey].point(point).schedule;
    }
    const Verifier::Race times =
        race(compiler_.with(defaults_, changes, {}),
             static_cast<int>(std::clamp<double>(seconds / (2 * total_), 11, 151)));
    for (const auto& [survey, point] : chosen) {
      surveys_[survey].point(point).*result =
          paired_ratio(total_by_round(times.challenger, steps_[survey]),
                       total_by_round(times.incumbent, steps_[survey]))
              .median;
    }
  }

  Workload workload_;
  Plan plan_;
  Compiler compiler_;
  Build defaults_;
  std::vector<StepMeaning> meanings_;
  Testbed testbed_;
  Verifier verifier_;
  double total_ = 0;
  std::vector<std::vector<size_t>> steps_;  ///< By survey.
  std::vector<Survey> surveys_;
};

}  // namespace

std::vector<Landscape> measure(const Graph& graph, const std::string& name,
                               const OptimizeOptions& options, size_t points) {
  const Setup setup = make_setup(options, threads_for(options));
  return Surveyor(graph, setup, name).run(points);
}

}  // namespace sunward::learning
