#include "sunward/tuning/exam/construction.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "sunward/core/base/process.h"
#include "sunward/error.h"
#include "sunward/tuning/chat/conversation.h"
#include "sunward/tuning/judge/confined_run.h"

namespace sunward::exam {
namespace {

constexpr std::string_view kRunnerSource =
#include "run_model.py.text"
    ;

constexpr int kPracticeCases = 20;
constexpr int kHiddenCases = 100;
constexpr double kProgramSeconds = 30;
constexpr uint32_t kConstructionStream = 0xFFFFFFFF;  // No question has this number.

ConfinedRun run_program(const std::string& program, const std::vector<Case>& cases) {
  const TemporaryFolder folder;
  const Path runner = folder.path() / "run_model.py";
  const Path model = folder.path() / "model.py";
  const Path problems = folder.path() / "cases.json";
  std::vector<std::string> objects;
  objects.reserve(cases.size());
  for (const Case& one : cases) objects.push_back(problem_json(one));
  write_file(runner, kRunnerSource);
  write_file(model, program);
  write_file(problems, fmt::format("[{}]", fmt::join(objects, ",")));
  const Path python = canonical(find_program(find_python()).value_or(find_python()));
  return run_confined(
      {.command = {python, "-I", "-S", runner, model, problems},
       .sandbox = Confinement{.readable = {folder.path(), python,
                                           python.parent_path().parent_path() / "lib"}}},
      kProgramSeconds);
}

nlohmann::json right_result(const Case& one) {
  return {{"traffic_bytes", one.traffic_bytes}, {"buffer_bytes", one.buffer_bytes}};
}

/// The first thing that is wrong with the reply, or nothing.
std::optional<std::string> mistake_in(std::string_view reply, const std::vector<Case>& cases) {
  const std::optional<chat::CodeBlock> code = chat::last_code_block(reply);
  if (!code) return "Your reply has no closed code block.";
  const ConfinedRun run = run_program(code->text, cases);
  if (!run.failure.empty()) return "Your program failed: " + run.failure;
  const auto results = nlohmann::json::parse(run.output, nullptr, false);
  if (!results.is_array() || results.size() != cases.size()) return "Your program gave no results.";
  for (size_t i = 0; i < cases.size(); ++i) {
    if (results[i] != right_result(cases[i])) {
      return fmt::format("For {} your program gave {}, but the right result is {}.",
                         problem_json(cases[i]), results[i].dump(-1, ' ', true).substr(0, 300),
                         right_result(cases[i]).dump());
    }
  }
  return std::nullopt;
}

}  // namespace

Construction::Construction(uint32_t seed, int difficulty) {
  CaseSource source(seed, difficulty, kConstructionStream);
  for (int i = 0; i < kPracticeCases; ++i) practice_.push_back(source.next());
  for (int i = 0; i < kHiddenCases; ++i) hidden_.push_back(source.next());
}

std::string Construction::prompt() const {
  const Case& example = practice_.front();
  return fmt::format(R"({}

Write a Python function `cost(problem)` that returns a dict with the exact "traffic_bytes" and "buffer_bytes".
Each index of a tensor is a sum of axes times strides, given as {{axis: stride}}. For {}, `problem` may be
{}
and the result is then {}.
It will be tested on other problems of this kind. Use only the standard library, and give it in one code block.)",
                     rules(), example.einsum, problem_json(example), right_result(example).dump());
}

bool Construction::passes(std::string_view reply) const { return !mistake_in(reply, hidden_); }

std::string Construction::feedback(std::string_view reply) const {
  return mistake_in(reply, practice_).value_or("Your program is right on the practice cases.");
}

void require_sandbox() {
  const ConfinedRun run = run_program("cost = None", {});
  if (!run.failure.empty())
    throw Error("Python cannot run in the sandbox, so programs cannot be marked: {}", run.failure);
}

}  // namespace sunward::exam
