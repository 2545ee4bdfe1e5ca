#include "sunward/systems/fleet/simulation.h"

#include <cmath>
#include <functional>
#include <map>
#include <random>
#include <unordered_map>

namespace sunward::fleet {
namespace {

/// One stage of one robot.
struct Asker {
  size_t stream = 0;
  double period = 0;
  bool waits = false;
  Pacer pacer;
};

struct Pending {
  size_t asker = 0;
  double asked = 0;  ///< By the robot's clock, which also counts the wait for the front.
  double arrival = 0;
};

class Simulation {
 public:
  Simulation(const Problem& problem, const Plan& plan, const SimulationOptions& options)
      : problem_(problem),
        options_(options),
        batcher_(problem, options.is_controlled),
        random_(options.seed),
        is_busy_(problem.times.size()),
        outcomes_(problem.streams.size()) {
    batcher_.follow(plan.placement);
    for (size_t stream = 0; stream < outcomes_.size(); ++stream) {
      const int robots = plan.robots[problem.streams[stream].task];
      for (int place = 0; place < robots; ++place) join(stream, plan.rates[stream], place, robots);
    }
  }

  std::vector<Outcome> run() {
    while (!events_.empty()) {
      const auto event = events_.extract(events_.begin());
      now_ = event.key();
      event.mapped()();
    }
    return outcomes_;
  }

 private:
  double uniform() { return std::ldexp(static_cast<double>(random_()), -32); }
  void at(double time, std::function<void()> event) { events_.emplace(time, std::move(event)); }
  void ask_at(double time, size_t asker) {
    at(time, [this, asker] { ask(asker); });
  }
  double deadline_of(size_t stream) const { return problem_.streams[stream].stage.deadline; }
  double weight_of(double asked) const {
    return asked < options_.warm_up ? 0 : 1 / options_.seconds;
  }

  void join(size_t stream, double planned_rate, int place, int robots) {
    const Stage& stage = problem_.streams[stream].stage;
    const bool is_paced = options_.is_controlled;
    const bool waits = !is_paced || (options_.robots_wait && stage.role == Role::action);
    Asker& own =
        askers_.emplace_back(Asker{stream, 1 / (is_paced ? planned_rate : stage.rate), waits});
    own.pacer.plan(planned_rate, place, robots);
    const double phase =
        is_paced ? static_cast<double>(place) / robots : options_.stagger * uniform();
    ask_at(phase * own.period, askers_.size() - 1);
  }

  void ask(size_t asker) {
    if (now_ >= options_.warm_up + options_.seconds) return;
    const Asker& own = askers_[asker];
    outcomes_[own.stream].requests += weight_of(now_);
    front_free_ = std::max(front_free_, now_) + options_.handling;
    const Pending pending{asker, now_, front_free_ + (options_.transit / 2)};
    at(pending.arrival, [this, pending] { arrive(pending); });
    if (!own.waits) ask_at(now_ + own.period, asker);
  }

  void arrive(const Pending& request) {
    Asker& own = askers_[request.asker];
    const int64_t id = ++requests_;
    pending_[id] = request;
    batcher_.add({id, own.stream, now_, !own.waits || own.pacer.take_turn(now_)});
    if (options_.is_controlled)
      at(now_ + deadline_of(own.stream), [this, id] { answer(id, false); });
    for (size_t server = 0; server < is_busy_.size(); ++server) start(server);
  }

  void start(size_t server) {
    const std::optional<Batch> batch =
        is_busy_[server] ? std::nullopt : batcher_.next(server, now_);
    if (!batch) return;
    is_busy_[server] = true;
    const double seconds = problem_.times_of(server, batch->stream)[batch->requests.size() - 1];
    at(now_ + (seconds * (1 + (options_.jitter * ((2 * uniform()) - 1)))),
       [this, server, own = *batch] {
         for (const int64_t id : own.requests) answer(id, true);
         is_busy_[server] = false;
         start(server);
       });
  }

  /// With the model's outputs, or else with the fallback, whichever is first.
  void answer(int64_t id, bool has_outputs) {
    const auto found = pending_.extract(id);
    if (!found) return;
    const auto [asker, asked, arrival] = found.mapped();
    const Asker& own = askers_[asker];
    const double received = now_ + (options_.transit / 2);
    if (has_outputs && received <= asked + deadline_of(own.stream))
      outcomes_[own.stream].timely += weight_of(asked);
    const double turn = options_.is_controlled ? own.pacer.next_turn(arrival) : asked + own.period;
    if (own.waits) ask_at(std::max(turn, received), asker);
  }

  const Problem& problem_;
  SimulationOptions options_;
  Batcher batcher_;
  std::mt19937 random_;
  double now_ = 0;
  double front_free_ = 0;
  std::multimap<double, std::function<void()>> events_;
  std::vector<Asker> askers_;
  int64_t requests_ = 0;
  std::unordered_map<int64_t, Pending> pending_;
  std::vector<bool> is_busy_;
  std::vector<Outcome> outcomes_;
};

}  // namespace

std::vector<Outcome> simulate(const Problem& problem, const Plan& plan,
                              const SimulationOptions& options) {
  return Simulation(problem, plan, options).run();
}

}  // namespace sunward::fleet
