#include "sunward/tuning/suites/suite.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "sunward/core/base/cache.h"
#include "sunward/core/base/file_ending.h"
#include "sunward/core/base/hash.h"
#include "sunward/manifest.h"
#include "sunward/tuning/suites/bench.h"
#include "sunward/tuning/suites/solution.h"

namespace sunward::suites {
namespace {

bool is_problem_folder(const Path& path) {
  return std::filesystem::exists(path / "definition.json");
}

bool is_problem_file(const Path& path) {
  const std::string ending = ending_of(path);
  if (ending == ".py") return read_file(path).find("def get_inputs") != std::string::npos;
  return ending == ".onnx" || ending == ".pt2" || ending == ".graph" || ending == ".gemm";
}

/// With 2_x before 10_x.
std::vector<Path> entries_of(const Path& folder) {
  std::error_code missing;
  std::vector<Path> entries(std::filesystem::directory_iterator(folder, missing), {});
  std::erase_if(entries,
                [](const Path& path) { return path.filename().string().starts_with('.'); });
  std::ranges::sort(
      entries, [](const Path& a, const Path& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return entries;
}

void add_problems(const Path& folder, std::vector<Path>& problems) {
  for (const Path& path : entries_of(folder)) {
    if (!std::filesystem::is_directory(path) ? is_problem_file(path) : is_problem_folder(path)) {
      problems.push_back(path);
    } else if (std::filesystem::is_directory(std::filesystem::symlink_status(path))) {
      add_problems(path, problems);
    }
  }
}

bool is_solution(const Path& path) {
  const std::string ending = ending_of(path);
  return ending == ".py" || ending == ".json" || ending == ".tile" || target_of_solution(path);
}

/// NAME.py and the like, the artifact NAME, or NAME/solution*.
Path solution_named(const Path& folder, const std::string& name) {
  std::vector<Path> found;
  for (const Path& path : entries_of(folder)) {
    const bool is_folder = std::filesystem::is_directory(path);
    if ((is_folder ? path.filename() : path.stem()) == name && is_solution(path))
      found.push_back(path);
  }
  for (const Path& path : entries_of(folder / name)) {
    if (path.filename().string().starts_with("solution") && is_solution(path))
      found.push_back(path);
  }
  if (found.size() > 1)
    throw InputError("{} and {} solve the same problem; remove one", quote(found[0].string()),
                     quote(found[1].string()));
  return found.empty() ? Path() : found[0];
}

/// Changes when a file in it does.
std::string version_of(const Path& path) {
  if (path.empty()) return "";
  if (!std::filesystem::is_directory(path))
    return fmt::format("{} {};", path.string(),
                       std::filesystem::last_write_time(path).time_since_epoch().count());
  std::string all;
  for (const Path& entry : entries_of(path))
    all += std::filesystem::is_regular_file(entry) ? version_of(entry) : "";
  return all;
}

ProblemResult judge_job(Bench& bench, const SuiteJob& job) {
  try {
    return bench.judge(job.problem, job.solution);
  } catch (const UnusableProblem& error) {
    return unjudged(job.problem, Status::invalid_reference, error.what());
  } catch (const InputError& error) {
    return unjudged(job.problem, Status::compile_error, error.what());
  }
}

/// A folder with a file for each result.
class Journal {
 public:
  explicit Journal(const SuitePlan& plan) : plan_(plan) {
    const std::string run =
        fmt::format("{} {} {} {}", SUNWARD_VERSION, std::filesystem::current_path().string(),
                    plan.jobs.at(0).problem.string(), fmt::join(plan.flags, " "));
    folder_ = cache_folder(Path("suites") / fingerprint(run));
  }

  std::optional<ProblemResult> find(size_t job) const {
    return is_intact(file_of(job)) ? problem_result_from(read_file(file_of(job))) : std::nullopt;
  }
  void add(size_t job, const ProblemResult& result) const {
    store_in_cache(file_of(job), to_json(result));
  }
  void remove() const { std::filesystem::remove_all(folder_); }

 private:
  Path file_of(size_t job) const {
    return folder_ /
           fingerprint(version_of(plan_.jobs[job].problem) + version_of(plan_.jobs[job].solution));
  }

  const SuitePlan& plan_;
  Path folder_;
};

}  // namespace

bool is_suite(const Path& path) {
  return std::filesystem::is_directory(path) && !is_problem_folder(path);
}

std::vector<SuiteJob> find_jobs(const Path& folder, const Path& solutions) {
  std::vector<Path> problems;
  add_problems(folder, problems);
  if (problems.empty()) throw InputError("there is no problem under {}", quote(folder.string()));
  if (!solutions.empty() && !std::filesystem::is_directory(solutions))
    throw InputError("a folder of problems needs a folder of solutions, and {} is none",
                     quote(solutions.string()));
  std::vector<SuiteJob> jobs;
  for (const Path& problem : problems) {
    const Path place = solutions / problem.lexically_relative(folder).parent_path();
    const std::string name =
        std::filesystem::is_directory(problem) ? problem.filename() : problem.stem();
    jobs.push_back({problem, solutions.empty() ? Path() : solution_named(place, name)});
  }
  return jobs;
}

std::vector<ProblemResult> run_suite(const SuitePlan& plan, const Options& options) {
  const Journal journal(plan);
  std::vector<ProblemResult> results(plan.jobs.size());
  std::vector<size_t> pending;
  for (size_t job = 0; job < results.size(); ++job) {
    if (const auto earlier = journal.find(job)) {
      results[job] = *earlier;
    } else if (plan.jobs[job].solution.empty() && !options.optimize) {
      results[job] =
          unjudged(plan.jobs[job].problem, Status::compile_error, "there is no solution");
    } else {
      pending.push_back(job);
    }
  }
  size_t done = results.size() - pending.size();
  options.progress(
      fmt::format("{} of {} problems are left to judge", pending.size(), results.size()));
  const ReportJob report = [&](size_t job, const ProblemResult& result) {
    results[job] = result;
    results[job].problem = plan.jobs[job].problem;
    journal.add(job, results[job]);
    options.progress(fmt::format("{} of {}: {} {}", ++done, results.size(), name_of(result.status),
                                 quote(result.name)));
  };
  if (!plan.ray_address.empty()) {
    run_on_cluster(plan, pending, options, report);
  } else {
    Bench bench(options, true);
    for (const size_t job : pending) report(job, judge_job(bench, plan.jobs[job]));
  }
  journal.remove();
  return results;
}

}  // namespace sunward::suites
