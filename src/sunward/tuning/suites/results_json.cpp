#include <nlohmann/json.hpp>

#include "sunward/tuning/suites/problem.h"
#include "sunward/tuning/suites/results.h"

namespace sunward::suites {
namespace {

#define SUNWARD_FIELD(name) visit(#name, result.name)

template <class Result, class Visit>
void workload_fields(Result& result, const Visit& visit) {
  SUNWARD_FIELD(name), SUNWARD_FIELD(status), SUNWARD_FIELD(cause), SUNWARD_FIELD(message);
  SUNWARD_FIELD(labels), SUNWARD_FIELD(warnings), SUNWARD_FIELD(parameters);
  SUNWARD_FIELD(checked_calls), SUNWARD_FIELD(max_error), SUNWARD_FIELD(max_relative_error);
  SUNWARD_FIELD(has_nan), SUNWARD_FIELD(has_inf), SUNWARD_FIELD(upstream_rule),
      SUNWARD_FIELD(upstream_passes);
  SUNWARD_FIELD(timing), SUNWARD_FIELD(seconds), SUNWARD_FIELD(baseline_seconds);
  SUNWARD_FIELD(speedup), SUNWARD_FIELD(speedup_low), SUNWARD_FIELD(speedup_high),
      SUNWARD_FIELD(conclusive);
  SUNWARD_FIELD(rounds), SUNWARD_FIELD(batch), SUNWARD_FIELD(crossing_share),
      SUNWARD_FIELD(device_seconds);
  SUNWARD_FIELD(flops), SUNWARD_FIELD(bytes);
  SUNWARD_FIELD(peak_flops_per_second), SUNWARD_FIELD(peak_bytes_per_second);
  SUNWARD_FIELD(bound_seconds), SUNWARD_FIELD(share_of_bound), SUNWARD_FIELD(sol_score),
      SUNWARD_FIELD(no_score);
  SUNWARD_FIELD(score_baseline), SUNWARD_FIELD(score_baseline_seconds),
      SUNWARD_FIELD(score_bound_seconds);
}

template <class Result, class Visit>
void problem_fields(Result& result, const Visit& visit) {
  SUNWARD_FIELD(problem), SUNWARD_FIELD(name), SUNWARD_FIELD(solution), SUNWARD_FIELD(baseline);
  SUNWARD_FIELD(machine), SUNWARD_FIELD(target), SUNWARD_FIELD(threads), SUNWARD_FIELD(cache);
  SUNWARD_FIELD(precision), SUNWARD_FIELD(sandboxed), SUNWARD_FIELD(timestamp);
  SUNWARD_FIELD(status), SUNWARD_FIELD(message), SUNWARD_FIELD(warnings);
}

#undef SUNWARD_FIELD

template <class Value>
Json written(const Value& value) {
  return value;
}
template <class Value>
Json written(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}
Json written(Status status) { return name_of(status); }

template <class Value>
void read_back(const Json& json, Value& value) {
  json.get_to(value);
}
template <class Value>
void read_back(const Json& json, std::optional<Value>& value) {
  if (!json.is_null()) value = json.get<Value>();
}
void read_back(const Json& json, Status& status) {
  status = parse_status(json.get<std::string>()).value_or(Status::runtime_error);
}

auto writer_to(Json& json) {
  return [&json](const char* key, const auto& value) { json[key] = written(value); };
}
auto reader_of(const Json& json) {
  return [&json](const char* key, auto& value) { read_back(json.at(key), value); };
}

std::string one_line(const Json& json) {
  return json.dump(-1, ' ', true, Json::error_handler_t::replace);
}

Json problem_json(const ProblemResult& result) {
  Json json;
  problem_fields(result, writer_to(json));
  json.update({{"seconds", written(result.mean_of(&WorkloadResult::seconds))},
               {"baseline_seconds", written(result.mean_of(&WorkloadResult::baseline_seconds))},
               {"bound_seconds", written(result.mean_of(&WorkloadResult::bound_seconds))},
               {"speedup", written(result.mean_of(&WorkloadResult::speedup))},
               {"share_of_bound", written(result.mean_of(&WorkloadResult::share_of_bound))},
               {"sol_score", written(result.sol_score())},
               {"workloads", Json::array()}});
  for (const WorkloadResult& workload : result.workloads) {
    Json& own = json["workloads"].emplace_back();
    workload_fields(workload, writer_to(own));
    own["definition"] = Json::parse(workload.definition);
  }
  return json;
}

/// Upstream's schema says which statuses have which parts.
Json evaluation_of(const ProblemResult& result, const WorkloadResult& workload) {
  Json evaluation{
      {"status", name_of(workload.status)},
      {"environment", {{"hardware", result.machine}, {"libs", {{"sunward", SUNWARD_VERSION}}}}},
      {"timestamp", result.timestamp},
      {"log", workload.message.value_or("")},
      {"correctness", nullptr},
      {"performance", nullptr}};
  if (workload.status == Status::passed || workload.status == Status::incorrect_numerical) {
    evaluation["correctness"] = {{"max_relative_error", workload.max_relative_error},
                                 {"max_absolute_error", workload.max_error},
                                 {"has_nan", workload.has_nan},
                                 {"has_inf", workload.has_inf},
                                 {"extra",
                                  {{"labels", workload.labels},
                                   {"timing", workload.timing},
                                   {"sol_score", written(workload.sol_score)}}}};
  }
  if (workload.status == Status::passed) {
    evaluation["performance"] = {{"latency_ms", 1e3 * workload.seconds.value()},
                                 {"reference_latency_ms", 1e3 * workload.baseline_seconds.value()},
                                 {"speedup_factor", workload.speedup.value()}};
  }
  return evaluation;
}

}  // namespace

std::string to_json(const ProblemResult& result) { return one_line(problem_json(result)); }

std::string to_json(const std::vector<ProblemResult>& suite) {
  const SuiteSummary summary = summarize(suite);
  Json json{{"count", summary.problems},
            {"passed", summary.passed},
            {"failed", summary.failed},
            {"flagged", summary.flagged},
            {"fast_p", Json::object()},
            {"speedup", written(summary.speedup)},
            {"share_of_bound", written(summary.share_of_bound)},
            {"sol_score", written(summary.sol_score)},
            {"problems", Json::array()}};
  for (const auto& [p, share] : summary.fast_p) json["fast_p"][fmt::format("{:g}", p)] = share;
  for (const ProblemResult& result : suite) json["problems"].push_back(problem_json(result));
  return one_line(json);
}

std::optional<ProblemResult> problem_result_from(std::string_view text) {
  try {
    const Json json = Json::parse(text);
    ProblemResult result;
    problem_fields(result, reader_of(json));
    for (const Json& workload : json.at("workloads")) {
      workload_fields(result.workloads.emplace_back(), reader_of(workload));
      result.workloads.back().definition = workload.at("definition").dump();
    }
    return result;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

std::string trace_lines(const ProblemResult& result) {
  std::string lines;
  for (const WorkloadResult& workload : result.workloads) {
    lines += one_line({{"definition", result.name},
                       {"workload", Json::parse(workload.definition)},
                       {"solution", result.solution},
                       {"evaluation", evaluation_of(result, workload)}}) +
             "\n";
  }
  return lines;
}

}  // namespace sunward::suites
