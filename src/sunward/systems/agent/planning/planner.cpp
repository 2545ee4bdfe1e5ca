#include "sunward/systems/agent/planning/planner.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "sunward/systems/agent/planning/prompts.h"

namespace sunward::agent {
namespace {

struct Candidate {
  Plan plan;
  std::set<const Tool*> actions;  ///< The tools in it that are not read-only.
  bool has_answer = false;

  bool agrees_with(const Candidate& other) const {
    return !other.plan.objection && actions == other.actions && has_answer == other.has_answer;
  }
};

Candidate candidate_in(const chat::Reply& reply, const Toolset& tools, const Value& state) {
  Candidate own{check_plan(code_in(reply), tools, state)};
  bool has_call = false;
  for_each_in(own.plan.program.body, [&](const Instruction& one) {
    has_call |= one.tool != nullptr;
    own.has_answer |= one.op == Instruction::Op::copy && one.target == Program::kResult;
    if (one.tool != nullptr && !one.tool->is_read_only) own.actions.insert(one.tool);
  });
  if (reply.end != chat::Reply::End::complete)
    own.plan.objection = Objection{0, fmt::format("the reply was {}", chat::name_of(reply.end))};
  if (!own.plan.objection && !has_call) own.plan.objection = Objection{1, "the plan calls no tool"};
  return own;
}

/// A plan that forgets a step is valid and cheap. So cost decides only among those that take the
/// same actions, and the actions that most plans take come first.
auto merit_of(const Candidate& own, const std::vector<Candidate>& all) {
  const auto votes =
      std::ranges::count_if(all, [&](const Candidate& other) { return own.agrees_with(other); });
  const bool is_valid = !own.plan.objection;
  // Of invalid plans, the one that came furthest is the easiest to mend.
  return std::tuple(is_valid, is_valid ? votes : own.plan.objection->line,
                    is_valid && own.has_answer, -own.plan.cost_seconds);
}

}  // namespace

std::string code_in(const chat::Reply& reply) {
  const auto block = chat::last_code_block(reply.text);
  return block ? block->text : reply.text;
}

Plan write_plan(Session& session, const std::string& request, const Toolset& tools,
                const Value& state, const PlannerOptions& options) {
  chat::Conversation conversation = planning_conversation(tools, state, request);
  const size_t first_turns = conversation.turns.size();
  for (int round = 0;; ++round) {
    session.count_call();
    const std::vector<chat::Reply> replies =
        session.await(session.model.ask(conversation, options.candidates),
                      round == 0 ? "write plans" : "repair a plan");
    std::vector<Candidate> all;
    for (const chat::Reply& reply : replies) {
      all.push_back(candidate_in(reply, tools, state));
      ++session.record.plans_written;
      if (!all.back().plan.objection) ++session.record.plans_valid;
    }
    Plan& best = std::ranges::max_element(all, {}, [&](const Candidate& own) {
                   return merit_of(own, all);
                 })->plan;
    if (!best.objection || round == options.repairs) return std::move(best);
    session.host.progress("No plan is valid yet: " + best.objection->message);
    // Only the latest attempt is kept, since a small model repeats what it sees.
    conversation.turns.resize(first_turns);
    conversation.turns.push_back(fmt::format("```python\n{}\n```", best.source));
    conversation.turns.push_back(fmt::format(
        "That plan is wrong at {}\nWrite the whole plan again, mended.", best.objection->text()));
  }
}

}  // namespace sunward::agent
