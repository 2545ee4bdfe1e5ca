#include "sunward/optimize/author.h"

#include "sunward/optimize/edits.h"
#include "sunward/optimize/prompts.h"

namespace sunward {
namespace {

constexpr int kRepairs = 3;
/// A kernel is criticised after this many trials, and left if none of them gained.
constexpr size_t kTrialsPerBatch = 3;
constexpr size_t kLongestDetail = 2000;

bool has_gain(std::span<const knowledge::Trial> trials) {
  return std::ranges::count(trials, knowledge::Outcome::kept, &knowledge::Trial::outcome) > 0;
}

}  // namespace

Author::Author(Standings& standings, Recollection& recollection, const OptimizeOptions& options,
               std::function<bool()> is_out_of_time)
    : standings_(standings),
      recollection_(recollection),
      options_(options),
      is_out_of_time_(std::move(is_out_of_time)),
      client_(options.llm, is_out_of_time_),
      report_{.model = options.llm.model} {}

LlmReport Author::run() {
  try {
    for (std::optional<size_t> kind; !is_out_of_time_() && (kind = next_kind());) {
      const knowledge::Trial trial = attempt(*kind);
      std::vector<knowledge::Trial>& trials = history_[*kind];
      trials.push_back(trial);
      ++report_.trials;
      report_.valid += trial.outcome != knowledge::Outcome::failed ? 1 : 0;
      report_.kept += trial.outcome == knowledge::Outcome::kept ? 1 : 0;
      if (options_.progress)
        options_.progress(fmt::format("{}: {} trials, {} valid, {} kept", printable(report_.model),
                                      report_.trials, report_.valid, report_.kept));
      if (trials.size() % kTrialsPerBatch == 0)
        criticise({trials.end() - kTrialsPerBatch, trials.end()});
    }
  } catch (const llm::Unavailable& error) {
    if (!is_out_of_time_() || report_.trials == 0)
      report_.ended_by = is_out_of_time_()
                             ? "the time for tuning ran out before the language model's first trial"
                             : error.what();
  } catch (const Interrupted&) {
    report_.ended_by.clear();  // The unfinished trial changes nothing.
  }
  report_.tokens = client_.tokens_spent();
  return report_;
}

std::optional<size_t> Author::next_kind() const {
  constexpr double kSmallestWaste = 0.02;
  std::optional<size_t> chosen;
  double most = kSmallestWaste * standings_.model_seconds();
  for (size_t i = 0; i < standings_.kinds().size(); ++i) {
    const double waste = standings_.kinds()[i].seconds - standings_.kinds()[i].bound;
    const auto own = history_.find(i);
    const bool is_spent = own != history_.end() && own->second.size() % kTrialsPerBatch == 0 &&
                          !has_gain(std::span(own->second).last(kTrialsPerBatch));
    if (!is_spent && waste > most) std::tie(chosen, most) = std::pair(i, waste);
  }
  return chosen;
}

knowledge::Trial Author::attempt(size_t index) {
  const Kind& kind = standings_.kinds()[index];
  const auto past = history_.find(index);
  llm::Conversation conversation =
      actor_prompt(kind, standings_.best()[kind.steps[0]].code->tile_text,
                   moves_from(standings_.compiler().problem(kind.steps[0]), kind.schedule),
                   recollection_.beliefs(),
                   past == history_.end() ? std::vector<knowledge::Trial>() : past->second);
  for (int repairs = 0;; ++repairs) {
    const llm::Reply reply = client_.ask(conversation);
    const std::optional<llm::CodeBlock> code = llm::last_code_block(reply.text);
    Standings::Trials trials;
    knowledge::Trial& trial = trials[index] = {.action = "unusable reply",
                                               .after = kind.schedule,
                                               .outcome = knowledge::Outcome::failed,
                                               .predicted = predicted_ratio(reply.text)};
    if (reply.end != llm::Reply::End::complete || !code) {
      trial.detail = fmt::format("the reply was {}", reply.end == llm::Reply::End::complete
                                                         ? "without a code block"
                                                         : name_of(reply.end));
      standings_.conclude(trials);
      return trial;
    }
    std::optional<Build> challenger;
    try {
      challenger = build_from(index, *code, trial);
    } catch (const Interrupted&) {
      throw;
    } catch (const Error& error) {
      trial.detail = std::string(error.what()).substr(0, kLongestDetail);
    }
    if (challenger) {
      trial.detail = reply.text.substr(0, std::min(reply.text.find("```"), kLongestDetail));
      standings_.challenge(*challenger, trials, is_out_of_time_);
    } else if (repairs == kRepairs) {
      standings_.conclude(trials);
    }
    if (trial.outcome != knowledge::Outcome::failed || repairs == kRepairs) return trial;
    conversation.turns.push_back(reply.text);
    conversation.turns.push_back("That was turned down: " + trial.detail +
                                 "\nMend it, and reply in the same form.");
  }
}

Build Author::build_from(size_t index, const llm::CodeBlock& code, knowledge::Trial& trial) {
  const Kind& kind = standings_.kinds()[index];
  Compiler& compiler = standings_.compiler();
  const Problem problem = compiler.problem(kind.steps[0]);
  if (std::optional<Schedule> schedule = parse_schedule(code.text);
      schedule || code.language == "schedule") {
    if (!schedule) throw InputError("a schedule is written as knob=number, with spaces between");
    schedule->knobs.insert(kind.schedule.knobs.begin(), kind.schedule.knobs.end());
    if (*schedule == kind.schedule) throw InputError("that is the schedule that it has");
    if (!is_reachable(problem, *schedule))
      throw InputError("no series of moves like those listed leads to that schedule");
    trial.action = knowledge::action_between(kind.schedule, *schedule);
    trial.after = *schedule;
    std::map<size_t, Schedule> changes;
    for (const size_t step : kind.steps) changes[step] = *schedule;
    return compiler.with(standings_.best(), changes, is_out_of_time_);
  }
  trial.action = "written kernel";
  const Edit edit =
      edit_of(compiler.name_of(problem.group), "kernel.tile", code.text, problem.hardware.lanes);
  Build build = with_edit(compiler, standings_.best(), kind.steps, edit);
  // It is about to run outside the sandbox, so it must be known to stay within its buffers.
  const check::CheckResult& proof = build[kind.steps[0]].edit.value();
  if (proof.verdict != check::Verdict::proved)
    throw VerificationError("the checker cannot prove it: {}", proof.reason);
  trial.after = build[kind.steps[0]].schedule;
  return build;
}

void Author::criticise(const std::vector<knowledge::Trial>& trials) {
  const std::vector<knowledge::Note> known = recollection_.beliefs().notes_for(trials[0].state);
  const llm::Reply reply = client_.ask(critic_prompt(trials, known));
  if (reply.end != llm::Reply::End::complete) return;
  const std::vector<knowledge::Note> notes = notes_in(reply.text, report_.model, trials, known);
  recollection_.learn({.notes = notes});
  report_.notes += static_cast<int>(notes.size());
}

}  // namespace sunward
