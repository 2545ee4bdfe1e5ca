#include "sunward/systems/agent/planning/stepwise.h"

#include <fmt/format.h>

#include "sunward/systems/agent/planning/planner.h"
#include "sunward/systems/agent/planning/prompts.h"

namespace sunward::agent {
namespace {

constexpr int kMostModelSteps = 60;
constexpr int kMostFailuresInARow = 4;
constexpr size_t kLongestAnswer = 4000;
constexpr size_t kLongestPage = 12000;

Tool giving_up() {
  return read_tools(
             parse_json(R"([{"name": "give_up", "description": "Ends a task that cannot be done.",
      "inputSchema": {"properties": {"reason": {"type": "string"}}, "required": ["reason"]}}])"))
      .tools[0];
}

/// The one call in a step, or null if it only gives the result.
const Instruction* only_call(Plan& step) {
  std::vector<const Instruction*> calls;
  bool has_result = false;
  for_each_in(step.program.body, [&](const Instruction& one) {
    if (one.tool != nullptr) calls.push_back(&one);
    has_result |= one.op == Instruction::Op::copy && one.target == Program::kResult;
  });
  const bool is_one_step = calls.empty()
                               ? has_result && step.cost_seconds == 0
                               : calls.size() == 1 && step.cost_seconds == kUsualToolSeconds;
  if (!step.objection && !is_one_step)
    step.objection = Objection{1, "a step is one call, or sets result"};
  return calls.empty() ? nullptr : calls[0];
}

}  // namespace

Value known_state(const Position& position, const Toolset& tools) {
  Value state = position.state;
  for (const Tool& tool : tools.tools)
    for (const Condition& condition : tool.pre)
      if (state.find(condition.key) == nullptr) state.set(condition.key, "*");
  return state;
}

void regain(Session& session, PositionPtr& position) {
  CallPtr look = session.perform({.from = position});
  if (look->halt && position) {
    session.note(
        "The page could not be opened again, so the task goes on from the site's first page");
    position = nullptr;
    look = session.perform({});
  }
  if (look->halt) throw Halt{Status::failed, look->halt->message};
  position = look->to;
}

Value go_step_by_step(Session& session, const std::string& request, Toolset& tools,
                      PositionPtr& position, const Executor::Approval& approve,
                      std::string& transcript) {
  tools.tools.push_back(giving_up());
  const Executor::Approval approve_or_end = [&](const Tool& tool, const Value& arguments) {
    if (&tool == &tools.tools.back())
      throw Halt{Status::failed, "the model gave up: " + shown(arguments["reason"])};
    approve(tool, arguments);
  };
  chat::Conversation conversation{stepwise_instructions(tools)};
  std::string news = request;
  for (int count = 0, failures = 0; count < kMostModelSteps && failures < kMostFailuresInARow;
       ++count, ++failures) {
    regain(session, position);
    const Value state = known_state(*position, tools);
    const std::string page =
        abridged(session.host.describe(session.contexts.holder_of(position).value()), kLongestPage);
    conversation.turns.push_back(
        fmt::format("{}\nThe state is {}. The page:\n{}", news, json_of(state), page));
    session.count_call();
    const chat::Reply reply =
        session.await(session.model.ask(conversation, 1), "choose a step").at(0);
    conversation.turns.back() = news;  // Earlier pages would only crowd the model's context.
    conversation.turns.push_back(reply.text);
    Plan step =
        check_plan(reply.end == chat::Reply::End::complete ? code_in(reply) : "", tools, state);
    const Instruction* call = only_call(step);
    if (step.objection) {
      news = "That is wrong: " + step.objection->message;
      continue;
    }
    try {
      Executor executor(session, step.program, {}, position, approve_or_end);
      Value result = executor.run();
      transcript += step.source + (step.source.ends_with('\n') ? "" : "\n");
      if (call == nullptr) return result;
      news = "It gave " + abridged(json_of(executor.last_answer()), kLongestAnswer);
      failures = -1;
    } catch (const Halt& halt) {
      if (!halt.may_plan_again) throw Halt{halt.status, halt.message};
      session.note(news = halt.message);
    }
  }
  throw Halt{Status::failed,
             "step by step, the model did not finish the task. " + abridged(news, 300)};
}

}  // namespace sunward::agent
