#include <nlohmann/json.hpp>

#include "sunward/core/base/process.h"
#include "sunward/tuning/optimize/optimize.h"
#include "sunward/tuning/suites/bench.h"
#include "sunward/tuning/suites/python_worker.h"
#include "sunward/tuning/suites/suite.h"

namespace sunward::suites {
namespace {

std::optional<std::string> next_line(Dialogue& dialogue) {
  std::string line;
  for (char c = 0; dialogue.receive({&c, 1}); line.push_back(c)) {
    if (c == '\n') return line;
  }
  return std::nullopt;
}

}  // namespace

void run_on_cluster(const SuitePlan& plan, const std::vector<size_t>& jobs, const Options& options,
                    const ReportJob& report) {
  Json orders{{"address", plan.ray_address},
              {"options", plan.flags},
              {"on_gpu", options.target == Target::cuda},
              {"jobs", Json::array()}};
  for (const size_t job : jobs) {
    Json files{{"problem", plan.jobs[job].problem}};
    if (!options.optimize) files["solution"] = plan.jobs[job].solution;
    orders["jobs"].push_back({{"job", job}, {"files", files}});
  }
  const Path file = options.scratch / "cluster.json";
  write_file(file, orders.dump());
  std::vector<std::string> command = python_invocation("cluster", options).command;
  command.push_back(file);
  Dialogue driver(command);
  for (size_t done = 0; done < jobs.size(); ++done) {
    const std::optional<std::string> line = next_line(driver);
    if (options.should_stop()) throw Interrupted("interrupted");
    if (!line)
      throw Error("the cluster could not be used:\n{}", printable_lines(driver.finish().output));
    const Json answer = Json::parse(*line);
    const size_t job = answer.at("job");
    const auto result = problem_result_from(answer.value("result", Json()).dump());
    report(job, result.value_or(unjudged(
                    plan.jobs.at(job).problem, Status::runtime_error,
                    printable_lines(answer.value("error", "its result could not be read")))));
  }
  driver.finish();
}

}  // namespace sunward::suites
