#include "sunward/tuning/optimize/kernel_reports.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace sunward {

KernelReport describe_kernel(const Graph& model, const Group& group, const BuiltKernel& built,
                             const Manifest::Launch& launch) {
  KernelReport kernel{.name = launch.name,
                      .family = std::string(name_of(group.family)),
                      .schedule = built.schedule.text(),
                      .file = launch.file,
                      .threads = built.code->source.threads,
                      .shared_bytes = built.code->source.shared_bytes,
                      .resources = built.code->resources,
                      .is_edited = built.edit.has_value()};
  std::set<LayerId> layers;
  for (const Stage& stage : group.stages)
    layers.insert(stage.node.layers.begin(), stage.node.layers.end());
  for (const LayerId id : layers) {
    kernel.layers.push_back(model.layers[id].name);
    kernel.operations += (kernel.operations.empty() ? "" : "+") + model.layers[id].operation;
  }
  return kernel;
}

void report_proofs(const Build& build, const std::vector<std::optional<prove::CheckResult>>& proofs,
                   OptimizeResult& result) {
  for (const std::vector<size_t>& steps : steps_by_code(build)) {
    const std::optional<prove::CheckResult>& proof = proofs[steps[0]];
    if (!proof) continue;
    for (const size_t step : steps) {
      result.kernels[step].verdict = name_of(proof->verdict);
      result.kernels[step].check_seconds = proof->seconds;
    }
    const std::string file = result.kernels[steps[0]].file + ".tile";
    if (proof->counterexample)
      result.warnings.push_back("the checker refuted " + proof->counterexample->text(file));
    if (build[steps[0]].edit && proof->verdict == prove::Verdict::unknown)
      result.warnings.push_back(fmt::format("{} is not proved: {}", file, proof->reason));
  }
}

void warn_of_scalar_code(const Build& build, OptimizeResult& result) {
  const auto is_scalar = [](const BuiltKernel& kernel) { return kernel.code->is_partly_scalar; };
  const auto first = std::ranges::find_if(build, is_scalar);
  if (first == build.end()) return;
  result.warnings.push_back(
      fmt::format("{} of {} kernels, first {}, have scalar loops: a type, function or access has "
                  "no vector form",
                  std::ranges::count_if(build, is_scalar), build.size(),
                  quote(result.kernels[first - build.begin()].name)));
}

}  // namespace sunward
