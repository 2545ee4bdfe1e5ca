#include "sunward/tuning/optimize/llm_tuner.h"

#include "sunward/tuning/optimize/edits.h"
#include "sunward/tuning/optimize/prompts.h"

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

LlmTuner::LlmTuner(BestBuild& best_build, TuningLog& log, const OptimizeOptions& options,
                   std::function<bool()> is_out_of_time)
    : best_build_(best_build),
      log_(log),
      options_(options),
      is_out_of_time_(std::move(is_out_of_time)),
      client_(options.llm, is_out_of_time_),
      report_{.model = options.llm.model} {}

LlmReport LlmTuner::run() {
  try {
    for (std::optional<size_t> tunable; !is_out_of_time_() && (tunable = next_tunable());) {
      const knowledge::Trial trial = attempt(*tunable);
      std::vector<knowledge::Trial>& trials = history_[*tunable];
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
  } catch (const chat::Unavailable& error) {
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

std::optional<size_t> LlmTuner::next_tunable() const {
  constexpr double kSmallestWaste = 0.02;
  std::optional<size_t> chosen;
  double most = kSmallestWaste * best_build_.model_seconds();
  for (size_t i = 0; i < best_build_.tunables().size(); ++i) {
    const double waste = best_build_.tunables()[i].seconds - best_build_.tunables()[i].bound;
    const auto own = history_.find(i);
    const bool is_spent = own != history_.end() && own->second.size() % kTrialsPerBatch == 0 &&
                          !has_gain(std::span(own->second).last(kTrialsPerBatch));
    if (!is_spent && waste > most) std::tie(chosen, most) = std::pair(i, waste);
  }
  return chosen;
}

knowledge::Trial LlmTuner::attempt(size_t index) {
  const Tunable& tunable = best_build_.tunables()[index];
  const auto past = history_.find(index);
  chat::Conversation conversation = actor_prompt(
      tunable, best_build_.best()[tunable.steps[0]].code->tile_text,
      moves_from(best_build_.compiler().problem(tunable.steps[0]), tunable.schedule),
      log_.beliefs(), past == history_.end() ? std::vector<knowledge::Trial>() : past->second);
  for (int repairs = 0;; ++repairs) {
    const chat::Reply reply = client_.ask(conversation);
    const std::optional<chat::CodeBlock> code = chat::last_code_block(reply.text);
    BestBuild::Trials trials;
    knowledge::Trial& trial = trials[index] = {.action = "unusable reply",
                                               .after = tunable.schedule,
                                               .outcome = knowledge::Outcome::failed,
                                               .predicted = predicted_ratio(reply.text)};
    if (reply.end != chat::Reply::End::complete || !code) {
      trial.detail = fmt::format("the reply was {}", reply.end == chat::Reply::End::complete
                                                         ? "without a code block"
                                                         : name_of(reply.end));
      best_build_.conclude(trials);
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
      best_build_.challenge(*challenger, trials, is_out_of_time_);
    } else if (repairs == kRepairs) {
      best_build_.conclude(trials);
    }
    if (trial.outcome != knowledge::Outcome::failed || repairs == kRepairs) return trial;
    conversation.turns.push_back(reply.text);
    conversation.turns.push_back("That was turned down: " + trial.detail +
                                 "\nMend it, and reply in the same form.");
  }
}

Build LlmTuner::build_from(size_t index, const chat::CodeBlock& code, knowledge::Trial& trial) {
  const Tunable& tunable = best_build_.tunables()[index];
  Compiler& compiler = best_build_.compiler();
  const Problem problem = compiler.problem(tunable.steps[0]);
  if (std::optional<Schedule> schedule = parse_schedule(code.text);
      schedule || code.language == "schedule") {
    if (!schedule) throw InputError("a schedule is written as knob=number, with spaces between");
    schedule->knobs.insert(tunable.schedule.knobs.begin(), tunable.schedule.knobs.end());
    if (*schedule == tunable.schedule) throw InputError("that is the schedule that it has");
    if (!is_reachable(problem, *schedule))
      throw InputError("no series of moves like those listed leads to that schedule");
    trial.action = knowledge::action_between(tunable.schedule, *schedule);
    trial.after = *schedule;
    std::map<size_t, Schedule> changes;
    for (const size_t step : tunable.steps) changes[step] = *schedule;
    return compiler.with(best_build_.best(), changes, is_out_of_time_);
  }
  trial.action = "written kernel";
  const Edit edit =
      edit_of(compiler.name_of(problem.group), "kernel.tile", code.text, problem.hardware.lanes);
  Build build = with_edit(compiler, best_build_.best(), tunable.steps, edit);
  // It is about to run outside the sandbox, so it must be known to stay within its buffers.
  const prove::CheckResult& proof = build[tunable.steps[0]].edit.value();
  if (proof.verdict != prove::Verdict::proved)
    throw VerificationError("the checker cannot prove it: {}", proof.reason);
  trial.after = build[tunable.steps[0]].schedule;
  return build;
}

void LlmTuner::criticise(const std::vector<knowledge::Trial>& trials) {
  const std::vector<knowledge::Note> known = log_.beliefs().notes_for(trials[0].state);
  const chat::Reply reply = client_.ask(critic_prompt(trials, known));
  if (reply.end != chat::Reply::End::complete) return;
  const std::vector<knowledge::Note> notes = notes_in(reply.text, report_.model, trials, known);
  log_.learn({.notes = notes});
  report_.notes += static_cast<int>(notes.size());
}

}  // namespace sunward
