#include "sunward/compiler/compile/artifact.h"
#include "sunward/core/base/process.h"
#include "sunward/core/tile/parser.h"
#include "sunward/tuning/optimize/lone_kernel.h"
#include "sunward/tuning/optimize/setup.h"
#include "sunward/tuning/suites/solution.h"

namespace sunward::suites {
namespace {

/// Any shape of as many elements views the same memory.
void view_as(std::vector<Tensor>& tensors, const std::vector<Port>& ports) {
  for (size_t i = 0; i < std::min(tensors.size(), ports.size()); ++i) {
    if (element_count(ports[i].dims) == element_count(to_dims(tensors[i].shape)))
      tensors[i] = {ports[i].name, tensors[i].type, to_shape(ports[i].dims)};
  }
}

/// The kernel reads the problem's inputs in order, and then its parameters.
Program solution_program(const tile::Kernel& kernel, const Signature& signature,
                         const Backend& backend) {
  if (!kernel.sizes.empty())
    throw InputError("a solution has fixed sizes; remove the `size` lines");
  if (std::ranges::any_of(kernel.buffers, &tile::Buffer::is_preloaded))
    throw InputError("a solution's outputs start empty; write `out` for `inout`");
  std::vector<Port> readable = signature.inputs;
  readable.insert(readable.end(), signature.parameters.begin(), signature.parameters.end());
  Program program = program_of(kernel, backend);
  program.steps.back().name = "solution";
  view_as(program.inputs, readable);
  view_as(program.outputs, signature.outputs);
  return program;
}

}  // namespace

void build_tile_artifact(const Path& file, const Signature& signature, const Options& options,
                         const Path& folder) {
  const auto build = [&] {
    const Setup setup = make_setup({.target = options.target}, options.threads);
    Program program =
        solution_program(tile::parse_kernel(read_source(file), file, setup.hardware.lanes),
                         signature, *setup.backend);
    program.threads = options.threads;
    const TemporaryFolder objects(options.scratch);
    Manifest manifest = write_artifact(folder, program, "solution", objects.path());
    manifest.example_limits.resize(manifest.inputs.size());
    write_manifest(folder, manifest);
    return std::string();
  };
  // Unrolling can make a few lines take any time.
  const ChildResult result = run_in_child(build, options.limits.seconds);
  if (result.end == ChildResult::End::timed_out) throw InputError("it takes too long to compile");
  if (result.end != ChildResult::End::returned)
    throw InputError("its compilation ended with {}", result.text);
}

}  // namespace sunward::suites
