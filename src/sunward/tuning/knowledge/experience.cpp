#include "sunward/tuning/knowledge/experience.h"

#include <fmt/ranges.h>

#include <chrono>
#include <set>

#include "sunward/core/base/hash.h"

namespace sunward::knowledge {
namespace {

int64_t knob_or_zero(const Schedule& schedule, const std::string& knob) {
  return schedule.knobs.contains(knob) ? schedule[knob] : 0;
}

}  // namespace

std::string_view name_of(Outcome outcome) {
  constexpr std::array kNames = {"kept", "dropped", "failed"};
  return kNames.at(static_cast<size_t>(outcome));
}

std::string Trial::id() const {
  return fingerprint(fmt::format("{}\n{}\n{}\n{}\n{}", state.place.machine, state.kernel, action,
                                 after.text(), microseconds))
      .substr(0, 16);
}

std::string Note::id() const {
  return fingerprint(fmt::format("{}\n{}\n{}\n{}\n{}", target, family, avoided, text, evidence))
      .substr(0, 12);
}

std::vector<Note> standing(const std::vector<Note>& notes) {
  std::set<std::string> replaced;
  for (const Note& note : notes) {
    if (!note.is_retracted) replaced.insert(note.replaces);
  }
  std::vector<Note> left = notes;
  std::erase_if(
      left, [&](const Note& note) { return note.is_retracted || replaced.contains(note.id()); });
  return left;
}

Schedule change_between(const Schedule& before, const Schedule& after) {
  Schedule causes;
  Schedule effects;
  for (const Schedule* side : {&before, &after}) {
    for (const auto& [knob, ignored] : side->knobs) {
      const int64_t value = knob_or_zero(after, knob);
      if (value != knob_or_zero(before, knob))
        (knob.starts_with("task") ? effects : causes).knobs[knob] = value;
    }
  }
  return causes.knobs.empty() ? effects : causes;
}

std::string action_between(const Schedule& before, const Schedule& after) {
  std::vector<std::string> parts;
  const Schedule change = change_between(before, after);
  parts.reserve(change.knobs.size());
  for (const auto& [knob, value] : change.knobs)
    parts.push_back(knob + (value > knob_or_zero(before, knob) ? " up" : " down"));
  return fmt::format("{}", fmt::join(parts, ", "));
}

int64_t microseconds_since_1970() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
}

}  // namespace sunward::knowledge
