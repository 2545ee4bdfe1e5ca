#pragma once

#include "sunward/systems/serve/runner.h"
#include "sunward/systems/serve/sampling.h"
#include "sunward/systems/serve/scheduler.h"

namespace sunward::serve {

struct Request {
  std::vector<Token> prompt;
  /// Each branch goes on from the prompt with its own tokens, which may be none.
  std::vector<std::vector<Token>> branches{{}};
  int64_t max_tokens = 16;  ///< For each branch. The end of the context may come first.
  std::vector<Token> end_tokens;
  Sampling sampling;
  bool is_constrained = false;  ///< The caller says before each step which tokens are allowed.
};

/// A branch's next token, its end, or both.
struct Event {
  enum class End : uint8_t { none, end_token, length, fault };

  int64_t request = 0;
  int64_t branch = 0;
  Scored chosen;  ///< Nothing after a fault.
  std::vector<Scored> alternatives;
  End end = End::none;
  int64_t cached_tokens = 0;  ///< Of its prompt.
  std::string cause;          ///< Of a fault, which ends the whole request.
};

/// Continuous batching over one model. One thread at a time may call it.
class Engine {
 public:
  Engine(const Path& model, const RunnerOptions& runner, const SchedulerOptions& scheduler);

  const Runner& runner() const { return runner_; }
  const StepModel& step_model() { return scheduler_.model(); }

  /// Throws InputError for a request that could never run. Any thread may call this at any time.
  void check(const Request& request) const;
  /// Checks it too, and gives its number.
  int64_t add(Request request);
  /// Of one branch, or of all. It does nothing for one that has ended.
  void cancel(int64_t request, std::optional<int64_t> branch = {});
  /// A bit for each token, for the next that this branch chooses.
  void allow(int64_t request, int64_t branch, std::vector<uint32_t> tokens);

  bool has_work() const { return !active_.empty(); }
  /// If it throws, all requests are gone.
  std::vector<Event> step();
  /// Throws if a rank has failed, as every step will from then on.
  void require_sound() { runner_.require_sound(); }

  /// Counts and times, by the names that /metrics has for them.
  std::map<std::string, double> figures();

 private:
  struct Active {
    Request request;
    std::map<int64_t, std::vector<uint32_t>> allowed;  ///< For each branch that has not ended.
  };

  /// One span's part of a StepResult: its best tokens if it has those, and else its rows.
  struct Predictions {
    const float* rows = nullptr;
    const Scored* best = nullptr;
  };

  std::vector<Event> choose(const Sequence& sequence, const Span& span,
                            const Predictions& predicted) const;
  std::vector<Event> finish(const Step& step, const StepResult& result);

  Runner runner_;
  bool has_bound_;  ///< If not, the CPU's ceilings serve as a first guess.
  StepCosts costs_;
  Scheduler scheduler_;
  std::map<int64_t, Active> active_;
  int64_t requests_ = 0;
  std::map<std::string, double> totals_;
};

}  // namespace sunward::serve
