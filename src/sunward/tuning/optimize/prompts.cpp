#include "sunward/tuning/optimize/prompts.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "sunward/core/base/file_ending.h"
#include "sunward/core/base/units.h"
#include "sunward/tuning/knowledge/catalogue.h"
#include "sunward/tuning/optimize/references.h"

namespace sunward {
namespace {

std::string state_text(const knowledge::State& state) {
  return fmt::format("a {} kernel of shape {} on {}, limited by {}", state.family,
                     fmt::join(state.shape, " x "), state.place.machine, state.cause);
}

std::string trials_text(const std::vector<knowledge::Trial>& trials) {
  std::string text;
  for (const knowledge::Trial& trial : trials) {
    const std::string measured = trial.outcome == knowledge::Outcome::failed
                                     ? ""
                                     : fmt::format(", measured {:.2f}", trial.ratio);
    text += fmt::format("- \"{}\": {}; predicted ratio {:.2f}{}. {}\n", trial.action,
                        name_of(trial.outcome), trial.predicted, measured, trial.detail);
  }
  return text.empty() ? "none\n" : text;
}

std::string notes_text(const std::vector<knowledge::Note>& notes) {
  constexpr size_t kMostNotes = 20;
  std::string text;
  for (const knowledge::Note& note : std::span(notes).last(std::min(notes.size(), kMostNotes)))
    text += fmt::format("- {}: {}\n", note.id(), note.text);
  return text.empty() ? "none\n" : text;
}

std::string techniques_text(const knowledge::State& state) {
  std::string text;
  for (const knowledge::Technique& technique : knowledge::catalogue()) {
    if (technique.style != "any" && technique.style != state.place.style) continue;
    if (state.cause != "unknown" && technique.causes.find(state.cause) == std::string_view::npos)
      continue;
    text += fmt::format("- {}. {} Needs: {} Invariant: {}\n", technique.name, technique.mechanism,
                        technique.preconditions, technique.invariants);
  }
  return text;
}

std::string moves_text(const knowledge::Subject& subject, const std::vector<knowledge::Move>& moves,
                       const knowledge::Beliefs& beliefs) {
  std::string text;
  for (const knowledge::Move& move : moves) {
    const knowledge::Estimate estimate =
        beliefs.estimate(subject.state, subject.schedule, move.schedule);
    text += fmt::format("- {}: ratio {:.2f} expected from {} trials", move.schedule.text(),
                        estimate.ratio, estimate.trials);
    if (subject.tried.contains(move.schedule.text())) text += "; already tried here";
    if (const auto reason = beliefs.constraint_on(
            subject.state, knowledge::action_between(subject.schedule, move.schedule)))
      text += "; avoid: " + *reason;
    text += "\n";
  }
  return text;
}

}  // namespace

chat::Conversation actor_prompt(const knowledge::Subject& subject, const std::string& kernel,
                                const std::vector<knowledge::Move>& moves,
                                const knowledge::Beliefs& beliefs,
                                const std::vector<knowledge::Trial>& past) {
  return {fmt::format("You make kernels faster. They are written in this language.\n\n{}",
                      tile_reference()),
          {fmt::format(R"(This is {}. It takes {}, and its bound is {}.
```tile
{}```
Techniques for that cause:
{}Schedules one move away, with the new time over the old:
{}Notes from earlier work:
{}Your trials so far:
{}
Give a short plan, a line "RATIO: <expected new time over old>", and last one code block. That is either a ```schedule block of knob=number pairs, or a ```tile block with the whole kernel, the same parameters and `schedule` line, and the invariants that it needs.)",
                       state_text(subject.state), seconds_text(subject.seconds),
                       seconds_text(subject.bound), kernel, techniques_text(subject.state),
                       moves_text(subject, moves, beliefs),
                       notes_text(beliefs.notes_for(subject.state)), trials_text(past))}};
}

double predicted_ratio(const std::string& reply) {
  constexpr std::string_view kMarker = "ratio:";
  const size_t at = lower_case(reply).rfind(kMarker);
  const double ratio =
      at == std::string::npos ? 0 : std::strtod(reply.c_str() + at + kMarker.size(), nullptr);
  return ratio > 0.001 && ratio < 1000 ? ratio : 1;
}

chat::Conversation critic_prompt(const std::vector<knowledge::Trial>& trials,
                                 const std::vector<knowledge::Note>& known) {
  return {"You keep the notes of a kernel optimizer, and correct them where measurements disagree.",
          {fmt::format(R"(These trials were made on {}. A ratio is the new time over the old.
{}The notes so far:
{}
Explain where prediction and measurement differ. Then give up to three edits that hold across the trials, as a JSON list in a code block:
[{{"text": "the lesson and its reason", "avoid": "an action above that should not be tried again, or empty", "replaces": "the id of a note that this corrects, or empty"}}])",
                       state_text(trials.at(0).state), trials_text(trials), notes_text(known))}};
}

std::vector<knowledge::Note> notes_in(const std::string& reply, const std::string& author,
                                      const std::vector<knowledge::Trial>& trials,
                                      const std::vector<knowledge::Note>& known) {
  constexpr size_t kMostEdits = 3;
  constexpr size_t kLongestNote = 600;
  const auto code = chat::last_code_block(reply);
  const auto edits = nlohmann::json::parse(code ? code->text : reply, nullptr, false);
  if (!edits.is_array()) return {};
  std::vector<std::string> evidence;
  std::ranges::transform(trials, std::back_inserter(evidence), &knowledge::Trial::id);
  std::vector<knowledge::Note> notes;
  for (const auto& edit : edits) {
    const auto field = [&](const char* name) {
      return edit.contains(name) && edit[name].is_string() ? edit[name].get<std::string>() : "";
    };
    knowledge::Note note{trials[0].state.place.target,
                         trials[0].state.family,
                         field("avoid"),
                         field("text"),
                         author,
                         fmt::format("{}", fmt::join(evidence, " ")),
                         field("replaces")};
    if (note.text.empty() || note.text.size() > kLongestNote || notes.size() == kMostEdits)
      continue;
    const auto shows_no_gain = [&](const knowledge::Trial& trial) {
      return trial.action == note.avoided && trial.outcome != knowledge::Outcome::kept;
    };
    if (std::ranges::none_of(trials, shows_no_gain)) note.avoided.clear();
    if (std::ranges::count(known, note.replaces, &knowledge::Note::id) == 0) note.replaces.clear();
    notes.push_back(std::move(note));
  }
  return notes;
}

}  // namespace sunward
