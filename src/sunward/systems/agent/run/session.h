#pragma once

#include <chrono>
#include <functional>
#include <future>

#include "sunward/systems/agent/run/contexts.h"
#include "sunward/systems/agent/run/language_model.h"

namespace sunward::agent {

struct Limits {
  int64_t steps = 10'000'000;
  int64_t calls = 1000;  ///< Of tools and of the model.
  double seconds = 600;
};

/// What all the plans of one task share: the browser, the model, the limits and the record.
/// Whatever waits or counts throws Halt past a limit.
class Session {
 public:
  Session(Host& own_host, Contexts& own_contexts, LanguageModel& own_model, History& own_history,
          Record& own_record, Limits own_limits)
      : host(own_host),
        contexts(own_contexts),
        model(own_model),
        history(own_history),
        record(own_record),
        limits(own_limits) {}

  void check_time() const;
  void count_call();
  /// Lets the browser work for a moment, which is short if a model's reply may come meanwhile.
  void work(bool awaits_model);
  /// Makes the call, and waits until it is over.
  CallPtr perform(Call call);

  /// Waits for the model, and notes that in the record.
  template <class Answer>
  Answer await(std::future<Answer> future, const std::string& what) {
    const double begin = host.now();
    try {
      while (!is_ready(future)) work(true);
    } catch (...) {
      give_up(future);
      throw;
    }
    note_model_call(what, begin);
    return future.get();
  }

  template <class Answer>
  static bool is_ready(const std::future<Answer>& future) {
    return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }

  template <class Answer>
  void give_up(const std::future<Answer>& future) {
    model.is_stopped = true;
    future.wait();
    model.is_stopped = false;
  }

  void note_model_call(const std::string& what, double begin);
  /// For the record and the user.
  void note(const std::string& text);

  Host& host;
  Contexts& contexts;
  LanguageModel& model;
  History& history;
  Record& record;
  Limits limits;

 private:
  int64_t calls_ = 0;
};

}  // namespace sunward::agent
