// Values cross as JSON, which is all that they are.

#include "agent.h"

#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include "sunward/analysis/measure/timing.h"
#include "sunward/app/report/agent_report.h"
#include "sunward/systems/agent/agent.h"
#include "sunward/systems/agent/planning/prompts.h"

namespace sunward::python::web {
namespace {

namespace nb = nanobind;
using namespace agent;

template <class Enum>
Enum named(const Value& name, std::initializer_list<const char*> names, std::string_view what) {
  const auto* const found = std::ranges::find(names, name);
  if (found == names.end())
    throw InputError("the {} must be one of {}, and not {}", what, fmt::join(names, ", "),
                     shown(name));
  return static_cast<Enum>(found - names.begin());
}

Outcome outcome_in(const Value& json) {
  Outcome outcome{
      static_cast<size_t>(json["context"].integer()),
      named<Outcome::End>(json["end"], {"done", "failed", "timed_out", "lost", "refused"}, "end"),
      json["value"], json["message"].text(), json["has_sent"].is_true()};
  if (const Value& seen = json["snapshot"]; seen.is_true()) {
    outcome.snapshot = {seen["state"], seen["fingerprint"].text(), seen["bookmark"].integer(),
                        seen["can_open"].is_true(), seen["is_as_loaded"].is_true()};
  }
  return outcome;
}

/// Over `sunward._agent.host.Host`.
class PythonHost : public Host {
 public:
  explicit PythonHost(nb::object host) : host_(std::move(host)) {}

  double now() override { return sunward::now(); }
  void start(const Job& job) override {
    constexpr std::array kWorks{"open", "look", "call"};
    call<void>("start", kWorks.at(static_cast<size_t>(job.work)), job.context, job.bookmark,
               job.tool ? job.tool->name : "", json_of(job.arguments));
  }
  std::optional<Outcome> wait(double seconds) override {
    const auto json = call<std::optional<std::string>>("wait", seconds);
    return json ? std::optional(outcome_in(parse_json(*json))) : std::nullopt;
  }
  void cancel(size_t context) override { call<void>("cancel", context); }
  std::string describe(size_t context) override { return call<std::string>("describe", context); }
  bool confirm(const std::string& text) override {
    return call<bool>("confirm", printable_lines(text));
  }
  void progress(const std::string& text) override { call<void>("progress", printable_lines(text)); }

 private:
  /// Whatever Python raises, Ctrl-C too, ends the task with a record of what it had done.
  template <class Result, class... Arguments>
  Result call(const char* method, const Arguments&... arguments) {
    const nb::gil_scoped_acquire gil;
    try {
      const nb::object result = host_.attr(method)(arguments...);
      if constexpr (!std::is_void_v<Result>) return nb::cast<Result>(result);
    } catch (const nb::python_error& error) {
      throw Error("{}", nb::cast<std::string>(host_.attr("explain")(error.value())));
    }
  }

  nb::object host_;
};

AgentOptions options_in(const Value& json) {
  const Value& llm = json["llm"];
  AgentOptions options{
      .llm = {llm["url"].text(), llm["model"].text(), llm["tokens"].integer(),
              llm["reply_tokens"].integer()},
      .planner = {static_cast<size_t>(json["candidates"].integer())},
      .schedule = {named<ScheduleOptions::Style>(
                       json["schedule"], {"auto", "serial", "parallel", "hedged"}, "schedule"),
                   static_cast<size_t>(json["contexts"].integer())},
      .limits = {json["steps"].integer(), json["calls"].integer(), json["seconds"].real()},
      .destruction = named<AgentOptions::Destruction>(json["destruction"],
                                                      {"refuse", "confirm", "allow"}, "policy")};
  options.llm.transcript = llm["transcript"].text();
  if (llm["temperature"].is_number()) options.llm.temperature = llm["temperature"].real();
  return options;
}

/// Gives its JSON and its text.
std::tuple<std::string, std::string> report_on(const std::string& source, const Toolset& tools,
                                               const Agent* estimator) {
  const double start = now();
  const Plan plan = check_plan(source, tools, tools.start);
  PlanReport report{plan.objection, plan.cost_seconds, now() - start};
  if (estimator != nullptr && !plan.objection) report.estimate = estimator->estimate(plan);
  return {json_text(report), terminal_text(report)};
}

/// True for a page action too, which has no conditions.
bool holds_after(const Toolset& tools, const std::string& name, const std::string& arguments,
                 const std::string& state) {
  const Tool* tool = tools.find(spelling_of(name));
  return tool == nullptr || !unmet(*tool, tool->post, parse_json(arguments), parse_json(state));
}

struct BoundAgent {
  BoundAgent(const std::string& name, const Toolset& tools, const Toolset& page_actions,
             const std::string& options, nb::object own_host)
      : host(std::move(own_host)),
        agent({name, tools, page_actions}, options_in(parse_json(options)), host) {}

  /// Gives the record's JSON, text and HTML.
  std::tuple<std::string, std::string, std::string> run(const std::string& task,
                                                        std::optional<std::string> plan,
                                                        const std::string& way, bool keeps_plan,
                                                        bool stays) {
    const Record record =
        agent.run({task, std::move(plan),
                   named<Task::Way>(way, {"compiled", "fresh", "stepwise", "by_hand"}, "way"),
                   keeps_plan, stays});
    return {json_text(record), terminal_text(record), html_text(page_of(record))};
  }

  PythonHost host;
  Agent agent;
};

}  // namespace
}  // namespace sunward::python::web

void sunward::python::bind_agent(nanobind::module_& module) {
  using namespace web;
  using ReleasesGil = nanobind::call_guard<nanobind::gil_scoped_release>;
  nanobind::module_ own = module.def_submodule("agent");
  nanobind::class_<agent::Toolset>(own, "Toolset")
      .def(nanobind::new_(
          [](const std::string& json) { return agent::read_tools(agent::parse_json(json)); }))
      .def("instructions", agent::planning_instructions)
      .def("holds_after", holds_after)
      .def(
          "check",
          [](const agent::Toolset& self, const std::string& source) {
            return report_on(source, self, nullptr);
          },
          ReleasesGil());
  const nanobind::arg any;
  nanobind::class_<BoundAgent>(own, "Agent")
      .def(nanobind::init<std::string, agent::Toolset, agent::Toolset, std::string,
                          nanobind::object>())
      .def(
          "estimate",
          [](const BoundAgent& self, const std::string& source) {
            return report_on(source, self.agent.tools(), &self.agent);
          },
          ReleasesGil())
      .def("run", &BoundAgent::run, any, nanobind::arg().none(), any, any, any, ReleasesGil())
      .def("context", [](const BoundAgent& self) { return self.agent.context(); });
}
