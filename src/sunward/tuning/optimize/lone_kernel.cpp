#include "sunward/tuning/optimize/lone_kernel.h"

#include <algorithm>

#include "sunward/compiler/compile/artifact.h"
#include "sunward/compiler/compile/users_files.h"
#include "sunward/core/base/topology.h"
#include "sunward/core/tile/parser.h"
#include "sunward/core/tile/printer.h"
#include "sunward/tuning/optimize/setup.h"

namespace sunward {
namespace {

std::vector<SizeRange> ranges_in(const Program& program) {
  Graph interface;
  interface.symbols = program.symbols;
  for (const Tensor& input : program.inputs)
    interface.inputs.push_back(interface.add_tensor(input));
  return ranges_of(interface);
}

Program ports_of(const tile::Kernel& kernel, Step& step) {
  Program program;
  for (const auto& [name, range] : kernel.sizes) program.symbols.push_back({name, name, range});
  for (const tile::Buffer& buffer : std::span(kernel.buffers).first(kernel.parameter_count())) {
    const Tensor tensor{buffer.name, buffer.type, buffer.shape};
    const bool is_input = buffer.scope == tile::Scope::input;
    step.arguments.push_back(is_input ? Slot{Slot::Space::input, std::ssize(program.inputs)}
                                      : Slot{Slot::Space::output, std::ssize(program.outputs)});
    if (buffer.is_preloaded)
      program.states.push_back({program.inputs.size(), program.outputs.size(), true});
    if (is_input || buffer.is_preloaded) program.inputs.push_back(tensor);
    if (!is_input) program.outputs.push_back(tensor);
  }
  if (!kernel.sizes.empty()) step.arguments.push_back({Slot::Space::sizes});
  return program;
}

/// A kernel that fails, as on a bad index, if the table has a value outside the range.
tile::Kernel range_check(const tile::Kernel& user, const tile::Buffer& table, Range range) {
  const Axis place{"place", product(table.shape)};
  const Expr value = load(0, table.type, {place.index()});
  const Expr outside =
      apply(Op::bit_or, apply(Op::less, value, constant(table.type, Scalar{.integer = range.min})),
            apply(Op::less, constant(table.type, Scalar{.integer = range.max}), value));
  const Expr broken = load(1, table.type, {0});
  return {.buffers = {{"table", table.type, {place.extent}},
                      {"broken", table.type, {1}, tile::Scope::registers}},
          .body = {tile::Alloc{1}, tile::store(broken, constant(table.type, 0.0)),
                   tile::Operation{.reduce_axes = {{place}},
                                   .reducer = Reducer::max,
                                   .target = broken,
                                   .value = cast(outside, table.type)},
                   tile::store(broken, indirect_load(0, table.type, {0}, {0},
                                                     {cast(-broken, DType::i64)}))},
          .sizes = user.sizes};
}

/// A lookup is clamped to its range, so without these a value outside would go unnoticed.
void add_range_checks(Program& program, const tile::Kernel& kernel) {
  for (const auto& [name, range] : tile::tables_in(kernel.body)) {
    const auto input = std::ranges::find(program.inputs, name, &Tensor::name);
    input->values = ValueRange{range};
    const tile::Kernel check =
        range_check(kernel, *std::ranges::find(kernel.buffers, name, &tile::Buffer::name), range);
    const auto code = std::make_shared<CompiledKernel>(program.backend->compile(check));
    code->tile_text = tile::print_kernel(check);
    Step step{
        "range",
        code,
        {{Slot::Space::input, input - program.inputs.begin()}},
        fmt::format("{} has a value outside its range {}..{}", quote(name), range.min, range.max)};
    if (!kernel.sizes.empty()) step.arguments.push_back({Slot::Space::sizes});
    program.steps.push_back(std::move(step));
  }
}

}  // namespace

Program program_of(const tile::Kernel& kernel, const Backend& backend) {
  Step step{"kernel", std::make_shared<CompiledKernel>(backend.compile(kernel))};
  Program program = ports_of(kernel, step);
  program.backend = &backend;
  add_range_checks(program, kernel);
  program.steps.push_back(step);
  return program;
}

LoneKernel build_lone_kernel(const std::string& text, const Path& origin,
                             const OptimizeOptions& options, const Path& folder) {
  check_options(options);
  const Setup setup = make_setup(options, threads_for(options));
  const tile::Kernel kernel = tile::parse_kernel(text, origin, setup.hardware.lanes);
  const prove::CheckResult check = prove::check_unless_refuted(kernel, origin);
  Program program = program_of(kernel, *setup.backend);
  program.threads = setup.hardware.threads;
  const auto code = std::make_shared<CompiledKernel>(*program.steps.back().kernel);
  code->tile_text = text;
  program.steps.back().kernel = code;
  const std::vector<SizeRange> ranges = ranges_in(program);
  Manifest manifest = write_artifact(folder, program, options.prefix, TemporaryFolder().path());
  manifest.example_limits.resize(manifest.inputs.size());
  manifest.ranges = ranges;
  write_manifest(folder, manifest);
  record_generated_files(folder, {manifest.steps.back().file});
  return {check, program.threads, setup.runs_here};
}

}  // namespace sunward
