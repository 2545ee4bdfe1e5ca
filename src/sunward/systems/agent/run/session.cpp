#include "sunward/systems/agent/run/session.h"

#include <fmt/format.h>

#include <array>

namespace sunward::agent {

std::string_view name_of(Status status) {
  constexpr std::array kNames = {"done", "invalid", "refused", "failed", "uncertain"};
  return kNames.at(static_cast<size_t>(status));
}

void Session::check_time() const {
  if (host.now() - record.start > limits.seconds)
    throw Halt{Status::failed, fmt::format("the task passed its limit of {:g} s", limits.seconds)};
}

void Session::count_call() {
  check_time();
  if (++calls_ > limits.calls)
    throw Halt{Status::failed, fmt::format("the task passed its limit of {} calls", limits.calls)};
}

void Session::work(bool awaits_model) {
  check_time();
  contexts.pump(awaits_model ? 0.005 : 0.1);
}

CallPtr Session::perform(Call call) {
  CallPtr own = std::make_shared<Call>(std::move(call));
  contexts.submit(own);
  // An action is never cut short by the task's limit, which would leave its outcome unknown.
  const bool is_action = own->tool != nullptr && !own->tool->is_read_only;
  while (!own->is_over) is_action ? contexts.pump(1) : work(false);
  own->from = nullptr;
  return own;
}

void Session::note_model_call(const std::string& what, double begin) {
  ++record.model_calls;
  record.events.push_back({std::nullopt, what, begin - record.start, host.now() - record.start});
}

void Session::note(const std::string& text) {
  record.notes.push_back(text);
  host.progress(text);
}

}  // namespace sunward::agent
