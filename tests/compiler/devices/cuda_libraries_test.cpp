// Which of NVIDIA's libraries are found and how they are used, by version, on the imitation.

#include <gmock/gmock.h>

#include "compiler/devices/devices.h"
#include "sunward/core/graph/interpreter.h"
#include "support/cases.h"
#include "support/expect_close.h"

namespace sunward {
namespace {

using testing::HasSubstr;

/// A Python environment in which pip has installed the imitations, as those of CUDA 12.
class CudaHostLibraries : public testing::Test {
 protected:
  CudaHostLibraries() {
    use_temporary_home();
    use_cuda_host();
    install("cuda_nvrtc/lib/libnvrtc.so.12", "libcuda.so.1");
    install("cublas/lib/libcublasLt.so.12", "libcublasLt.so.13");
    set("SUNWARD_PYTHON", environment_.path() / "bin/python");
  }
  ~CudaHostLibraries() override {
    for (const char* variable : variables_) unsetenv(variable);
  }

  void set(const char* variable, const std::string& value) {
    variables_.push_back(variable);
    setenv(variable, value.c_str(), 1);
  }

  const cases::Instance product = cases::instantiate(
      {"product", [](cases::Maker& m) -> cases::Outputs { return {m.linear(m.in({12, 20}), 8)}; }});
  const OptimizeOptions options = options_on(Target::cuda, product.graph);

 private:
  void install(const Path& name, const Path& imitation) const {
    const Path file = environment_.path() / "lib/python3.12/site-packages/nvidia" / name;
    std::filesystem::create_directories(file.parent_path());
    std::filesystem::create_symlink(CUDA_HOST_BINARY / imitation, file);
  }

  TemporaryFolder environment_;
  std::vector<const char*> variables_;
};

TEST_F(CudaHostLibraries, TakeNoNvrtcThatIsNewerThanTheDriver) {
  set("CUDA_HOST_DRIVER", "12080");
  set("CUDA_HOST_NVRTC", "13099");
  EXPECT_THAT(failure_of([&] { cuda_setup(options); }).value_or(""),
              HasSubstr("nvidia-cuda-nvrtc-cu12"));
  // The search must now pass over any real NVRTC 13 on the loader's path.
  unsetenv("SUNWARD_NVRTC");
  set("CUDA_HOST_NVRTC", "12099");
  EXPECT_THAT(cuda::Nvrtc(12).version(), testing::StartsWith("12."));
  set("CUDA_HOST_DRIVER", "11080");
  EXPECT_THAT(failure_of([&] { cuda_setup(options); }).value_or(""),
              HasSubstr("the NVIDIA driver is for CUDA 11"));
}

TEST_F(CudaHostLibraries, ReportRegistersWithOrWithoutNvrtcsOwnCache) {
  for (const char* version : {"11099", "12099"}) {
    set("CUDA_HOST_NVRTC", version);
    const auto setup = cuda_setup(options);
    const Plan plan = make_device_plan(product.graph, 1, 1);
    const Problem problem{plan, plan.groups.at(0), setup.hardware};
    const std::optional<Resources> resources =
        setup.backend->compile(build_kernel(problem, default_schedule(problem)).kernel).resources;
    ASSERT_TRUE(resources) << version;
    EXPECT_EQ(std::pair(resources->registers, resources->spill_bytes), std::pair(40L, 8L));
  }
}

TEST_F(CudaHostLibraries, FindTheCublasLtThatPipInstalled) {
  if (dlopen("libcublasLt.so.12", RTLD_NOW) != nullptr)
    GTEST_SKIP() << "a real cuBLASLt 12 is on the loader's path, and comes first";
  set("CUDA_HOST_DRIVER", "12080");
  const auto setup = cuda_setup(options);
  ASSERT_TRUE(setup.hardware.device->has_library);
  const auto by_library = [](const Problem& problem) {
    const Schedule last = neighbours(problem, default_schedule(problem)).back();
    EXPECT_TRUE(last.knobs.contains("library"));
    return last;
  };
  expect_close(run_with(product.graph, *setup.backend, setup.hardware, by_library, product.inputs),
               interpret(product.graph, product.inputs));
}

}  // namespace
}  // namespace sunward
