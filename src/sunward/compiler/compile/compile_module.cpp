#include "sunward/compiler/compile/compile_module.h"

#include <algorithm>
#include <deque>
#include <set>

#include "sunward/compiler/compile/artifact.h"
#include "sunward/compiler/compile/batch_invariance.h"
#include "sunward/compiler/compile/example_inputs.h"
#include "sunward/compiler/compile/proofs.h"
#include "sunward/compiler/compile/shared_weights.h"
#include "sunward/compiler/compile/users_files.h"
#include "sunward/compiler/compile/workload.h"
#include "sunward/core/graph/passes.h"
#include "sunward/module.h"

namespace sunward {
namespace {

void check_entries(const std::vector<ModuleEntry>& entries, const ModuleOptions& options) {
  check_prefix(options.prefix);
  if (entries.empty()) throw InputError("a module needs an entry");
  std::set<std::string> names;
  for (const auto& [name, graph, batch] : entries) {
    if (name != prefix_from(name))
      throw InputError(
          "the entry {} must be named by a letter and then letters, digits or underscores",
          quote(name));
    if (!names.insert(name).second) throw InputError("two entries are named {}", quote(name));
    validate(graph);
    if (batch.empty()) continue;
    check_batch_dimensions(graph, batch);
    if (!options.runs_here)
      throw InputError(
          "this computer cannot run the entry {} to test its batch invariance; declare none",
          quote(name));
  }
}

void add_proofs(const Compiler& compiler, Build& build, const std::string& entry,
                const ModuleOptions& options, CompileResult& report) {
  const auto results = options.is_proved
                           ? prove_build(compiler, build, options.should_stop, /*is_patient=*/true)
                           : std::vector<std::optional<prove::CheckResult>>(build.size());
  for (const std::vector<size_t>& steps : steps_by_code(build)) {
    ++report.kernels;
    const std::optional<prove::CheckResult>& result = results[steps[0]];
    if (!result) continue;
    const Path file =
        Path("kernels") / entry /
        (kernel_file_name(steps[0], compiler.name_of(compiler.problem(steps[0]).group)) + ".tile");
    if (result->counterexample) throw VerificationError("{}", result->counterexample->text(file));
    if (result->verdict == prove::Verdict::proved) {
      ++report.proved;
    } else {
      report.unproved.push_back(fmt::format("{}: {}", file.string(), result->reason));
    }
  }
}

void complete(Manifest& manifest, const ModuleEntry& entry) {
  manifest.ranges = ranges_of(entry.graph);
  manifest.example_limits = example_limits(at_sizes_of(entry.graph, {}));
  manifest.batch_invariant = entry.batch_invariant;
}

/// It takes the graphs, so that their weights have been freed when it returns.
CompileResult write_module(std::vector<ModuleEntry> entries, const Backend& backend,
                           const Hardware& hardware, const ModuleOptions& options,
                           const Path& folder) {
  CompileResult report;
  SharedWeights weights;
  std::deque<Program> programs;
  std::vector<const Program*> all;
  for (ModuleEntry& entry : entries) {
    ranges_of(entry.graph);  // It refuses a size that no call could tell.
    weights.adopt_names(entry.graph);
    const Plan plan = plan_for(entry.graph, hardware);
    Compiler compiler(plan, hardware, backend);
    Build build = compiler.initial_code(options.should_stop);
    add_proofs(compiler, build, entry.name, options, report);
    Program& program = programs.emplace_back(
        compiler.assemble(build, [&](const BuiltKernel& kernel, size_t argument) {
          return weights.place_of(plan.graph, kernel.arguments[argument]);
        }));
    program.entry = entry.name;
    all.push_back(&program);
  }
  const WeightsFile file = weights.write(folder / "weights.safetensors");
  report.weight_bytes = file.bytes;
  std::vector<Manifest> manifests =
      write_entries(folder, all, file, options.prefix, TemporaryFolder().path());
  for (size_t i = 0; i < entries.size(); ++i) complete(manifests[i], entries[i]);
  write_module_manifest(folder, manifests);
  return report;
}

}  // namespace

CompileResult compile_module(std::vector<ModuleEntry> entries, const Backend& backend,
                             Hardware hardware, const ModuleOptions& options, const Path& folder) {
  check_entries(entries, options);
  const bool declares = std::ranges::any_of(
      entries, [](const ModuleEntry& own) { return !own.batch_invariant.empty(); });
  hardware.shares_weights = entries.size() > 1;
  StagedArtifact staged(folder);
  CompileResult report =
      write_module(std::move(entries), backend, hardware, options, staged.path());
  if (declares) {
    const Module module(staged.path());
    for (const std::string& name : module.entry_names()) test_batch_invariance(module.entry(name));
  }
  record_generated_files(staged.path(), {});
  staged.publish();
  return report;
}

}  // namespace sunward
