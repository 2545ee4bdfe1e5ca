// The table of cases, on every kind of device.

#include "support/cases.h"

#include "compiler/devices/devices.h"
#include "sunward/core/base/process.h"
#include "sunward/core/graph/interpreter.h"
#include "sunward/core/tile/parser.h"
#include "sunward/core/tile/printer.h"
#include "support/expect_close.h"

namespace sunward {
namespace {

class OnDevice : public testing::TestWithParam<cases::Case> {
 protected:
  OptimizeOptions on(Target target) const { return options_on(target, graph, inputs); }

  void expect_right_after_tuning_steps(const Backend& backend, const Hardware& hardware) const {
    std::mt19937 random(GetParam().name.size());
    for (int round = 0; round < (whole_sweeps() ? 6 : 1); ++round) {
      expect_close(run_with(graph, backend, hardware, wandering(1 + (round % 3), random), inputs),
                   interpret(graph, inputs));
    }
  }

  const cases::Instance instance = cases::instantiate(GetParam());
  const Graph& graph = instance.graph;
  const std::vector<Array>& inputs = instance.inputs;
};

using OpenCl = OnDevice;
using Oclgrind = OnDevice;
using CudaHost = OnDevice;
using OpenClSample = OnDevice;
using CudaHostSample = OnDevice;
using RealGpu = OnDevice;
using Nvrtc = OnDevice;

TEST_P(OpenCl, MatchesTheInterpreterInEveryElement) {
  expect_close(optimize_and_run(graph, on(Target::opencl), inputs), interpret(graph, inputs));
}

TEST_P(OpenClSample, IsRightAfterTuningSteps) {
  const auto setup = opencl_setup(on(Target::opencl));
  expect_right_after_tuning_steps(*setup.backend, setup.hardware);
}

TEST_P(OpenCl, KeepsToTheLimitsOfASmallGpu) {
  const Hardware hardware{
      .lanes = 4, .device = DeviceLimits{.units = 8, .most_threads = 64, .shared_bytes = 32 << 10}};
  const auto setup = opencl_setup(on(Target::opencl));
  const Plan plan = make_device_plan(graph, 1, 8);
  std::mt19937 random(1);
  for (const Group& group : plan.groups) {
    const Problem problem{plan, group, hardware};
    const KernelSource source =
        setup.backend->compile(build_kernel(problem, cases::wander(problem, 2, random)).kernel)
            .source;
    EXPECT_LE(source.threads, 64);
    EXPECT_LE(source.shared_bytes, 32 << 10);
  }
}

// To the schedules, Oclgrind is a GPU.
TEST_P(Oclgrind, FindsNoRaceOrStrayAccess) {
  if (!find_program("oclgrind")) GTEST_SKIP() << "oclgrind is not on PATH";
  EXPECT_EQ(failure_of([&] { judge_under_oclgrind(graph, inputs); }), std::nullopt);
}

TEST_P(CudaHost, MatchesTheInterpreterInEveryElement) {
  use_cuda_host();
  expect_close(optimize_and_run(graph, on(Target::cuda), inputs), interpret(graph, inputs));
}

TEST_P(CudaHostSample, IsRightAfterTuningStepsForAWholeCard) {
  use_cuda_host();
  auto setup = cuda_setup(on(Target::cuda));
  setup.hardware.device->units = 132;
  expect_right_after_tuning_steps(*setup.backend, setup.hardware);
}

TEST_P(CudaHost, KernelsPrintAndParseBack) {
  use_cuda_host();
  const auto setup = cuda_setup(on(Target::cuda));
  const Plan plan = make_device_plan(graph, 1, 2, DotProducts::signed_bytes);
  for (const Group& group : plan.groups) {
    const Problem problem{plan, group, setup.hardware};
    const std::string text =
        tile::print_kernel(build_kernel(problem, default_schedule(problem)).kernel);
    const std::string again = tile::print_kernel(tile::parse_kernel(text));
    EXPECT_EQ(std::ranges::count(again, '\n'), std::ranges::count(text, '\n'));
    EXPECT_EQ(tile::print_kernel(tile::parse_kernel(again)), again);
  }
}

TEST_P(Nvrtc, CompilesForHopperWithoutSpills) {
  if (const auto missing = why_no_nvrtc()) GTEST_SKIP() << *missing;
  OptimizeOptions options = on(Target::cuda);
  options.arch = whole_sweeps() || GetParam().name.size() % 4 != 0 ? "sm_90" : "sm_75";
  for (const KernelReport& kernel : optimize(graph, options, TemporaryFolder().path()).kernels) {
    EXPECT_GT(kernel.resources.value().registers, 0);
    EXPECT_EQ(kernel.resources.value().spill_bytes, 0) << kernel.schedule;
  }
}

TEST(NvrtcBytes, CompileWithAndWithoutTensorCores) {
  if (const auto missing = why_no_nvrtc()) GTEST_SKIP() << *missing;
  const auto [graph, inputs] = cases::instantiate("bytes_by_bytes");
  for (const char* architecture : {"sm_75", "sm_90"}) {
    OptimizeOptions options = options_on(Target::cuda, graph, inputs);
    options.arch = architecture;
    for (const KernelReport& kernel : optimize(graph, options, TemporaryFolder().path()).kernels)
      EXPECT_EQ(kernel.resources.value().spill_bytes, 0) << kernel.schedule;
  }
}

TEST_P(RealGpu, MatchesTheInterpreterInEveryElement) {
  if (const auto missing = why_no_gpu()) GTEST_SKIP() << *missing;
  expect_close(optimize_and_run(graph, on(Target::cuda), inputs), interpret(graph, inputs));
  const auto setup = cuda_setup(on(Target::cuda));
  expect_right_after_tuning_steps(*setup.backend, setup.hardware);
}

TEST_P(RealGpu, PassesComputeSanitizer) {
  if (const auto missing = why_no_gpu()) GTEST_SKIP() << *missing;
  if (!find_program("compute-sanitizer")) GTEST_SKIP() << "compute-sanitizer is not on PATH";
  for (const char* tool : {"memcheck", "racecheck"}) {
    OptimizeOptions options = on(Target::cuda);
    options.runner = fmt::format(
        "compute-sanitizer --tool {} --error-exitcode 1 --report-api-errors no --log-file "
        "/dev/stderr",
        tool);
    EXPECT_TRUE(optimize(graph, options, TemporaryFolder().path()).verified);
  }
}

#define SUNWARD_ON_CASES(Device, Suite, cases)                      \
  INSTANTIATE_TEST_SUITE_P(Device, Suite, testing::ValuesIn(cases), \
                           testing::PrintToStringParamName())
SUNWARD_ON_CASES(OpenCl, OpenCl, sample_of(cases::all_cases(), 2));
SUNWARD_ON_CASES(CudaHost, CudaHost, cases::all_cases());
SUNWARD_ON_CASES(RealGpu, RealGpu, cases::all_cases());
SUNWARD_ON_CASES(Oclgrind, Oclgrind, sample_of(cases::all_cases(), 6));
SUNWARD_ON_CASES(Nvrtc, Nvrtc, sample_of(cases::all_cases(), 5));
SUNWARD_ON_CASES(OpenCl, OpenClSample, sample_of(cases::all_cases(), 7));
SUNWARD_ON_CASES(CudaHost, CudaHostSample, sample_of(cases::all_cases(), 4));

}  // namespace
}  // namespace sunward
