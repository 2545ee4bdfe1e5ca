#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "table.h"

namespace sunward::learning {
namespace {

using knowledge::Beliefs;
using knowledge::Choice;
using knowledge::Trial;

constexpr int kSeeds = 50;
constexpr double kNear = 1.03;
/// A replayed trial sees the table's time with this much noise, and needs this much gain.
constexpr double kNoise = 0.01;
constexpr double kClearGain = 0.99;

/// A leader's first time was picked for being low, so its later one is the better estimate.
double time_of(const Point& point) { return point.confirmed > 0 ? point.confirmed : point.ratio; }

size_t best_point(const Landscape& landscape) {
  const auto& points = landscape.points;
  return std::ranges::min_element(points, {},
                                  [](const Point& point) {
                                    return point.confirmed > 0 ? point.confirmed
                                                               : std::max(point.ratio, 1.0);
                                  }) -
         points.begin();
}

Trial trial_of(const Landscape& landscape, size_t from, size_t to, double noise) {
  const Point& before = landscape.points[from];
  const Point& after = landscape.points[to];
  Trial trial{landscape.start.state, knowledge::action_between(before.schedule, after.schedule),
              before.schedule, after.schedule};
  trial.state.gap *= time_of(before);
  trial.ratio = time_of(after) / time_of(before) * noise;
  trial.outcome = trial.ratio < kClearGain ? knowledge::Outcome::kept : knowledge::Outcome::dropped;
  return trial;
}

/// One kernel's search, with the table in place of the judge.
struct Walk {
  const Landscape& landscape;
  knowledge::Subject subject = landscape.start;
  size_t at = 0;

  std::vector<knowledge::Move> moves() const {
    std::vector<knowledge::Move> all;
    for (const auto& [to, modelled] : landscape.points[at].moves)
      all.push_back({landscape.points[to].schedule, modelled});
    return all;
  }

  Trial attempt(const Schedule& schedule, std::mt19937& random) {
    const size_t to =
        std::ranges::find(landscape.points, schedule, &Point::schedule) - landscape.points.begin();
    Trial trial = trial_of(landscape, at, to, std::lognormal_distribution(0.0, kNoise)(random));
    subject.tried.insert(schedule.text());
    ++subject.misses;
    if (trial.outcome == knowledge::Outcome::kept) {
      std::tie(at, subject.schedule, subject.misses) = std::tuple(to, schedule, 0);
      subject.seconds = landscape.start.seconds * time();
      subject.state.gap = landscape.start.state.gap * time();
    }
    return trial;
  }

  double time() const { return time_of(landscape.points[at]); }
  bool is_near_best() const {
    return time() <= kNear * time_of(landscape.points[best_point(landscape)]);
  }
};

enum class Order : uint8_t { actor, random, nearest_shape };

struct Contender {
  std::string name;
  const Beliefs* beliefs;
  knowledge::Policy policy;
  Order order = Order::actor;
  bool hides_cause = false;
};

double knob_distance(const Schedule& a, const Schedule& b) {
  double sum = 0;
  for (const auto& [knob, value] : a.knobs) {
    if (b.knobs.contains(knob)) sum += std::abs(std::asinh(value) - std::asinh(b[knob]));
  }
  return sum;
}

/// The point of this landscape that is most like the best schedule of the nearest trained shape.
size_t copied_point(const Landscape& landscape, const std::vector<Landscape>& training) {
  const knowledge::State& state = landscape.start.state;
  const Landscape& nearest = *std::ranges::min_element(training, {}, [&](const Landscape& other) {
    double distance = other.start.state.family == state.family ? 0 : 1000;
    for (size_t i = 0; i < state.shape.size(); ++i)
      distance += std::abs(std::log2(state.shape.at(i) / other.start.state.shape.at(i)));
    return distance;
  });
  const Schedule& wanted = nearest.points[best_point(nearest)].schedule;
  return std::ranges::min_element(
             landscape.points, {},
             [&](const Point& point) { return knob_distance(point.schedule, wanted); }) -
         landscape.points.begin();
}

/// The time over the best known after each trial, up to the first within 3%. A search that runs dry
/// stays where it is.
std::vector<double> search(const Contender& contender, const Landscape& landscape,
                           const std::vector<Landscape>& training, int seed) {
  constexpr size_t kMostTrials = 30;
  std::mt19937 random(seed);
  knowledge::Policy policy = contender.policy;
  policy.seed = seed;
  knowledge::Actor actor(*contender.beliefs, policy);
  Walk walk{landscape};
  if (contender.hides_cause) walk.subject.state.cause = "";
  std::vector<double> excess;
  while (!walk.is_near_best() && excess.size() < kMostTrials) {
    std::vector<Choice> choices = actor.rank(walk.subject, walk.moves());
    if (contender.order == Order::random) std::ranges::shuffle(choices, random);
    if (contender.order == Order::nearest_shape && excess.empty()) {
      if (const size_t copy = copied_point(landscape, training); copy != 0)
        choices = {{landscape.points[copy].schedule}};
    }
    if (!choices.empty()) walk.attempt(choices[0].schedule, random);
    excess.push_back(walk.time() / time_of(landscape.points[best_point(landscape)]));
  }
  return excess;
}

void compare(const std::vector<Contender>& contenders, const std::vector<Landscape>& training,
             const std::vector<Landscape>& kernels) {
  fmt::print(
      "\n| Policy, on {} kernels | Median trials | Mean trials, up to 30 | Arrived | Time over "
      "best after 3 trials |\n|---|--:|--:|--:|--:|\n",
      kernels.size());
  for (const Contender& contender : kernels.empty() ? std::vector<Contender>() : contenders) {
    std::vector<size_t> counts;
    double trials = 0;
    double arrived = 0;
    double early = 0;
    for (const Landscape& landscape : kernels) {
      for (int seed = 0; seed < kSeeds; ++seed) {
        const std::vector<double> excess = search(contender, landscape, training, seed);
        counts.push_back(excess.size());
        trials += static_cast<double>(excess.size());
        arrived += excess.back() <= kNear ? 1 : 0;
        early += std::log(excess[std::min<size_t>(excess.size(), 3) - 1]);
      }
    }
    std::ranges::sort(counts);
    const auto runs = static_cast<double>(counts.size());
    fmt::print("| {} | {} | {:.1f} | {:.0f}% | {:.3f} |\n", contender.name,
               counts[counts.size() / 2], trials / runs, 100 * arrived / runs,
               std::exp(early / runs));
  }
}

/// Tunes one model to the end. Gives the trials and the speedup. Unsteered, every move of every
/// kernel is tried.
std::pair<double, double> tune_model(std::span<const Landscape> kernels, Beliefs beliefs,
                                     bool is_steered, int seed) {
  std::mt19937 random(seed);
  knowledge::Actor actor(beliefs, {.seed = static_cast<uint32_t>(seed)});
  std::vector<Walk> walks;
  for (const Landscape& landscape : kernels) walks.push_back({landscape});
  const auto total = [&] {
    return std::accumulate(walks.begin(), walks.end(), 0.0,
                           [](double sum, const Walk& walk) { return sum + walk.subject.seconds; });
  };
  const double start = total();
  int trials = 0;
  for (int before = -1; std::exchange(before, trials) != trials;) {
    for (Walk& walk : walks) {
      const std::vector<Choice> choices = actor.rank(walk.subject, walk.moves());
      if (choices.empty() || (is_steered && worth_of(walk.subject, choices[0], total()) == 0))
        continue;
      beliefs.add(walk.attempt(choices[0].schedule, random));
      ++trials;
    }
  }
  return {trials, start / total()};
}

void compare_steering(const std::vector<Landscape>& table, const Beliefs& beliefs) {
  constexpr int kModelSeeds = 10;
  fmt::print(
      "\n| Model | Trials unsteered | Steered | Speedup unsteered | Steered "
      "|\n|---|--:|--:|--:|--:|\n");
  for (auto first = table.begin(); first != table.end();) {
    const auto last = std::find_if(first, table.end(),
                                   [&](const Landscape& one) { return one.model != first->model; });
    std::array<std::pair<double, double>, 2> means{};
    for (int run = 0; run < 2 * kModelSeeds; ++run) {
      const auto [trials, speedup] = tune_model({first, last}, beliefs, run % 2 == 1, run / 2);
      means.at(run % 2).first += trials / kModelSeeds;
      means.at(run % 2).second += speedup / kModelSeeds;
    }
    fmt::print("| {} | {:.0f} | {:.0f} | {:.3f} | {:.3f} |\n", first->model, means[0].first,
               means[1].first, means[0].second, means[1].second);
    first = last;
  }
}

Beliefs trained_on(const std::vector<Landscape>& training, bool hides_cause) {
  Beliefs beliefs;
  for (const Landscape& landscape : training) {
    for (std::vector<Trial>& trials : training_trials(landscape)) {
      for (Trial& trial : trials) {
        if (hides_cause) trial.state.cause = "";
        beliefs.add(trial);
      }
    }
  }
  return beliefs;
}

}  // namespace

std::vector<std::vector<Trial>> training_trials(const Landscape& landscape) {
  std::vector<std::vector<Trial>> all;
  for (size_t at = 0; !landscape.points[at].moves.empty() && all.size() < 2;) {
    std::vector<Trial>& trials = all.emplace_back();
    for (const auto& [to, modelled] : landscape.points[at].moves)
      trials.push_back(trial_of(landscape, at, to, 1));
    const auto best = std::ranges::min_element(trials, {}, &Trial::ratio);
    if (best->ratio * kNear > 1) break;
    at = landscape.points[at].moves[best - trials.begin()].first;
  }
  return all;
}

void replay(const std::vector<Landscape>& training, const std::vector<Landscape>& held_out) {
  const Beliefs empty;
  const Beliefs trained = trained_on(training, false);
  const Beliefs causeless = trained_on(training, true);
  std::vector<Landscape> open;
  std::ranges::copy_if(held_out, std::back_inserter(open),
                       [](const Landscape& one) { return !Walk{one}.is_near_best(); });
  fmt::print(
      "Trained on {} kernels. Of {} held out, {} start more than 3% from their best. {} seeds.\n",
      training.size(), held_out.size(), open.size(), kSeeds);
  compare({{"trained store", &trained},
           {"trained, without the cause", &causeless, {}, Order::actor, true},
           {"trained, without constraints", &trained, {.uses_constraints = false}},
           {"empty store", &empty},
           {"random search", &empty, {}, Order::random},
           {"nearest shape's schedule, then empty", &empty, {}, Order::nearest_shape}},
          training, open);
  std::erase_if(open, [](const Landscape& one) { return one.start.state.family != "contraction"; });
  compare({{"empty store", &empty},
           {"empty, without the mapping model", &empty, {.uses_mapping_model = false}}},
          training, open);
  compare_steering(held_out, trained);
}

}  // namespace sunward::learning
