// A MODEL that is not PyTorch's. Its reference and its baseline are Sunward's own untuned build.

#include <nlohmann/json.hpp>

#include "sunward/core/base/hash.h"
#include "sunward/core/graph/text.h"
#include "sunward/tuning/judge/graph_reference.h"
#include "sunward/tuning/judge/native_solution.h"
#include "sunward/tuning/optimize/optimize.h"
#include "sunward/tuning/suites/problem.h"

namespace sunward::suites {
namespace {

Json ports_json(const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const Port& port : ports)
    list.push_back({{"name", port.name}, {"type", numpy_name_of(port.type)}, {"shape", port.dims}});
  return list;
}

OptimizeOptions optimize_options(const GraphModel& model, const Options& options, Target target) {
  return {.threads = options.threads,
          .inputs = model.inputs,
          .should_stop = options.should_stop,
          .target = target,
          .tf32 = target == Target::cuda && options.precision != Precision::own,
          .is_timed = false,
          .is_proved = false};
}

class GraphProblem final : public Problem {
 public:
  GraphProblem(const Path& path, const Options& options)
      : options_(options), model_(options.load_graph(path)), built_(options.scratch) {
    name = path.stem();
    kind = "graph";
    baseline_name = "Sunward's untuned build";
    identity = fingerprint(print_graph(model_.graph, {.largest_constant = 0}));
    workloads = {{"default", R"({"uuid": "default", "axes": {}, "inputs": {}})"}};
  }

  Task select(size_t, bool) override {
    Task task{.reference = std::make_shared<GraphReference>(model_.graph, untuned(Target::cpu),
                                                            options_.threads, model_.inputs)};
    const auto& [inputs, parameters, outputs] = task.reference->signature();
    const Json ports{{"inputs", ports_json(inputs)},
                     {"parameters", ports_json(parameters)},
                     {"outputs", ports_json(outputs)},
                     {"arguments", std::vector<Json>(inputs.size(), Json::object())},
                     {"starts", Json::object()}};
    task.for_python = Json{{"case", ports}, {"kind", kind}, {"seed", 0}}.dump(
        -1, ' ', true, Json::error_handler_t::replace);
    return task;
  }

  GraphModel graph(bool) override { return model_; }

  Entry baseline_entry() const override { return native_entry(host(), options_.threads); }

  std::string baseline_recipe(const Task& task, bool) override {
    return artifact_recipe(untuned(host()), task.reference->signature(), options_.threads);
  }

 private:
  Target host() const { return host_for_artifact(options_.target); }

  /// Each of its kernels has been checked against the interpreter.
  Path untuned(Target target) const {
    Path folder = built_.path() / name_of(target);
    if (std::filesystem::create_directory(folder)) {
      OptimizeOptions options = optimize_options(model_, options_, target);
      options.budget = 0;
      options.direct = true;
      optimize(model_.graph, options, folder);
    }
    return folder;
  }

  const Options& options_;
  GraphModel model_;
  TemporaryFolder built_;
};

}  // namespace

std::unique_ptr<Problem> open_graph_problem(const Path& path, const Options& options) {
  return std::make_unique<GraphProblem>(path, options);
}

void build_artifact(const GraphModel& model, const Options& options, double budget,
                    const Path& folder) {
  OptimizeOptions own = optimize_options(model, options, options.target);
  own.budget = budget;
  own.is_timed = budget > 0;
  optimize(model.graph, own, folder);
}

}  // namespace sunward::suites
