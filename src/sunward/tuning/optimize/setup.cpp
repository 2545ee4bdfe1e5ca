#include "sunward/tuning/optimize/setup.h"

#include <algorithm>

#include "sunward/analysis/measure/host_machine.h"
#include "sunward/compiler/compile/compiler.h"
#include "sunward/compiler/target/cpu/backend.h"
#include "sunward/compiler/target/rvv/cores.h"
#include "sunward/core/base/process.h"
#include "sunward/core/base/topology.h"
#include "sunward/core/graph/quantized.h"
#include "sunward/core/machine/gpu.h"

namespace sunward {
namespace {

void use_runner(Setup& setup, const OptimizeOptions& options) {
  const Site site = site_of_runner(options.runner);
  const TemporaryFolder folder;
  const auto facts = describe_site(
      site, build_server(folder.path(), {}, setup.backend->toolchain(), options.target));
  const bool is_real = facts.at("emulated") == "0";
  setup.device = {site, is_real ? Timing::measured : Timing::emulated};
  setup.runs_here = false;
  setup.machine.reset();
  setup.hardware.ignores_caches &= !is_real;
  if (is_real && options.threads == 0)
    setup.hardware.threads = std::clamp(std::stoi(facts.at("units")), 1, 256);
}

}  // namespace

Setup cpu_setup(const OptimizeOptions& options, int threads) {
  const Isa& isa = find_isa(options.cpu);
  if (isa.architecture == Architecture::riscv64) return rvv_setup(options, threads);
  Setup setup{.backend = std::make_unique<cpu::Backend>(isa),
              .hardware = cpu_hardware(isa, threads),
              .runs_here = host_runs(isa)};
  const bool is_arm = isa.architecture == Architecture::aarch64;
  if (setup.runs_here) {
    if (options.is_timed) setup.machine = host_machine(threads);
  } else if (isa.vector_bytes == 64 || isa.narrow.integers == DotProducts::mixed_bytes) {
    setup.cannot_run = fmt::format("this CPU lacks {}, and so does QEMU", isa.vector_name);
  } else if (const auto qemu = find_program(is_arm ? "qemu-aarch64" : "qemu-x86_64")) {
    setup.emulators = {{*qemu, "-cpu", "max"}};
  } else {
    setup.cannot_run = "this CPU lacks the instructions; install qemu-user to emulate them";
  }
  return setup;
}

int threads_for(const OptimizeOptions& options) {
  constexpr int kMostByDefault = 256;
  return options.threads != 0 ? options.threads : std::min(default_threads(), kMostByDefault);
}

OptimizeOptions with_instructions_for(const Graph& graph, OptimizeOptions options) {
  if (options.target != Target::cpu || !options.runner.empty()) return options;
  const Isa& with_bf16 = extended_host_isa(true);
  const bool is_native = options.cpu == "native";
  if (is_native && with_bf16.narrow.has_bf16_dots && has_bf16_products(graph)) {
    options.cpu = with_bf16.name;
  } else if (is_native && has_quantized_products(graph)) {
    options.cpu = extended_host_isa(false).name;
  }
  return options;
}

Setup make_setup(const OptimizeOptions& options, int threads) {
  if (options.target == Target::cuda) return cuda_setup(options);
  if (options.target == Target::opencl) return opencl_setup(options);
  Setup setup =
      options.target == Target::rvv ? rvv_setup(options, threads) : cpu_setup(options, threads);
  if (!options.runner.empty()) use_runner(setup, options);
  return setup;
}

void check_target_options(const OptimizeOptions& options) {
  const auto only_for = [&](bool is_given, bool applies, std::string_view option,
                            std::string_view targets) {
    if (is_given && !applies)
      throw InputError("{} is an option of {}, and the target is {}", option, targets,
                       name_of(options.target));
  };
  only_for(!options.arch.empty(), options.target == Target::cuda, "arch", "cuda");
  only_for(options.tf32, options.target == Target::cuda, "tf32", "cuda");
  only_for(options.cpu != "native", !is_device(options.target), "cpu", "cpu and rvv");
  if (options.target == Target::cpu) find_isa(options.cpu);
  if (options.target == Target::rvv) rvv::find_core(options.cpu);
  if (!options.arch.empty()) typical_gpu(parse_architecture(options.arch));
}

Testbeds find_testbeds(const Setup& setup, double flops, bool has_model) {
  // QEMU does about 0.1 GFLOP/s.
  constexpr double kMostEmulatedFlops = 1e10;
  const Timing unmeasured = has_model ? Timing::modelled : Timing::none;
  if (setup.device) {
    const bool is_emulated = setup.device->timing == Timing::emulated;
    const Timing timing = is_emulated && has_model ? Timing::modelled : setup.device->timing;
    return {.first = {setup.device->site.value(), timing, setup.device->tolerance, is_emulated},
            .under = is_emulated ? ", under emulation" : ""};
  }
  if (setup.runs_here) return {};
  if (setup.emulators.empty() || flops > kMostEmulatedFlops) {
    return {
        .first = {.timing = unmeasured},
        .runs = false,
        .why_not =
            setup.emulators.empty()
                ? setup.cannot_run
                : "above 10 GFLOP a model takes too long under QEMU; ask for that with --runner"};
  }
  std::vector<Testbed> others;
  for (size_t i = 1; i < setup.emulators.size(); ++i)
    others.push_back({.site = Site{setup.emulators[i]}, .is_emulated = true});
  return {.first = {.site = Site{setup.emulators[0]}, .timing = unmeasured, .is_emulated = true},
          .others = others,
          .under = ", under " + Path(setup.emulators[0][0]).filename().string()};
}

}  // namespace sunward
