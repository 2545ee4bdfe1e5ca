// Products that are left to CUTLASS, on the imitation of it and of CUDA.

#include <gmock/gmock.h>

#include "compiler/devices/devices.h"
#include "compiler/gemm/examples.h"
#include "sunward/core/graph/interpreter.h"
#include "support/cases.h"
#include "support/expect_close.h"

namespace sunward {
namespace {

using testing::HasSubstr;

class CudaHostProducts : public testing::Test {
 protected:
  CudaHostProducts() {
    use_temporary_home();
    std::filesystem::create_directories(cutlass_.path() / "include/cutlass");
    claim_version(4, 2);
    setenv("CUTLASS_DIR", cutlass_.path().c_str(), 1);
    setenv("SUNWARD_NVCC", CUDA_HOST_SOURCE "/nvcc", 1);
  }
  ~CudaHostProducts() override {
    unsetenv("CUTLASS_DIR");
    unsetenv("SUNWARD_NVCC");
  }

  void claim_version(int major, int minor) const {
    write_file(cutlass_.path() / "include/cutlass/version.h",
               fmt::format("#define CUTLASS_MAJOR {}\n#define CUTLASS_MINOR {}\n", major, minor));
  }
  int library_calls() const {
    return *static_cast<int*>(dlsym(driver_, "cuda_host_library_calls"));
  }

  /// Later calls of a pipeline replay a graph.
  void expect_right(const gemm::Description& description) const {
    const Graph& graph = description.graph;
    cases::Maker maker;
    for (const TensorId id : graph.inputs) {
      const Tensor& tensor = graph.tensor(id);
      const double most = is_float(tensor.type) ? 1 : 100;
      maker.in(to_dims(tensor.shape), tensor.type, -most, most);
    }
    OptimizeOptions options = options_on(Target::cuda, graph, maker.inputs);
    options.description = std::make_shared<gemm::Description>(description);
    options.tf32 = description.uses_tf32();
    const TemporaryFolder folder;
    EXPECT_TRUE(optimize(graph, options, folder.path()).verified);
    const Model model(folder.path());
    const int calls = library_calls();
    for (int turn = 0; turn < 3; ++turn)
      expect_close(model.run(maker.inputs), interpret(graph, maker.inputs));
    EXPECT_EQ(library_calls(), calls + (3 * std::ssize(description.calls)));
  }

 private:
  void* driver_ = use_cuda_host();
  TemporaryFolder cutlass_;
};

TEST_F(CudaHostProducts, OfTheExamplesMatchTheInterpreter) {
  for (size_t i = 1; i <= gemm::kExamples.size(); ++i) {
    const gemm::Example& example = gemm::kExamples[i - 1];
    if (!whole_sweeps() && i % 2 != 0) continue;
    SCOPED_TRACE(example.name);
    expect_right(gemm::read_description(example.file(), example.small_sizes));
  }
}

TEST_F(CudaHostProducts, MayShareTensorsAndSkipPixels) {
  expect_right(gemm::parse_description(R"(sunward gemm 1
      arch sm_80
      input unused: f32[3], x: f16[8, 8], image: f16[1, 1, 7, 2], filters: f16[4, 1, 1, 2]
      input row: f32[1, 8], one: f32[], stack: f16[2, 3, 8], w: f16[1, 8, 8]
      square = gemm(x, transpose(x))
        epilogue add(x), mul(x), sub(row), max(one)
      strided = conv2d(image, filters, stride=[1, 3], padding=[0, 1])
      folded = gemm(stack, square)
      lone = grouped_gemm(x, w, rows=[8])
        epilogue add(square)
      output lone, square, strided, folded)",
                                       "a.gemm"));
}

TEST_F(CudaHostProducts, AreCandidatesForAModel) {
  const auto [graph, inputs] = cases::instantiate(
      {"products", [](cases::Maker& m) -> cases::Outputs {
         const auto half = [&](const Dims& dims) { return m.in(dims, DType::bf16); };
         const TensorId x = half({24, 32});
         return {m.relu(m.plus(m.linear(x, 16), half({24, 16}))),
                 ops::einsum(m, "bik,bjk->bij", {half({3, 16, 8}), half({3, 24, 8})}),
                 ops::einsum(m, "ki,kj->ij", {x, half({24, 40})}),
                 m.linear(half({24, 12}), 16),   // TMA cannot address rows of 24 bytes.
                 m.linear(m.in({24, 32}), 16)};  // TF32 was not allowed.
       }});
  const auto setup = cuda_setup({.budget = 60, .target = Target::cuda});
  const auto cutlass_if_offered = [](const Problem& problem) {
    const Schedule own = default_schedule(problem);
    const Schedule last = neighbours(problem, own).back();
    return last.knobs.contains("cutlass") ? last : own;
  };
  const int calls = library_calls();
  expect_close(run_with(graph, *setup.backend, setup.hardware, cutlass_if_offered, inputs),
               interpret(graph, inputs));
  EXPECT_EQ(library_calls(), calls + 3);
}

TEST_F(CudaHostProducts, AreNoCandidatesWithoutTimeOrTools) {
  const auto why_not = [](double budget) {
    const auto setup = cuda_setup({.budget = budget, .target = Target::cuda});
    EXPECT_EQ(setup.hardware.device->cutlass_capability, 0);
    return setup.no_cutlass;
  };
  EXPECT_THAT(why_not(10), HasSubstr("give a budget of 60 s"));
  claim_version(3, 9);
  EXPECT_THAT(why_not(60), HasSubstr("CUTLASS 3.9, which is too old"));
  setenv("SUNWARD_NVCC", "/nonexistent", 1);
  EXPECT_THAT(why_not(60), HasSubstr("SUNWARD_NVCC"));
}

}  // namespace
}  // namespace sunward
