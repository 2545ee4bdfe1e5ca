#pragma once

#include <dlfcn.h>

#include <random>

#include "sunward/compiler/compile/artifact.h"
#include "sunward/compiler/compile/compiler.h"
#include "sunward/compiler/target/cuda/nvrtc.h"
#include "sunward/tuning/optimize/setup.h"
#include "support/wander.h"
#include "tuning/optimize/compiled.h"

namespace sunward {

/// From now on, this process and its children find cuda_host/ in the place of NVIDIA's libraries.
inline void* use_cuda_host() {
  setenv("SUNWARD_NVRTC", CUDA_HOST_BINARY "/libcuda.so.1", 1);
  setenv("LD_LIBRARY_PATH", CUDA_HOST_BINARY, 1);
  dlopen(CUDA_HOST_BINARY "/libcublasLt.so.13", RTLD_NOW);
  return dlopen(CUDA_HOST_BINARY "/libcuda.so.1", RTLD_NOW);
}

/// Calls the imitation of the driver as a user would.
class ImitatedGpu {
 public:
  template <class... Arguments>
  void call(const char* function, Arguments... arguments) const {
    ASSERT_EQ(reinterpret_cast<int (*)(Arguments...)>(dlsym(driver_, function))(arguments...), 0);
  }
  int count_of(const char* counter) const { return *static_cast<int*>(dlsym(driver_, counter)); }

  /// Its device memory can be read and written from here.
  Array on_device(const Array& array) const {
    void* context = nullptr;
    std::byte* memory = nullptr;
    call("cuDevicePrimaryCtxRetain", &context, 0);
    call("cuCtxPushCurrent_v2", context);
    call("cuMemAlloc_v2", &memory, array.byte_size());
    call("cuCtxPopCurrent_v2", &context);
    std::ranges::copy(array.bytes(), memory);
    return {array.type(), array.dims(), {std::shared_ptr<void>(), memory}};
  }

 private:
  void* driver_ = use_cuda_host();
};

template <class Attempt>
std::optional<std::string> failure_of(const Attempt& attempt) {
  use_temporary_home();
  try {
    attempt();
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

inline std::optional<std::string> why_no_nvrtc() {
  return failure_of([] { cuda::Nvrtc(); });
}
inline std::optional<std::string> why_no_gpu() {
  return failure_of([] { cuda_setup({.target = Target::cuda}); });
}

inline OptimizeOptions options_on(Target target, const Graph& graph,
                                  const std::vector<Array>& inputs = {}) {
  OptimizeOptions options = options_for(graph, inputs, "native");
  options.target = target;
  return options;
}

inline std::vector<Array> optimize_and_run(const Graph& graph, const OptimizeOptions& options,
                                           const std::vector<Array>& inputs) {
  const TemporaryFolder folder;
  EXPECT_TRUE(optimize(graph, options, folder.path()).verified);
  return Model(folder.path()).run(inputs);
}

using Choice = std::function<Schedule(const Problem&)>;

inline Choice wandering(int steps, std::mt19937& random) {
  return [steps, &random](const Problem& problem) { return cases::wander(problem, steps, random); };
}

/// Compiles each kernel after changing it.
class Tampering final : public Backend {
 public:
  using Change = std::function<void(tile::Kernel&)>;
  Tampering(const Backend& backend, Change change)
      : backend_(backend), change_(std::move(change)) {}

  CompiledKernel compile(const tile::Kernel& scheduled) const override {
    tile::Kernel changed = scheduled;
    if (change_) change_(changed);
    return backend_.compile(changed);
  }
  Target target() const override { return backend_.target(); }
  std::string instruction_set() const override { return backend_.instruction_set(); }
  std::string_view source_ending() const override { return backend_.source_ending(); }
  std::map<std::string, std::string_view> headers() const override { return backend_.headers(); }
  const cpu::Toolchain& toolchain() const override { return backend_.toolchain(); }

 private:
  const Backend& backend_;
  Change change_;
};

/// Runs the default kernels once, and throws VerificationError if one is wrong.
inline void judge_once(const Graph& graph, const OptimizeOptions& options,
                       const Tampering::Change& change = {}) {
  const Setup setup = make_setup(options, 1);
  const Tampering backend(*setup.backend, change);
  const Plan plan =
      make_device_plan(graph, 1, setup.hardware.device->units, setup.hardware.narrow.integers);
  Compiler compiler(plan, setup.hardware, backend);
  const Build build = compiler.initial({});
  const Program program = compiler.assemble(build);
  const Workload workload = make_workload(graph, {}, options.inputs);
  const Testbed testbed{setup.device->site, Timing::none};
  Verifier(workload, trace_steps(graph, compiler.results(build, program, graph)), testbed)
      .verify(program, {});
}

/// Oclgrind only prints what it finds, so a wrapper fails for it.
inline void judge_under_oclgrind(const Graph& graph, const std::vector<Array>& inputs,
                                 const Tampering::Change& change = {}) {
  OptimizeOptions options = options_on(Target::opencl, graph, inputs);
  options.runner =
      "sh -c 'l=$(mktemp); oclgrind --data-races --check-api --max-errors 3 --log $l \"$0\"; s=$?; "
      "cat $l >&2; test -s $l && s=1; rm $l; exit $s'";
  judge_once(graph, options, change);
}

/// Writes an artifact for other hardware or other schedules than the optimizer would choose.
inline void build_with(const Graph& graph, const Backend& backend, const Hardware& hardware,
                       const Choice& choose, const Path& folder) {
  const Plan plan = make_device_plan(graph, 1, hardware.device->units, hardware.narrow.integers);
  Compiler compiler(plan, hardware, backend);
  std::map<size_t, Schedule> schedules;
  for (size_t group = 0; group < plan.groups.size(); ++group)
    schedules[group] = choose(compiler.problem(group));
  const Build build = compiler.with(Build(plan.groups.size()), schedules, {});
  Manifest manifest =
      write_artifact(folder, compiler.assemble(build), "model", TemporaryFolder().path());
  manifest.ranges = ranges_of(graph);
  write_manifest(folder, manifest);
}

inline std::vector<Array> run_with(const Graph& graph, const Backend& backend,
                                   const Hardware& hardware, const Choice& choose,
                                   const std::vector<Array>& inputs) {
  const TemporaryFolder folder;
  build_with(graph, backend, hardware, choose, folder.path());
  return Model(folder.path()).run(inputs);
}

}  // namespace sunward
