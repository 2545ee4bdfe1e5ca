#include "sunward/systems/fleet/success_model.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <set>
#include <utility>

#include "sunward/error.h"

namespace sunward::fleet {
namespace {

using Sample = SuccessModel::Sample;
using Scales = SuccessModel::Scales;

/// Before any trial, the plain model is so many times as likely as the one with departures.
constexpr double kOddsOfPlain = 2;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

/// How a real task may differ from the plain model, which these defaults give.
struct Departures {
  /// A policy that foresees the target's motion errs by about the square of an action's age.
  double power = 1;
  /// How far a continuous robot goes by its oldest action, and not by its mean one.
  double of_oldest = 0;
  /// It runs a chunk for one step at least, so with no latency its actions are no younger than 0.
  double least_age = 0;
  /// Errors from age and from waiting add up at 1, and add in their squares at 2.
  double norm = 1;
  /// At 1, a wait costs the same however many actions follow it.
  double of_whole_waits = 0;
  /// A waiting robot loses the target by a known distance, where age is a matter of luck. So as
  /// waiting takes over, the curve gets another steepness and skew, and loses its floor.
  double sharpening = 0, skewing = 0, sinking = 0;
};

Departures departures_at(const Point& z) {
  return {.power = std::exp(0.7 * z[9]),
          .of_oldest = 0.5 * z[10],
          .least_age = 0.5,
          .norm = std::exp(0.35 + (0.4 * z[11])),
          .of_whole_waits = 0.5 * z[12],
          .sharpening = 0.7 * z[13],
          .skewing = 0.5 * z[14],
          .sinking = 1};
}

/// Each parameter is a function of a number whose prior is the standard normal.
struct Parameters {
  Parameters(const Sample& sample, const Scales& scales)
      : top(logistic(3 + (2 * sample.z[0]))),
        floor(top * logistic(-4.5 + (1.5 * sample.z[1]))),
        middle(scales.speed * std::exp(0.5 + (1.5 * sample.z[2]))),
        steepness(3 * std::exp(sample.z[3])),
        skew(0.5 + (0.6 * sample.z[4])),
        of_age(0.15 * std::exp(1.5 * sample.z[5])),
        of_idling(0.5 * std::exp(1.5 * sample.z[6])),
        of_horizon(scales.has_horizons ? 0.2 * sample.z[7] : 0),
        of_untried(scales.has_horizons ? of_horizon
                                       : of_age * std::max(1 + (0.6 * sample.z[7]), 0.0)),
        least_horizon(scales.least_horizon),
        most_horizon(scales.most_horizon),
        usual_horizon((least_horizon + most_horizon) / 2),
        concentration(1000 * std::exp(2 * sample.z[8])),
        departures(sample.is_plain ? Departures() : departures_at(sample.z)) {}

  /// How many times as fast the target seems, by the actions' age alone.
  double ageing(const Setting& setting) const {
    const double horizon =
        std::clamp(static_cast<double>(setting.horizon), least_horizon, most_horizon);
    double untried = static_cast<double>(setting.horizon) - horizon;
    double age = setting.age();
    if (setting.mode == Mode::continuous) {
      // It never waits for its horizon to pass, which only says what its age is compared with.
      age += std::exchange(untried, 0) / 2;
      const auto steps = static_cast<double>(setting.steps());
      age +=
          (departures.of_oldest * (steps - horizon) / 2) + (steps == 0 ? departures.least_age : 0);
    }
    const double cost =
        (of_age * age) + (of_horizon * (horizon - usual_horizon) / 2) + (of_untried * untried / 2);
    return std::pow(std::max(1 + (cost / departures.power), 1e-3), departures.power);
  }

  /// S0 at the speed that the target seems to have. `waiting` is the share of that from idling.
  double curve(double speed, double waiting) const {
    const double log_speed = std::log(std::max(speed / middle, 1e-6));
    const double bend = skew + (departures.skewing * waiting);
    // Box and Cox's transform, which is the logarithm at a skew of 0 and a line at 1.
    const double beyond = std::abs(bend) < 1e-6 ? log_speed : std::expm1(bend * log_speed) / bend;
    const double slope = steepness * std::exp(departures.sharpening * waiting);
    const double least = floor * (1 - (departures.sinking * waiting));
    return std::clamp(least + ((top - least) * logistic(-slope * beyond)), 1e-6, 1 - 1e-6);
  }

  double success(const Setting& setting) const {
    const double aged = ageing(setting);
    if (setting.idle() == 0) return curve(aged * setting.speed, 0);
    const double longer = static_cast<double>(setting.horizon) / usual_horizon;
    const double idling = of_idling * setting.idle() * std::pow(longer, departures.of_whole_waits);
    const double idled = std::pow(idling, departures.norm);
    const double both = std::pow(aged, departures.norm) + idled;
    return curve(std::pow(both, 1 / departures.norm) * setting.speed, idled / both);
  }

  double top, floor, middle, steepness, skew, of_age, of_idling, of_horizon;
  /// Each further action of a chunk makes the mean one half a step older. Where no trial shows what
  /// that costs, it is taken to cost roughly what other age does.
  double of_untried;
  double least_horizon, most_horizon, usual_horizon;
  /// Of the beta distribution about the model that a setting's true rate is drawn from.
  double concentration;
  Departures departures;
};

double log_gamma(double x) {
  int sign = 0;  // std::lgamma writes a global.
  return lgamma_r(x, &sign);
}

double log_posterior(const Sample& sample, const Scales& scales, const std::vector<Trial>& trials) {
  const Parameters model(sample, scales);
  const Point& z = sample.z;
  const double all = std::min(model.concentration, 1e7);
  double sum = -std::inner_product(z.begin(), z.end(), z.begin(), 0.0) / 2;
  for (const auto& [setting, episodes, successes] : trials) {
    const double wins = all * model.success(setting);
    const auto rise = [](double x, int64_t by) {
      if (by <= 1) return by == 0 ? 0 : std::log(x);
      return log_gamma(x + static_cast<double>(by)) - log_gamma(x);
    };
    sum += rise(wins, successes) + rise(all - wins, episodes - successes) - rise(all, episodes);
  }
  return std::isnan(sum) ? -INFINITY : sum;
}

/// Of the plain model and of the one with departures, each as often as it is likely.
std::vector<Sample> sample_both(const Scales& scales, const std::vector<Trial>& trials) {
  const auto posterior_of = [&](bool is_plain) {
    return sample_posterior(
        [&](const Point& z) { return log_posterior({z, is_plain}, scales, trials); });
  };
  const Posterior plain = posterior_of(true);
  const Posterior other = posterior_of(false);
  const double share = logistic(std::log(kOddsOfPlain) + plain.log_evidence - other.log_evidence);
  std::vector<Sample> samples;
  for (size_t i = 0; i < plain.samples.size(); ++i) {
    const bool is_plain =
        static_cast<double>(i) + 0.5 < share * static_cast<double>(plain.samples.size());
    samples.push_back({(is_plain ? plain : other).samples[i], is_plain});
  }
  return samples;
}

std::vector<Trial> joined(std::vector<Trial> trials) {
  std::ranges::sort(trials, {}, &Trial::setting);
  std::vector<Trial> all;
  for (const Trial& trial : trials) {
    if (all.empty() || all.back().setting != trial.setting) all.push_back({trial.setting});
    all.back().episodes += trial.episodes;
    all.back().successes += trial.successes;
  }
  return all;
}

/// Latencies within one step of control are one setting to the robot.
std::vector<Trial> in_whole_steps(std::vector<Trial> trials) {
  for (Trial& trial : trials)
    trial.setting.latency = static_cast<double>(trial.setting.steps()) / trial.setting.rate;
  return joined(std::move(trials));
}

Scales scales_of(const std::vector<Trial>& trials) {
  double speeds = 0;
  std::set<int64_t> horizons, at_no_latency;
  for (const Trial& trial : trials) {
    speeds += trial.setting.speed;
    horizons.insert(trial.setting.horizon);
    if (trial.setting.steps() == 0 && trial.setting.mode != Mode::continuous)
      at_no_latency.insert(trial.setting.horizon);
  }
  if (speeds == 0) throw InputError("no trial has a moving target, which the model needs");
  return {speeds / static_cast<double>(trials.size()), static_cast<double>(*horizons.begin()),
          static_cast<double>(*horizons.rbegin()), at_no_latency.size() > 1};
}

Estimate summary_of(std::vector<double> values) {
  std::ranges::sort(values);
  const size_t tail = values.size() / 20;
  return {std::reduce(values.begin(), values.end()) / static_cast<double>(values.size()),
          values[tail], values[values.size() - 1 - tail]};
}

Estimate estimate(const std::vector<Sample>& samples, const Scales& scales,
                  const std::function<double(const Parameters&)>& value_of) {
  std::vector<double> values;
  values.reserve(samples.size());
  for (const Sample& sample : samples) values.push_back(value_of({sample, scales}));
  return summary_of(std::move(values));
}

/// From 0 to 1, how far two settings share what the model misses.
double likeness(const Setting& one, const Setting& other) {
  constexpr double kSteps = 2, kShareOfSpeed = 0.3;
  if (one.mode != other.mode || one.horizon != other.horizon || one.rate != other.rate) return 0;
  const double later = static_cast<double>(one.steps() - other.steps()) / kSteps;
  const double usual = std::max((one.speed + other.speed) / 2, 1e-9);
  const double faster = (one.speed - other.speed) / usual / kShareOfSpeed;
  return std::exp(-((later * later) + (faster * faster)) / 2);
}

/// Of one episode, and a little more, so that a miss near 0 or 1 does not count for too much.
double deviation_at(double success) { return std::sqrt((success * (1 - success)) + 0.01); }

}  // namespace

SuccessModel::SuccessModel(std::vector<Trial> trials) : trials_(joined(std::move(trials))) {
  if (std::ssize(trials_) > kMostSettings)
    throw InputError("there are {} distinct settings, and the limit is {}; round the latencies",
                     trials_.size(), kMostSettings);
  const std::vector<Trial> distinct = in_whole_steps(trials_);
  scales_ = scales_of(distinct);
  samples_ = sample_both(scales_, distinct);
  const auto scatter_of = [](const Parameters& model) { return -std::log1p(model.concentration); };
  scatter_ = std::exp(estimate(samples_, scales_, scatter_of).mean);
  for (const Trial& trial : distinct) {
    const auto success_of = [&](const Parameters& model) { return model.success(trial.setting); };
    const double modelled = estimate(samples_, scales_, success_of).mean;
    const auto episodes = static_cast<double>(trial.episodes);
    const double miss = (static_cast<double>(trial.successes) / episodes) - modelled;
    if (episodes > 0) misses_.push_back({trial.setting, episodes, miss / deviation_at(modelled)});
  }
}

// A mean of the misses nearby, shrunk to 0 as far as luck explains them.
double SuccessModel::miss_near(const Setting& setting) const {
  double sum = 0;
  double weights = 1 / scatter_;
  for (const Miss& miss : misses_) {
    const double shared = likeness(setting, miss.setting);
    const double weight = shared / ((1 / miss.episodes) + (scatter_ * (1 - shared)));
    sum += weight * miss.deviations;
    weights += weight;
  }
  return sum / weights;
}

Estimate SuccessModel::predict(const Setting& setting) const {
  double scatter = 0;
  const Estimate own = estimate(samples_, scales_, [&](const Parameters& model) {
    const double success = model.success(setting);
    scatter += success * (1 - success) / (model.concentration + 1);
    return success;
  });
  // The two uncertainties add in their squares.
  const double more = 1.645 * std::sqrt(scatter / static_cast<double>(samples_.size()));
  const double mean =
      std::clamp(own.mean + (deviation_at(own.mean) * miss_near(setting)), 0.0, 1.0);
  return {mean, std::max(mean - std::hypot(own.mean - own.low, more), 0.0),
          std::min(mean + std::hypot(own.high - own.mean, more), 1.0)};
}

double SuccessModel::chance_of_plain() const {
  return static_cast<double>(std::ranges::count(samples_, true, &Sample::is_plain)) /
         static_cast<double>(samples_.size());
}

Estimate SuccessModel::cost_of_age() const {
  return estimate(samples_, scales_, &Parameters::of_age);
}

Estimate SuccessModel::cost_of_idling() const {
  return estimate(samples_, scales_, &Parameters::of_idling);
}

}  // namespace sunward::fleet
