#include <fmt/format.h>

#include "sunward/analysis/measure/host_machine.h"
#include "sunward/compiler/target/rvv/backend.h"
#include "sunward/core/base/process.h"
#include "sunward/core/base/topology.h"
#include "sunward/tuning/optimize/setup.h"

namespace sunward {

Setup rvv_setup(const OptimizeOptions& options, int threads) {
  const rvv::Core core = rvv::find_core(options.cpu);
  const Isa& isa = find_isa("rv64gcv");
  Setup setup{.backend = std::make_unique<rvv::Backend>(core, threads),
              .hardware = {.lanes = core.lanes(),
                           .registers = isa.vector_registers,
                           .l2_bytes = core.l2_bytes,
                           .threads = threads,
                           .scalable = true,
                           .ignores_caches = !host_runs(isa)},
              .name = std::string(core.has_model() ? core.name : ""),
              .runs_here = host_runs(isa)};
  if (setup.runs_here) {
    setup.hardware.l2_bytes = host_topology().l2_bytes;
    setup.machine = host_machine(threads);
  } else if (const auto qemu = find_program("qemu-riscv64")) {
    // Lanes that the manual lets a core overwrite are overwritten, so that relying on them shows.
    for (const int bits : {128, 256, 1024}) {
      setup.emulators.push_back(
          {*qemu, "-cpu",
           fmt::format("rv64,v=true,vext_spec=v1.0,vlen={},rvv_ta_all_1s=true,rvv_ma_all_1s=true",
                       bits)});
    }
  } else {
    setup.cannot_run = "this CPU is no RISC-V; install qemu-user to emulate one";
  }
  return setup;
}

}  // namespace sunward
