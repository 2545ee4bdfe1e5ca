#include "sunward/tuning/optimize/tunables.h"

#include <fmt/format.h>

#include "sunward/analysis/profile/causes.h"
#include "sunward/core/base/hash.h"
#include "sunward/tuning/optimize/tile_traffic.h"

namespace sunward {
namespace {

std::array<double, 3> shape_for_state(const Problem& problem, const Work& work) {
  if (const auto sizes = product_sizes(problem))
    return {static_cast<double>(sizes->batch * sizes->rows), static_cast<double>(sizes->columns),
            static_cast<double>(sizes->depth)};
  const double elements = std::max(static_cast<double>(work.bytes_written) / 4, 1.0);
  return {std::round(elements), std::ceil(static_cast<double>(work.bytes_read + 1) / elements),
          std::ceil((work.flops() + 1) / elements)};
}

}  // namespace

knowledge::Place place_of(const Setup& setup, Timing timing) {
  const std::string name = setup.machine ? setup.machine->name : setup.name;
  return {setup.hardware.device ? "simt" : "simd",
          fmt::format("{} {}", name_of(setup.backend->target()), setup.backend->instruction_set()),
          fmt::format("{}, {}, {} threads, {}", name, setup.backend->instruction_set(),
                      setup.hardware.threads, name_of(timing))};
}

std::vector<Tunable> tunables_of(const Compiler& compiler, const Build& build,
                                 const std::vector<double>& seconds, const BuiltBounds& bounds,
                                 const Setup& setup, Timing timing) {
  profile::ArtifactWork work = bounds.work(build);
  const profile::Surroundings run{
      .machine = setup.machine,
      .run_bytes = static_cast<double>(bounds.direct().work.bytes_read),
      .on_gpu = setup.hardware.device && !setup.hardware.device->is_cpu};
  std::vector<Tunable> tunables;
  for (const std::vector<size_t>& steps : steps_by_code(build)) {
    const BuiltKernel& kernel = build[steps[0]];
    if (kernel.edit) continue;
    Tunable tunable{{.schedule = kernel.schedule, .tried = {kernel.schedule.text()}}, steps};
    for (const size_t step : steps) {
      tunable.seconds += seconds[step];
      if (setup.machine) tunable.bound += bounds.of_step(build, step).seconds;
    }
    const Problem problem = compiler.problem(steps[0]);
    profile::Observation& observed = work.steps[steps[0]];
    observed.seconds = tunable.seconds / static_cast<double>(steps.size());
    tunable.state = {.place = place_of(setup, timing),
                     .kernel = fingerprint(kernel.code->tile_text).substr(0, 20),
                     .family = std::string(name_of(problem.group.family)),
                     .cause = std::string(name_of(profile::diagnose(observed, run).cause)),
                     .shape = shape_for_state(problem, bounds.of_step(build, steps[0]).work),
                     .gap = tunable.bound > 0 ? tunable.seconds / tunable.bound : 0};
    tunables.push_back(std::move(tunable));
  }
  return tunables;
}

std::vector<knowledge::Move> moves_from(const Problem& problem, const Schedule& current) {
  const std::optional<ProductSizes> sizes = product_sizes(problem);
  std::vector<knowledge::Move> moves;
  for (const Schedule& schedule : neighbours(problem, current)) {
    if (std::ranges::count(moves, schedule, &knowledge::Move::schedule) > 0) continue;
    moves.push_back({schedule, sizes ? modelled_cycles(*sizes, problem.hardware, schedule) /
                                           modelled_cycles(*sizes, problem.hardware, current)
                                     : 1});
  }
  return moves;
}

}  // namespace sunward
