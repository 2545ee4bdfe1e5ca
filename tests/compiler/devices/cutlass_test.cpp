// The rules of the .gemm language against the real nvcc and CUTLASS. Kernels are compiled, not run.

#include <gmock/gmock.h>

#include "compiler/devices/devices.h"
#include "compiler/gemm/examples.h"
#include "sunward/compiler/gemm/product_rules.h"
#include "sunward/compiler/gemm/tiling_rules.h"
#include "sunward/compiler/target/cuda/backend.h"
#include "sunward/compiler/target/cuda/cutlass/builder.h"

namespace sunward::gemm {
namespace {

/// A build takes up to a minute, so `make test` has only the one in
/// tests/python/compiler/test_gemm.py.
template <class Parameter>
class WithNvcc : public testing::TestWithParam<Parameter> {
 protected:
  void SetUp() override {
    if (!whole_sweeps()) GTEST_SKIP() << "only `make test-full` builds this";
    if (std::filesystem::exists(CUTLASS_PACKAGE)) setenv("CUTLASS_DIR", CUTLASS_PACKAGE, 0);
    if (const auto missing = failure_of([] { cuda::CutlassBuilder(); })) GTEST_SKIP() << *missing;
    if (const auto missing = why_no_nvrtc()) GTEST_SKIP() << *missing;
  }
};

/// What nvcc, the assembler or CUTLASS's can_implement has against a product, or nothing.
std::string complaint_about(const Product& product) {
  const auto extras = std::ssize(product.extras);
  tile::LibraryGemm call{
      .left = 0, .right = 1, .output = 2 + extras, .cutlass = std::make_shared<Product>(product)};
  for (int64_t i = 0; i < extras; ++i) call.extras.push_back(2 + i);
  try {
    const CompiledKernel kernel =
        cuda::Backend(typical_gpu(capability_of(product.architecture))).compile_cutlass(call);
    void* const library = dlopen(kernel.object.c_str(), RTLD_NOW);
    if (library == nullptr) throw Error("{}", dlerror());
    if (const char* reason = reinterpret_cast<const char* (*)()>(dlsym(library, "sunward_check"))())
      return fmt::format("can_implement: {}", reason);
    const int64_t spilled = kernel.resources.value().spill_bytes;
    return spilled > 256 ? fmt::format("it spills {} bytes", spilled) : "";
  } catch (const LibraryBuildError& error) {
    return error.what();
  }
}

using CutlassBuilds = WithNvcc<Example>;

TEST_P(CutlassBuilds, TheExample) {
  for (const Call& call : read_description(GetParam().file()).calls)
    EXPECT_EQ(complaint_about(call.product), "") << call.product.tiling.text();
}

INSTANTIATE_TEST_SUITE_P(Cutlass, CutlassBuilds, testing::ValuesIn(kExamples),
                         testing::PrintToStringParamName());

/// A file at the edges of what the rules accept.
struct Edge {
  std::string name;
  std::string_view architecture, inputs, product, clauses;
};

void PrintTo(const Edge& edge, std::ostream* out) { *out << edge.name; }

const std::vector<Edge> kEdges{
    {"sm80_least_aligned", "sm_80",
     "x: f16[33, 34], w: f16[7, 34], a: bf16[33, 7], b: f32[33, 7], c: f16[7], d: f16[33, 1]",
     " = gemm(x, transpose(w))", "tile 256x64x32\nepilogue add(a), mul(b), sub(c), div(d)"},
    {"sm80_most_stages", "sm_80", "x: bf16[34, 34]", ": f32 = gemm(transpose(x), x)",
     "tile 64x64x32, stages 20"},
    {"sm80_largest_tf32", "sm_80", "x: f32[512, 512]", ": f16 = gemm(transpose(x), transpose(x))",
     "tile 256x128x32, stages 3"},
    {"sm80_int8_windows", "sm_80", "x: i8[1, 40, 40, 4], w: i8[5, 32, 1, 4]", " = conv2d(x, w)",
     "tile 64x256x128"},
    {"sm80_int8_short_runs", "sm_80", "x: i8[64, 64], w: i8[12, 64], s: f16[12]",
     ": bf16 = gemm(x, transpose(w))", "epilogue mul(s)"},
    {"sm80_tf32_windows", "sm_80", "x: f32[1, 9, 9, 3], w: f32[8, 3, 3, 3]", " = conv2d(x, w)",
     "tile 64x128x16"},
    {"sm90_smallest", "sm_90a", "x: f16[8, 8]", " = gemm(transpose(x), x)",
     "tile 64x16x32, cluster 2x4, stages 2, schedule pingpong"},
    {"sm90_most_sums", "sm_90a", "x: bf16[512, 512], a: f32[512, 512], b: f16[512]",
     " = gemm(x, x)",
     "tile 256x208x64, cluster 2x1, schedule cooperative\nepilogue add(a), mul(b)"},
    {"sm90_odd_sides", "sm_90a", "x: f16[2, 512, 512]", " = batched_gemm(transpose(x), x)",
     "tile 192x48x128, cluster 1x8, schedule warp_specialized"},
    {"sm90_tf32_most_stages", "sm_90a", "x: f32[512, 512]", " = gemm(x, transpose(x))",
     "tile 64x64x16, cluster 8x1, stages 26, schedule pingpong"},
    {"sm90_fp8_groups", "sm_90a", "x: f8e5m2[9, 64], w: f8e5m2[2, 8, 64], a: bf16[9, 8], s: f32[2]",
     " = grouped_gemm(x, transpose(w), rows=[8, 1])",
     "tile 64x208x64, cluster 2x1, schedule pingpong\nepilogue add(a), mul(per_group(s))"},
    {"sm90_int8_windows", "sm_90a", "x: i8[1, 40, 40, 16], w: i8[8, 3, 3, 16], s: f32[]",
     " = conv2d(x, w, stride=8, padding=127, dilation=127)",
     "tile 64x96x256, cluster 1x2\nepilogue mul(s)"},
};

using CutlassAccepts = WithNvcc<Edge>;

TEST_P(CutlassAccepts, WhatTheRulesJustAccept) {
  const auto& [name, architecture, inputs, product, clauses] = GetParam();
  EXPECT_EQ(complaint_about(product_in(file_of(architecture, inputs, product, clauses))), "");
}

INSTANTIATE_TEST_SUITE_P(Cutlass, CutlassAccepts, testing::ValuesIn(kEdges),
                         testing::PrintToStringParamName());

/// A valid file, a change that the rules refuse, and words of the real tools' complaint.
struct Forced {
  std::string name;
  std::string text;
  void (*change)(Product&);
  std::string complaint;
};

void PrintTo(const Forced& forced, std::ostream* out) { *out << forced.name; }

std::string product_of(std::string_view architecture, std::string_view type,
                       std::string_view clauses) {
  return file_of(architecture, fmt::format("x: {0}[512, 512], w: {0}[512, 512]", type),
                 " = gemm(x, transpose(w))", clauses);
}

std::vector<Forced> forced_products() {
  const std::string ampere = product_of("sm_80", "f16", "tile 128x128x64, stages 5");
  const std::string hopper =
      product_of("sm_90a", "f16", "tile 128x256x64, cluster 1x1, stages 4, schedule cooperative");
  return {
      {"sm80_shared_memory", ampere, [](Product& p) { p.tiling.stages = 6; },
       "more shared memory than sm_80 has"},
      {"sm80_odd_rows", ampere, [](Product& p) { p.depth = 511; }, "Size is not supported"},
      {"sm80_tile_depth", ampere, [](Product& p) { p.tiling.depth = 16; },
       "at least two warp-level GEMM operations"},
      {"sm90_shared_memory", hopper, [](Product& p) { p.tiling.stages = 5; },
       "more shared memory than sm_90a has"},
      {"sm90_alignment", hopper, [](Product& p) { p.depth = 100; }, "can_implement"},
      {"sm90_one_stage", hopper, [](Product& p) { p.tiling.stages = 1; },
       "Stages set to value 2 or more"},
      {"sm90_cooperative_rows", hopper, [](Product& p) { p.tiling.rows = 64; },
       "greater than or equal to 128"},
      {"sm90_tile_columns", hopper, [](Product& p) { p.tiling.columns = 100; },
       "must be a multiple of 8"},
      {"sm90_registers", hopper, [](Product& p) { p.tiling.style = Style::pingpong; }, "it spills"},
  };
}

using CutlassRefuses = WithNvcc<Forced>;

TEST_P(CutlassRefuses, WhatTheRulesRefuse) {
  Product product = product_in(GetParam().text);
  GetParam().change(product);
  ASSERT_TRUE(objection_to(product) || fault_of(product, product.tiling));
  EXPECT_THAT(complaint_about(product), testing::HasSubstr(GetParam().complaint));
}

INSTANTIATE_TEST_SUITE_P(Cutlass, CutlassRefuses, testing::ValuesIn(forced_products()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace sunward::gemm
