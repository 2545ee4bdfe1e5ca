#include "sunward/compile.h"

#include "sunward/app/api/load_model.h"
#include "sunward/compiler/compile/compile_module.h"
#include "sunward/compiler/compile/shared_weights.h"
#include "sunward/compiler/target/cpu/backend.h"
#include "sunward/tuning/optimize/setup.h"

namespace sunward {
namespace {

/// A CPU's usual setup measures its ceilings, which only bounds need.
Setup setup_without_probes(const OptimizeOptions& options) {
  const int threads = threads_for(options);
  if (options.target != Target::cpu || find_isa(options.cpu).architecture == Architecture::riscv64)
    return make_setup(options, threads);
  const Isa& isa = find_isa(options.cpu);
  return {.backend = std::make_unique<cpu::Backend>(isa),
          .hardware = cpu_hardware(isa, threads),
          .runs_here = host_runs(isa)};
}

}  // namespace

CompileResult compile(const std::vector<EntrySource>& entries, const CompileOptions& options,
                      const Path& folder) {
  const OptimizeOptions asked{.budget = 0,
                              .threads = options.threads,
                              .cpu = options.cpu,
                              .prefix = options.prefix,
                              .target = options.target,
                              .arch = options.arch};
  check_options(asked);
  OptimizeOptions target = asked;
  std::vector<ModuleEntry> graphs;
  SharedWeights named;
  for (const EntrySource& entry : entries) {
    graphs.push_back(
        {entry.name, load_model({.file = entry.model, .dims = entry.dims}, Purpose::optimize).graph,
         entry.batch_invariant});
    named.adopt_names(graphs.back().graph);  // So that a second copy does not stay in memory.
    // An extension for bf16 has that for integers too.
    const OptimizeOptions own = with_instructions_for(graphs.back().graph, asked);
    if (own.cpu != asked.cpu && !find_isa(target.cpu).narrow.has_bf16_dots) target = own;
  }
  named = {};
  const Setup setup = setup_without_probes(target);
  return compile_module(std::move(graphs), *setup.backend, setup.hardware,
                        {options.prefix, options.is_proved, setup.runs_here, options.should_stop},
                        folder);
}

}  // namespace sunward
