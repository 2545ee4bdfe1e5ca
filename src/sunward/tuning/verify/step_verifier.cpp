#include "sunward/tuning/verify/step_verifier.h"

#include <algorithm>

#include "sunward/error.h"
#include "sunward/tuning/verify/paths.h"
#include "sunward/tuning/verify/trial_inputs.h"

namespace sunward {
namespace {

// Work is counted in terms that the interpreter evaluates, about 200 million a second.
constexpr double kWorkForAllTrials = 2e7;
/// A larger model still gets a few trials, which cost little beside compiling it.
constexpr double kWorkForFirstTrials = 1.5e8;
constexpr double kFirstTrials = 3;
/// Past this, even a degenerate example has to do.
constexpr double kMostWorkForOneTrial = 2e10;

/// The first `most_repeats` steps that run the same code, with `by_weights` on the same weights.
std::vector<bool> first_repeats(const Program& program, int most_repeats, bool by_weights) {
  std::map<std::pair<const CompiledKernel*, Dims>, int> repeats;
  std::vector<bool> wanted;
  for (const Step& step : program.steps) {
    Dims weights;
    for (const Slot& slot : step.arguments) {
      if (by_weights && slot.space == Slot::Space::weight) weights.push_back(slot.place);
    }
    wanted.push_back(++repeats[{step.kernel.get(), weights}] <= most_repeats);
  }
  return wanted;
}

}  // namespace

void StepVerifier::check_example() const {
  constexpr int kMostTurnsOfALoop = 64;
  check(workload_.inputs, first_repeats(program_, kMostTurnsOfALoop, true), std::nullopt);
}

void StepVerifier::look_for_trouble(double effort, bool is_emulated) const {
  runner_.limit_turns(kFewTurns);
  const TrialInputs trials(workload_.reference, workload_.inputs);
  // The first turn of a loop often has a state of zeros.
  const std::vector<bool> wanted = first_repeats(program_, 2, false);
  const double work = work_of_a_trial(wanted, is_emulated) / effort;
  const bool needs_one = trials.is_degenerate() && work <= kMostWorkForOneTrial;
  const double count =
      std::max({kWorkForAllTrials / work, std::min(kWorkForFirstTrials / work, kFirstTrials),
                static_cast<double>(needs_one)});
  for (const Trouble trouble : trials.troubles(static_cast<int64_t>(count))) {
    if (!try_inputs(trials.draw(trouble, 0, false), wanted, trouble))
      try_inputs(trials.draw(trouble, 0, true), wanted, trouble);
  }
}

double StepVerifier::work_of_a_trial(const std::vector<bool>& wanted, bool is_emulated) const {
  constexpr double kPerNode = 2e4;  // To prepare it for the interpreter.
  const Graph& graph = workload_.reference;
  double work = kPerNode + (term_count(graph) * (is_emulated ? 10 : 0.005));
  for (const Array& input : workload_.inputs) work += 4 * static_cast<double>(input.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    const StepMeaning& step = steps_[i];
    for (const StepResult& result : step.results) {
      const int64_t elements = element_count(to_dims(graph.tensor(result.tensor).shape));
      work += static_cast<double>(elements) * (wanted[i] ? 1 : 0.25);
      if (!wanted[i]) continue;
      work += (kPerNode * static_cast<double>(step.covered.size())) +
              (2 * static_cast<double>(std::min(elements, samples_for(step, true)) * step.terms));
    }
  }
  return work;
}

bool StepVerifier::try_inputs(const std::vector<Array>& inputs, const std::vector<bool>& wanted,
                              Trouble trouble) const {
  runner_.restart(inputs);
  try {
    check(inputs, wanted, trouble);
  } catch (const InputError&) {
    return false;
  }
  return true;
}

void StepVerifier::check(const std::vector<Array>& inputs, const std::vector<bool>& wanted,
                         std::optional<Trouble> trouble) const {
  StepChecker checker(workload_.reference, steps_, inputs, tolerance_, trouble);
  const auto faults = run_and_check(runner_, 0, program_, workload_, checker, wanted);
  if (faults.empty()) return;
  const auto& [step, fault] = *faults.begin();
  throw VerificationError(
      "the kernel for {} failed its check{}: {}", quote(program_.steps[step].name),
      trouble ? fmt::format(" on inputs with {}", name_of(*trouble)) : "", fault);
}

}  // namespace sunward
