#include "sunward/tuning/optimize/edits.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "sunward/compiler/compile/artifact.h"
#include "sunward/compiler/prove/derive.h"
#include "sunward/core/tile/parser.h"
#include "sunward/core/tile/printer.h"

namespace sunward {
namespace {

std::vector<size_t> steps_named(const Compiler& compiler, const Build& build,
                                const std::string& name) {
  const auto layer_of = [&](size_t step) { return compiler.name_of(compiler.problem(step).group); };
  std::vector<std::vector<size_t>> found;
  for (const std::vector<size_t>& steps : steps_by_code(build)) {
    const auto is_file = [&](size_t step) {
      return kernel_file_name(step, layer_of(step)) == name;
    };
    if (std::ranges::any_of(steps, is_file)) return steps;
    if (std::ranges::count(steps, name, layer_of) > 0) found.push_back(steps);
  }
  if (found.size() == 1) return found[0];
  const size_t example = found.empty() ? 0 : found[0][0];
  throw InputError(
      "{} {}; name a kernel as its file in the artifact's kernels/ is named, such as {}",
      found.empty() ? "the model has no kernel" : "several kernels compute the layer", quote(name),
      quote(kernel_file_name(example, layer_of(example))));
}

/// A schedule decides how weights are packed.
Schedule schedule_of(const Problem& problem, const Edit& edit) {
  Schedule wanted{edit.kernel.schedule};
  if (wanted.knobs.empty()) return default_schedule(problem);
  if (is_reachable(problem, wanted)) return wanted;
  throw InputError(
      "{}: the `schedule` line is none that {} can have with these options; start from the "
      "kernel's file in an artifact that was built with them, and leave that line as it is",
      printable(edit.file.string()), quote(edit.name));
}

/// All that a caller relies on.
std::string interface_text(const tile::Kernel& kernel) {
  std::vector<std::string> parts;
  for (const auto& [name, range] : kernel.sizes)
    parts.push_back(fmt::format("size {} in {}..{}", name, range.min, range.max));
  for (const tile::Buffer& buffer : std::span(kernel.buffers).first(kernel.parameter_count())) {
    const char* written = buffer.is_preloaded ? "inout " : "out ";
    parts.push_back(fmt::format("{}{} x {}", buffer.scope == tile::Scope::input ? "" : written,
                                name_of(buffer.type), product(buffer.shape).text()));
  }
  return fmt::format("({})", fmt::join(parts, ", "));
}

void check_interface(const Edit& edit, const tile::Kernel& generated) {
  const std::string found = interface_text(edit.kernel);
  const std::string wanted = interface_text(generated);
  if (found == wanted) return;
  throw InputError("{} takes {}, but {} is given {}; keep the types and numbers of elements",
                   printable(edit.file.string()), found, quote(edit.name), wanted);
}

/// The edit with the model's tags and assertions in the place of its own, which may say anything.
tile::Kernel with_derived_invariants(const Edit& edit, const Problem& problem,
                                     ScheduledKernel scheduled) {
  scheduled.kernel = with_sizes(edit.kernel, scheduled.kernel.sizes);
  scheduled.kernel.invariants = prove::derive_invariants(problem, scheduled);
  scheduled.kernel = with_sizes(scheduled.kernel, edit.kernel.sizes);
  tile::for_each_statement(scheduled.kernel.body, [](tile::Statement& statement) {
    if (auto* operation = std::get_if<tile::Operation>(&statement)) operation->assertions.clear();
  });
  return std::move(scheduled.kernel);
}

/// It is proved only if it keeps both its own assertions and the model's.
prove::CheckResult verdict_on(const Edit& edit, const Problem& problem, ScheduledKernel scheduled) {
  const tile::Kernel kernel = with_derived_invariants(edit, problem, std::move(scheduled));
  if (tile::print_kernel(kernel) == tile::print_kernel(edit.kernel)) return edit.check;
  prove::CheckResult result = prove::check_kernel(kernel, prove::kDefaultSeconds);
  if (result.counterexample) {
    throw VerificationError("{}; that assertion follows from the model, whatever the file asserts",
                            result.counterexample->text(edit.file));
  }
  result.seconds += edit.check.seconds;
  return edit.check.verdict == prove::Verdict::proved ? result : edit.check;
}

}  // namespace

Edit edit_of(const std::string& name, const Path& file, const std::string& text, int64_t lanes) {
  Edit edit{name, file, text, tile::parse_kernel(text, file, lanes)};
  edit.check = prove::check_unless_refuted(edit.kernel, file);
  return edit;
}

std::vector<Edit> read_edits(const std::map<std::string, Path>& files, int64_t lanes) {
  std::vector<Edit> edits;
  edits.reserve(files.size());
  for (const auto& [name, file] : files)
    edits.push_back(edit_of(name, file, tile::read_kernel_text(file), lanes));
  return edits;
}

Build with_edit(Compiler& compiler, const Build& base, const std::vector<size_t>& steps,
                const Edit& edit) {
  const Problem problem = compiler.problem(steps[0]);
  const Schedule schedule = schedule_of(problem, edit);
  ScheduledKernel generated = build_kernel(problem, schedule);
  check_interface(edit, with_own_count_names(generated.kernel, problem.plan.graph));
  const prove::CheckResult verdict = verdict_on(edit, problem, std::move(generated));
  std::map<size_t, Schedule> changes;
  for (const size_t step : steps) changes[step] = schedule;
  Build build = compiler.with(base, changes, {});
  auto code = std::make_shared<CompiledKernel>(compiler.backend().compile(edit.kernel));
  code->tile_text = edit.text;
  for (const size_t step : steps) {
    build[step].code = code;
    build[step].edit = verdict;
  }
  return build;
}

Build with_edits(Compiler& compiler, const Build& base, const std::vector<Edit>& edits) {
  Build build = base;
  for (const Edit& edit : edits) {
    const std::vector<size_t> steps = steps_named(compiler, base, edit.name);
    if (build[steps[0]].edit)
      throw InputError("{} names a kernel that another file replaces; give one", quote(edit.name));
    build = with_edit(compiler, build, steps, edit);
  }
  return build;
}

}  // namespace sunward
