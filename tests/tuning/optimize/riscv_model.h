#pragma once

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "sunward/compiler/compile/artifact.h"
#include "sunward/compiler/compile/compile_module.h"
#include "sunward/compiler/compile/compiler.h"
#include "sunward/compiler/target/cpu/toolchain.h"
#include "sunward/core/base/process.h"
#include "sunward/tuning/optimize/setup.h"
#include "support/wander.h"
#include "tuning/optimize/compiled.h"

namespace sunward {

constexpr std::array kModelledCores{"spacemit-x60", "sifive-x280", "sifive-p670"};

inline const Setup& riscv_setup(size_t core) {
  use_temporary_home();
  static std::map<size_t, Setup> setups;
  core %= kModelledCores.size();
  if (!setups.contains(core)) setups.emplace(core, rvv_setup({.cpu = kModelledCores[core]}, 2));
  return setups.at(core);
}

/// For one of the cores, with each schedule `steps` random steps from the default.
inline Program riscv_program(const Graph& graph, size_t core = 0, int steps = 0) {
  const Plan plan = make_plan(graph, 1);
  Hardware hardware = riscv_setup(core).hardware;
  hardware.ignores_caches = false;
  Compiler compiler(plan, hardware, *riscv_setup(core).backend);
  std::mt19937 random(core);
  std::map<size_t, Schedule> schedules;
  for (size_t group = 0; group < plan.groups.size(); ++group) {
    schedules[group] = cases::wander(compiler.problem(group), steps, random);
  }
  return compiler.assemble(compiler.with(Build(plan.groups.size()), schedules, {}));
}

/// A build for RISC-V as an artifact, which a small program calls under QEMU as a user's would.
class RiscvModel {
 public:
  /// QEMU's log names only the functions of the program itself.
  enum class Linking : uint8_t { library, whole_program };

  explicit RiscvModel(const Program& program, Linking linking = Linking::library)
      : program_(program) {
    write_artifact(file(""), program, "model", file(""));
    const cpu::Toolchain& toolchain = program.backend->toolchain();
    std::vector<Path> objects{file("model.so")};
    if (linking == Linking::whole_program) {
      objects = objects_of(program.kernels(), Target::rvv);
      objects.push_back(file("driver.o"));
    }
    objects.push_back(main_object(toolchain));
    toolchain.link(objects, file("main"), {linking == Linking::library ? "-pie" : "-static"});
  }

  /// One entry of a module that has been compiled with the prefix "model".
  RiscvModel(const Path& module, const ModuleEntry& entry)
      : program_{.symbols = entry.graph.symbols} {
    for (const TensorId id : entry.graph.outputs)
      program_.outputs.push_back(entry.graph.tensor(id));
    std::filesystem::copy(module, file(""));
    write_file(file("main.cpp"), fmt::format("#define ENTRY \"{}\"\n{}", entry.name, kMain));
    const cpu::Toolchain& toolchain = riscv_setup(0).backend->toolchain();
    toolchain.compile_portable(file("main.cpp"), file("main.o"));
    toolchain.link({file("model.so"), file("main.o")}, file("main"), {"-pie"});
  }

  /// QEMU's name for a core with vectors of this length, which spoils every lane that it may.
  static std::string core_with(int bits) {
    return fmt::format("rv64,v=true,vext_spec=v1.0,vlen={},rvv_ta_all_1s=true,rvv_ma_all_1s=true",
                       bits);
  }

  /// The outputs are left in `outputs`.
  CommandResult call(const std::vector<std::string>& qemu_options, const std::vector<Array>& inputs,
                     const Dims& sizes, std::vector<Array>& outputs) const {
    std::vector<std::string> command{"qemu-riscv64", "-L", "/usr/riscv64-linux-gnu"};
    command.insert(command.end(), qemu_options.begin(), qemu_options.end());
    command.insert(command.end(), {file("main"), file("weights.safetensors")});
    const auto pass = [&](const void* data, size_t bytes) {
      command.push_back(file(std::to_string(command.size())));
      write_file(command.back(), {static_cast<const char*>(data), bytes});
    };
    pass(sizes.data(), sizes.size() * sizeof(int64_t));
    for (const Array& input : inputs) pass(input.data(), input.byte_size());
    size_t next = command.size();
    outputs.clear();
    for (const Port& port : ports_at(program_.outputs, values_of(program_.symbols, sizes))) {
      const std::string not_numbers(port.byte_size(), '\xff');
      pass(not_numbers.data(), not_numbers.size());
      outputs.emplace_back(port.type, port.dims);
    }
    CommandResult result = run_command(command);
    for (const Array& output : outputs) {
      std::ranges::copy(read_file(command[next++]), reinterpret_cast<char*>(output.data()));
    }
    return result;
  }

  std::vector<Array> run(int bits, const std::vector<Array>& inputs, const Dims& sizes = {}) const {
    std::vector<Array> outputs;
    const CommandResult result = call({"-cpu", core_with(bits)}, inputs, sizes, outputs);
    constexpr int kBadIndex = 5;  // As in model.h.
    if (result.status == kBadIndex) throw InputError("an index is out of range");
    EXPECT_EQ(result.status, 0) << "at VLEN " << bits << ": " << result.output;
    return outputs;
  }

 private:
  /// `main WEIGHTS SIZES INPUT... OUTPUT...`. Each buffer ends where an unmapped page starts.
  static constexpr std::string_view kMain = R"(
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include "model.h"

static void* fenced(size_t bytes) {
  const size_t room = (bytes / 4096 + 1) * 4096;
  char* start = (char*)mmap(0, room + 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(start, room, PROT_READ | PROT_WRITE);
  return (char*)memset(start, 0xff, room) + room - bytes;
}

int main(int count, char** paths) {
  model_instance* model;
  if (const int status = model_create(paths[1], 0, &model)) return status;
#ifdef ENTRY
  if (const int status = model_select(model, ENTRY, &model)) return status;
#endif
  void* buffers[64];
  int files[64];
  size_t bytes[64], inputs, outputs, workspace;
  for (int i = 2; i < count; ++i) {
    bytes[i] = lseek(files[i] = open(paths[i], O_RDWR), 0, SEEK_END);
    pread(files[i], buffers[i] = fenced(bytes[i]), bytes[i], 0);
  }
  const int64_t* sizes = (const int64_t*)buffers[2];
  model_count_tensors(model, &inputs, &outputs);
  model_workspace_size(model, sizes, &workspace);
  const int status =
      model_run(model, sizes, buffers + 3, buffers + 3 + inputs, fenced(workspace), workspace, 0);
  for (int i = 3 + inputs; i < count; ++i) pwrite(files[i], buffers[i], bytes[i], 0);
  return status;
}
)";

  Path main_object(const cpu::Toolchain& toolchain) const {
    static const TemporaryFolder shared;
    Path object = shared.path() / "main.o";
    if (std::filesystem::exists(object)) return object;
    write_file(file("main.cpp"), kMain);
    toolchain.compile_portable(file("main.cpp"), object);
    return object;
  }

  Path file(const std::string& name) const { return folder_.path() / name; }

  Program program_;
  TemporaryFolder folder_;
};

}  // namespace sunward
