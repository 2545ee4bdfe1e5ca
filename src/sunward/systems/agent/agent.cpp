#include "sunward/systems/agent/agent.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "sunward/core/base/cache.h"
#include "sunward/core/base/hash.h"
#include "sunward/systems/agent/planning/plan_cache.h"
#include "sunward/systems/agent/planning/stepwise.h"

namespace sunward::agent {
namespace {

constexpr int kMostReplans = 2;
constexpr size_t kMostContexts = 32;
constexpr size_t kMostCandidates = 64;

/// Tasks may hold private text, so only the user can read the folder.
Path private_folder(const std::string& site) {
  std::filesystem::permissions(cache_folder("agent"), std::filesystem::perms::owner_all);
  return cache_folder(Path("agent") / fingerprint(site));
}

/// What is certain on the site's first page.
Value first_state(const Toolset& tools) {
  Value state = Value::dict();
  for (const Tool& tool : tools.tools)
    for (const Condition& condition : tool.pre)
      if (tools.start.find(condition.key) == nullptr) state.set(condition.key, {});
  for (const auto& [key, value] : tools.start.entries())
    if (value != "*" && !(value.is(Kind::list) && value.is_true())) state.set(key, value);
  return state;
}

const AgentOptions& within_limits(const AgentOptions& options) {
  if (options.schedule.contexts < 1 || options.schedule.contexts > kMostContexts)
    throw InputError("there can be 1 to {} contexts", kMostContexts);
  if (options.planner.candidates < 1 || options.planner.candidates > kMostCandidates)
    throw InputError("there can be 1 to {} candidates", kMostCandidates);
  return options;
}

}  // namespace

/// One task, from its first plan to its last resort.
class Agent::Attempt {
 public:
  Attempt(Agent& agent, const Task& task)
      : agent_(agent),
        task_(task),
        record_(agent.record_),
        session_(agent.host_, agent.contexts_, agent.model_, agent.history_, agent.record_,
                 agent.options_.limits),
        tools_(agent.site_.tools),
        request_("The task is: " + task.text) {}

  Value run() {
    const bool is_stepwise = task_.way == Task::Way::stepwise || task_.way == Task::Way::by_hand;
    std::optional<Plan> plan = is_stepwise ? std::nullopt : plan_at_hand();
    if (!plan && !session_.model.is_there())
      throw InputError("{} needs a language model; give --llm and --llm-model{}",
                       is_stepwise ? "going step by step" : "a task that has no cached plan",
                       is_stepwise ? "" : ", or a plan with --plan");
    if (plan) expect_runnable(*plan);
    if (!task_.stays) agent_.position_ = nullptr;
    regain(session_, agent_.position_);
    if (task_.way == Task::Way::by_hand) tools_.tools.clear();
    for (int replans = 0; !is_stepwise && replans <= kMostReplans; ++replans) {
      if (!plan) plan = model_plan();
      if (!plan) break;
      if (std::optional<Value> result = execute(*plan)) {
        if (replans == 0 && !task_.stays &&
            (task_.plan ? task_.keeps_plan : record_.stages.back().origin == "model"))
          PlanCache(agent_.folder_).keep(task_.text, plan->source, agent_.site_.tools);
        return *result;
      }
      plan.reset();
    }
    return step_by_step();
  }

 private:
  std::optional<Plan> plan_at_hand() {
    const Value start =
        task_.stays && agent_.position_ ? known_state(*agent_.position_, tools_) : tools_.start;
    if (task_.plan) {
      record_.stages.push_back({"given", *task_.plan});
      Plan plan = check_plan(*task_.plan, tools_, start);
      record_.objection = plan.objection;
      if (plan.objection) throw Halt{Status::invalid, plan.objection->text()};
      return plan;
    }
    if (task_.way == Task::Way::fresh) return std::nullopt;
    for (const std::string& source : PlanCache(agent_.folder_).plans_for(task_.text)) {
      Plan plan = check_plan(source, tools_, start);
      if (!plan.objection) {
        record_.stages.push_back({"cached", source});
        return plan;
      }
      session_.note("A cached plan does not fit this task or these tools: " +
                    plan.objection->message);
    }
    return std::nullopt;
  }

  std::optional<Plan> model_plan() {
    regain(session_, agent_.position_);
    Plan plan = write_plan(session_, request_, tools_, known_state(*agent_.position_, tools_),
                           agent_.options_.planner);
    if (plan.objection) {
      session_.note("The model wrote no valid plan: " + plan.objection->message);
      return std::nullopt;
    }
    record_.stages.push_back({"model", plan.source});
    expect_runnable(plan);
    return plan;
  }

  /// What would stop a plan halfway is found before its first call.
  void expect_runnable(const Plan& plan) const {
    for_each_in(plan.program.body, [&](const Instruction& one) {
      if (one.op == Instruction::Op::ask && !session_.model.is_there())
        throw InputError("line {} of the plan asks a language model; give --llm and --llm-model",
                         one.line);
      if (one.tool != nullptr && one.tool->is_destructive &&
          agent_.options_.destruction == AgentOptions::Destruction::refuse)
        throw Halt{Status::refused, refusal_of(*one.tool), false, one.line};
    });
  }

  static std::string refusal_of(const Tool& tool) {
    return fmt::format(
        "{} is destructive; confirm it at a terminal, or give --yes (allow_destructive over MCP)",
        spelling_of(tool.name));
  }

  /// `archive()` is another action for another message. The keys that say which thing is open are
  /// those that tools set from their arguments.
  bool repeats(const Record::Action& action, const Tool& tool, const Value& arguments) const {
    if (action.tool != tool.name || !same(action.arguments, arguments)) return false;
    const auto names_another = [&](const Condition& condition) {
      const char* key = condition.key.c_str();
      return !condition.parameters.empty() &&
             !same(action.state[key], agent_.position_->state[key]);
    };
    return tool.pre.empty() || std::ranges::none_of(agent_.site_.tools.tools, [&](const Tool& one) {
             return std::ranges::any_of(one.post, names_another);
           });
  }

  void approve(const Tool& tool, const Value& arguments) const {
    using enum AgentOptions::Destruction;
    // A click means something else on each page, so the host compares the requests that it sends.
    const bool is_page_action = agent_.site_.page_actions.find(tool.name) != nullptr &&
                                agent_.site_.tools.find(tool.name) == nullptr;
    for (size_t i = 0; i < std::min(earlier_actions_, record_.actions.size()) && !is_page_action;
         ++i)
      if (const Record::Action& action = record_.actions[i]; repeats(action, tool, arguments))
        throw Halt{Status::failed, action.text + " has been done already, and is not repeated",
                   true};
    const AgentOptions::Destruction policy = agent_.options_.destruction;
    if (!tool.is_destructive || policy == allow) return;
    if (policy == refuse) throw Halt{Status::refused, refusal_of(tool)};
    if (!session_.host.confirm(call_text(tool, arguments)))
      throw Halt{Status::refused, call_text(tool, arguments) + " was not confirmed"};
  }

  /// Nothing if it stopped, and the model may try another way.
  std::optional<Value> execute(const Plan& plan) {
    const Estimate all = agent_.estimate(plan);
    const Forecast& chosen = all.forecasts[all.chosen];
    record_.stages.back().schedule = chosen.schedule.text();
    record_.stages.back().modelled_seconds = chosen.mean_seconds;
    std::set<std::string> ahead;
    {
      Executor executor(session_, plan.program, chosen.schedule, agent_.position_,
                        std::bind_front(&Attempt::approve, this));
      try {
        return executor.run();
      } catch (const Halt& halt) {
        if (!halt.may_plan_again || !session_.model.is_there()) throw;
        session_.note(fmt::format("Line {}: {}", halt.line, halt.message));
        describe_failure(plan, halt);
        for (const Tool* tool : executor.tools_ahead()) ahead.insert(tool->name);
      }
    }
    withdraw_finished_actions(ahead);
    return std::nullopt;
  }

  void describe_failure(const Plan& plan, const Halt& halt) {
    request_ = fmt::format("The task is: {}\nThis plan was begun:\n{}\nIt stopped at line {}: {}\n",
                           task_.text, plan.source, halt.line, halt.message);
    for (const Record::Action& action : record_.actions)
      request_ += action.text + " is done, and must not be done again.\n";
    request_ += "Do what is left of the task, from the present state.";
  }

  /// A new plan could repeat an action in other words. So once the old plan has made its last
  /// call of such a tool, there is no such tool any more.
  void withdraw_finished_actions(const std::set<std::string>& ahead) {
    session_.contexts.cancel_all();  // Calls in flight point at the tools.
    earlier_actions_ = record_.actions.size();
    std::erase_if(tools_.tools, [&](const Tool& tool) {
      return !ahead.contains(tool.name) &&
             std::ranges::count(record_.actions, tool.name, &Record::Action::tool) > 0;
    });
  }

  Value step_by_step() {
    if (task_.way < Task::Way::stepwise) session_.note("The task goes on step by step");
    earlier_actions_ = SIZE_MAX;  // Each step is a plan of its own.
    record_.stages.push_back({"stepwise", "", "serial"});
    for (const Tool& action : agent_.site_.page_actions.tools)
      if (tools_.find(action.name) == nullptr) tools_.tools.push_back(action);
    return go_step_by_step(session_, request_, tools_, agent_.position_,
                           std::bind_front(&Attempt::approve, this), record_.stages.back().source);
  }

  Agent& agent_;
  const Task& task_;
  Record& record_;
  Session session_;
  Toolset tools_;
  std::string request_;
  size_t earlier_actions_ = 0;  ///< How many of the record's were taken by plans that then stopped.
};

Agent::Agent(Site site, AgentOptions options, Host& host)
    : site_(std::move(site)),
      options_(within_limits(options)),
      host_(host),
      folder_(private_folder(site_.name)),
      history_(History::load(folder_ / "history.json")),
      model_(options_.llm),
      contexts_(host, options_.schedule.contexts, first_state(site_.tools), history_, record_) {}

Estimate Agent::estimate(const Plan& plan) const {
  ScheduleOptions options = options_.schedule;
  options.open_contexts = std::max<size_t>(contexts_.open_count(), 1);
  return agent::estimate(plan.program, history_, options);
}

Record Agent::run(const Task& task) {
  record_ = {.task = task.text, .start = host_.now()};
  model_.begin_task();
  Attempt attempt(*this, task);
  try {
    record_.result = attempt.run();
  } catch (const Halt& halt) {
    record_.status = halt.status;
    record_.message =
        halt.line > 0 ? fmt::format("line {}: {}", halt.line, halt.message) : halt.message;
  } catch (const Error& error) {
    contexts_.cancel_all();
    if (record_.events.empty()) throw;
    const bool is_certain = std::ranges::all_of(record_.actions, &Record::Action::is_certain);
    record_.status = is_certain ? Status::failed : Status::uncertain;
    record_.message = error.what();
  }
  contexts_.cancel_all();
  record_.seconds = host_.now() - record_.start;
  history_.save(folder_ / "history.json");
  return record_;
}

}  // namespace sunward::agent
