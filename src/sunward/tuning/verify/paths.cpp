#include "sunward/tuning/verify/paths.h"

#include <algorithm>

#include "sunward/error.h"

namespace sunward {
namespace {

/// By stage, the places among the symbols of the turns of the loops around it.
std::vector<std::vector<size_t>> turns_by_stage(const Program& program) {
  const Nesting nesting(program.flow);
  std::vector<std::vector<size_t>> turns(program.flow.size() + 1);
  for (size_t stage = 0; stage < turns.size(); ++stage) {
    for (const size_t loop : nesting.loops_around(stage))
      turns[stage].push_back(place_of_symbol(program.symbols, program.flow[loop].count));
  }
  return turns;
}

/// The count that the control before a stage has set.
std::optional<size_t> count_set_for(const Program& program, size_t stage) {
  if (stage == 0 || program.flow[stage - 1].count.is_constant()) return std::nullopt;
  return place_of_symbol(program.symbols, program.flow[stage - 1].count);
}

Slot slot_of_variable(const Program& program, TensorId variable) {
  const auto control = std::ranges::find(program.flow, variable, &Control::variable);
  return program.flow_slots.at(control - program.flow.begin()).variable.value();
}

}  // namespace

CallPath record_path(Runner& runner, const Program& program, Dims sizes, int64_t turn) {
  const std::vector<std::vector<size_t>> turns = turns_by_stage(program);
  CallPath path{std::move(sizes), std::vector<int64_t>(turns.size())};
  runner.follow(0, [&](size_t stage, const Dims& now) {
    ++path.visits[stage];
    if (std::ranges::all_of(turns[stage], [&](size_t place) { return now[place] <= turn; })) {
      if (const auto count = count_set_for(program, stage)) path.sizes[*count] = now[*count];
    }
    for (auto [step, end] = program.steps_of(stage); step < end; ++step) runner.run_step(0, step);
  });
  return path;
}

std::map<size_t, std::string> run_and_check(Runner& runner, size_t which, const Program& program,
                                            const Workload& workload, StepChecker& checker,
                                            const std::vector<bool>& wanted) {
  const std::vector<std::vector<size_t>> turns = turns_by_stage(program);
  const StepChecker::Memory memory = std::bind_front(&Runner::read, &runner);
  std::map<size_t, std::string> faults;
  bool has_diverged = false;
  const auto visit = [&](size_t stage, const Dims& sizes) {
    const auto agrees = [&](size_t place) { return sizes[place] == workload.sizes[place]; };
    const bool is_the_turn = std::ranges::all_of(turns[stage], agrees);
    const std::optional<size_t> count = count_set_for(program, stage);
    has_diverged |= is_the_turn && count && !agrees(*count);
    const bool is_watched = is_the_turn && !has_diverged;
    if (is_watched) {
      for (const TensorId id : variables_of(workload.reference, stage))
        checker.learn(id, slot_of_variable(program, id), memory);
    }
    for (auto [step, end] = program.steps_of(stage); step < end; ++step) {
      runner.run_step(which, step);
      if (!is_watched) continue;
      if (const auto fault = checker.after_step(step, memory, wanted[step])) faults[step] = *fault;
    }
  };
  try {
    runner.follow(which, visit);
  } catch (const InputError&) {
    if (faults.empty()) throw;  // After a fault, the inputs are not to blame.
  }
  return faults;
}

std::map<size_t, bool> sides_not_taken(const std::vector<Control>& flow,
                                       const std::vector<int64_t>& visits) {
  const Nesting nesting(flow);
  const auto has_new_stage = [&](size_t opener) {
    const auto first = visits.begin() + static_cast<int64_t>(opener) + 1;
    return std::count(first, visits.begin() + static_cast<int64_t>(nesting.partner(opener)) + 1,
                      0) > 0;
  };
  std::map<size_t, bool> sides;
  for (size_t at = 0; at < flow.size(); ++at) {
    if (flow[at].kind != Control::Kind::branch) continue;
    if (has_new_stage(at) || has_new_stage(nesting.partner(at))) sides[at] = has_new_stage(at);
  }
  return sides;
}

}  // namespace sunward
