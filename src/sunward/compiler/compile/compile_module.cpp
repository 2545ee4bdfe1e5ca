#include "sunward/compiler/compile/compile_module.h"

#include <algorithm>
#include <deque>
#include <set>

#include "sunward/compiler/compile/artifact.h"
#include "sunward/compiler/compile/batch_invariance.h"
#include "sunward/compiler/compile/example_inputs.h"
#include "sunward/compiler/compile/packing.h"
#include "sunward/compiler/compile/proofs.h"
#include "sunward/compiler/compile/shared_weights.h"
#include "sunward/compiler/compile/stacks.h"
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
  for (const auto& [name, graph, batch, stacked] : entries) {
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

/// Entries often have the same kernels, as the layers of a decoder do. Each is proved once.
class Proofs {
 public:
  explicit Proofs(const ModuleOptions& options) : options_(options) {}

  /// `variants` says which steps of the build are those.
  void add(const Compiler& compiler, Build& build, const std::string& entry,
           const std::map<size_t, FewRows>& variants = {}) {
    const Build given = build;
    std::vector<size_t> fresh;
    for (const std::vector<size_t>& steps : steps_by_code(build)) {
      if (!annotated_.contains(build[steps[0]].code.get())) fresh.push_back(steps[0]);
    }
    const auto results =
        options_.is_proved
            ? prove_build(compiler, build, options_.should_stop, /*is_patient=*/true, fresh)
            : std::vector<std::optional<prove::CheckResult>>(build.size());
    for (const size_t step : fresh) {
      annotated_[given[step].code.get()] = build[step].code;
      const std::string name =
          kernel_file_name(step, compiler.name_of(compiler.problem(step).group)) +
          (variants.contains(step) ? variant_suffix(variants.at(step)) : "");
      count(results[step], Path("kernels") / entry / (name + ".tile"));
    }
    for (size_t step = 0; step < build.size(); ++step)
      build[step].code = annotated_.at(given[step].code.get());
  }

  CompileResult report;

 private:
  void count(const std::optional<prove::CheckResult>& result, const Path& file) {
    ++report.kernels;
    if (!result) return;
    if (result->counterexample) throw VerificationError("{}", result->counterexample->text(file));
    if (result->verdict == prove::Verdict::proved) {
      ++report.proved;
    } else {
      report.unproved.push_back(fmt::format("{}: {}", file.string(), result->reason));
    }
  }

  const ModuleOptions& options_;
  std::map<const CompiledKernel*, std::shared_ptr<const CompiledKernel>> annotated_;
};

bool have_same_arguments(const BuiltKernel& a, const BuiltKernel& b) {
  return std::ranges::equal(a.arguments, b.arguments, [](const Argument& x, const Argument& y) {
    if (x.packing && y.packing) return same_packing(*x.packing, *y.packing);
    return !x.packing && !y.packing && x.tensor == y.tensor && x.offset == y.offset;
  });
}

/// Builds and proves each step's kernels for few rows. `plain` is as the compiler gave it.
void add_variants(Program& program, Compiler& compiler, const Build& plain, Proofs& proofs,
                  const std::function<bool()>& stop) {
  struct Round {
    std::map<size_t, FewRows> when;
    std::map<size_t, Schedule> schedules;
  };
  std::map<size_t, Round> rounds;
  for (size_t step = 0; step < plain.size(); ++step) {
    size_t round = 0;
    for (const auto& [when, schedule] : schedules_for_few_rows(compiler.problem(step))) {
      rounds[round].when[step] = when;
      rounds[round++].schedules[step] = schedule;
    }
  }
  for (const auto& [number, round] : rounds) {
    Build build = compiler.with_code(plain, round.schedules, stop);
    proofs.add(compiler, build, program.entry, round.when);
    for (const auto& [step, when] : round.when) {
      if (!have_same_arguments(build[step], plain[step]))
        throw Error("the variants of {} differ in their arguments",
                    quote(program.steps[step].name));
      program.steps[step].variants.push_back({when, build[step].code});
    }
  }
}

bool have_common_weight(const std::vector<ModuleEntry>& entries) {
  std::map<std::string, const ModuleEntry*> owners;
  for (const ModuleEntry& entry : entries) {
    for (const Tensor& tensor : entry.graph.tensors) {
      if (tensor.data && !tensor.name.empty() &&
          owners.try_emplace(tensor.name, &entry).first->second != &entry)
        return true;
    }
  }
  return false;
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
  Proofs proofs(options);
  Compiler::Codes codes;
  SharedWeights weights;
  StackWriter stacks;
  std::deque<Program> programs;
  std::vector<const Program*> all;
  for (ModuleEntry& entry : entries) {
    ranges_of(entry.graph);  // It refuses a size that no call could tell.
    weights.adopt_names(entry.graph);
    if (entry.stacked > 0) add_item_count(entry.graph, entry.stacked);
    const Plan plan = plan_for(entry.graph, hardware);
    Compiler compiler(plan, hardware, backend, std::move(codes));
    const Build plain = compiler.initial_code(options.should_stop);
    Build build = plain;
    proofs.add(compiler, build, entry.name);
    const auto place_of = [&](const BuiltKernel& kernel, size_t argument) {
      return weights.place_of(plan.graph, kernel.arguments[argument]);
    };
    Program& program =
        programs.emplace_back(entry.stacked > 0 ? stacks.assemble(entry.name, entry.graph, plan,
                                                                  compiler, build, place_of)
                                                : compiler.assemble(build, place_of));
    program.entry = entry.name;
    add_variants(program, compiler, plain, proofs, options.should_stop);
    codes = compiler.codes();
    all.push_back(&program);
  }
  stacks.write(folder);
  const WeightsFile file = weights.write(folder / "weights.safetensors");
  proofs.report.weight_bytes = file.bytes;
  std::vector<Manifest> manifests =
      write_entries(folder, all, file, options.prefix, TemporaryFolder().path());
  for (size_t i = 0; i < entries.size(); ++i) complete(manifests[i], entries[i]);
  write_module_manifest(folder, manifests);
  return proofs.report;
}

}  // namespace

CompileResult compile_module(std::vector<ModuleEntry> entries, const Backend& backend,
                             Hardware hardware, const ModuleOptions& options, const Path& folder) {
  check_entries(entries, options);
  const bool declares = std::ranges::any_of(
      entries, [](const ModuleEntry& own) { return !own.batch_invariant.empty(); });
  hardware.shares_weights = have_common_weight(entries);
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
