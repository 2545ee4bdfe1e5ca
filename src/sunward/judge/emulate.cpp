#include <algorithm>

#include "sunward/base/error.h"
#include "sunward/base/process.h"
#include "sunward/judge/example_inputs.h"
#include "sunward/judge/judge.h"
#include "sunward/judge/runner.h"
#include "sunward/runtime/driver_source.h"

namespace sunward {
namespace {

constexpr std::string_view kMain =
#include "emulated_main.h.text"
    ;
constexpr int kBadIndex = 5;  // As in model.h.

/// A static program, which needs no libraries of the other architecture.
Path build_program(const Path& folder, const Program& program, const cpu::Toolchain& toolchain) {
  const WeightsFile weights = write_weights(folder / "weights", program.weights);
  std::vector<Path> objects = program.objects();
  write_file(folder / "main.cpp", kMain);
  for (const Path& source :
       {write_driver_source(folder, program, weights, "model"), folder / "main.cpp"}) {
    objects.push_back(Path(source).replace_extension(".o"));
    toolchain.compile_portable(source, objects.back());
  }
  toolchain.link(objects, folder / "program", {"-static"});
  return folder / "program";
}

}  // namespace

std::optional<Path> find_emulator(const Isa& isa) {
  if (isa.vector_bytes == 64) return std::nullopt;
  return find_program(isa.architecture == Architecture::aarch64 ? "qemu-aarch64" : "qemu-x86_64");
}

void Judge::verify_emulated(const Program& program, const Path& emulator) const {
  const TemporaryFolder folder;
  std::vector<std::string> command{emulator, "-cpu", "max",
                                   build_program(folder.path(), program, toolchain_),
                                   folder.path() / "weights"};
  const auto add_buffer = [&](std::string_view bytes) {
    command.push_back(folder.path() / std::to_string(command.size()));
    write_file(command.back(), bytes);
    return Path(command.back());
  };
  const auto not_numbers = [](int64_t bytes) { return std::string(bytes, '\xff'); };
  add_buffer({reinterpret_cast<const char*>(sizes_.data()), sizes_.size() * sizeof(int64_t)});
  const Path workspace = add_buffer(
      not_numbers(program.arena_bytes + (program.threads * program.scratch_bytes()) + 64));
  for (const Array& input : inputs_) {
    add_buffer({reinterpret_cast<const char*>(input.data()), input.bytes().size()});
  }
  std::vector<Path> output_files;
  output_files.reserve(program.outputs.size());
  for (const Port& port : ports_of(reference_, reference_.outputs))
    output_files.push_back(add_buffer(not_numbers(port.byte_size())));

  const CommandResult result = run_command(command);
  if (result.status == kBadIndex) throw_bad_index("the model");
  if (result.status != 0) {
    throw VerificationError("under {}, the kernels ended with status {}: {}", emulator.string(),
                            result.status, printable(result.output));
  }

  const MappedFile arena = map_file(workspace);
  std::vector<MappedFile> outputs;
  std::ranges::transform(output_files, std::back_inserter(outputs), map_file);
  const auto memory = [&](const Slot& slot) {
    return slot.space == Slot::Space::output ? outputs.at(slot.place).data.get()
                                             : arena.data.get() + slot.place;
  };
  Checker checker(reference_, steps_, inputs_);
  for (size_t step = 0; step < program.steps.size(); ++step) {
    const auto fault = checker.after_step(step, memory, /*check=*/true);
    if (fault) throw_wrong_step(program.steps[step], *fault);
  }
}

}  // namespace sunward
