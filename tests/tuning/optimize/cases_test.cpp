#include "support/cases.h"

#include <gmock/gmock.h>

#include "sunward/core/base/isa.h"
#include "sunward/core/graph/interpreter.h"
#include "support/expect_close.h"
#include "tuning/optimize/compiled.h"

namespace sunward {
namespace {

class Compiled : public testing::TestWithParam<cases::Case> {};
using CompiledSample = Compiled;

TEST_P(Compiled, MatchesTheInterpreterInEveryElement) {
  const auto [graph, inputs] = cases::instantiate(GetParam());
  expect_close(compile_and_run(graph, inputs), interpret(graph, inputs));
}

/// Each case takes one other instruction set, or all of them in the whole sweep. RISC-V has
/// rvv_test.cpp, and the extensions for dot products have narrow_test.cpp.
TEST_P(CompiledSample, IsRightForOtherInstructionSets) {
  const auto [graph, inputs] = cases::instantiate(GetParam());
  std::vector<Isa> others(known_isas().begin(), known_isas().end());
  std::erase_if(others, [](const Isa& isa) {
    return isa.name == host_isa().name || isa.architecture == Architecture::riscv64 ||
           !isa.extension_flags.empty();
  });
  if (!whole_sweeps()) others = {others[GetParam().name.size() % others.size()]};
  for (const Isa& isa : others) {
    SCOPED_TRACE(isa.name);
    if (host_runs(isa)) {
      expect_close(compile_and_run(graph, inputs, isa.name), interpret(graph, inputs));
      continue;
    }
    const TemporaryFolder folder;
    const OptimizeResult result =
        optimize(graph, options_for(graph, inputs, isa.name), folder.path());
    EXPECT_EQ(result.verified, isa.vector_name != "AVX-512") << "is qemu-user installed?";
    EXPECT_EQ(result.timing, "none");
    EXPECT_FALSE(result.seconds);
  }
}

INSTANTIATE_TEST_SUITE_P(Cases, Compiled, testing::ValuesIn(cases::cpu_cases()),
                         testing::PrintToStringParamName());

INSTANTIATE_TEST_SUITE_P(Cases, CompiledSample, testing::ValuesIn(sample_of(cases::cpu_cases(), 3)),
                         testing::PrintToStringParamName());

TEST(Calls, RefuseAnOutputThatSharesMemoryWithAnInput) {
  const auto [graph, inputs] = cases::instantiate(
      {"square", [](cases::Maker& m) -> cases::Outputs { return {m.linear(m.in({4, 8}), 8)}; }});
  const TemporaryFolder folder;
  optimize(graph, options_for(graph, inputs, "native"), folder.path());
  const std::vector<Array>& both = inputs;
  EXPECT_THAT([&] { Model(folder.path()).run(both, both); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("shares memory with 'x1'")));
}

TEST(LargeTensors, GoThroughAChainThatIsProved) {
  const auto [graph, inputs] = cases::instantiate(
      {"pooled", [](cases::Maker& m) -> cases::Outputs {
         const TensorId x = m.conv(m.in({24, 1, 66, 66}), 32, cases::Maker::window(2, 1, 0));
         return {ops::pool(m, x, Reducer::max, cases::Maker::window(2, 2, 0), ops::Overhang::drop)};
       }});
  OptimizeOptions options = options_for(graph, inputs, "native");
  options.threads = 2;
  options.is_proved = true;
  const TemporaryFolder folder;
  const OptimizeResult result = optimize(graph, options, folder.path());
  ASSERT_EQ(result.kernels.size(), 1);
  EXPECT_EQ(result.kernels[0].family, "chain");
  EXPECT_EQ(result.kernels[0].verdict, "proved");
  expect_close(Model(folder.path()).run(inputs), interpret(graph, inputs, 2));
}

TEST(LargeTensors, AreStreamedToAnyAddress) {
  constexpr int64_t kCount = 7 << 20;
  const auto [graph, inputs] = cases::instantiate(
      {"relu", [](cases::Maker& m) -> cases::Outputs { return {m.relu(m.in({kCount}))}; }});
  const TemporaryFolder folder;
  optimize(graph, options_for(graph, inputs, "native"), folder.path());
  const auto room = std::make_shared<Array>(DType::f32, Dims{kCount + 1});
  for (const int64_t offset : {0, 4}) {
    const Array output(DType::f32, {kCount}, {room, room->data() + offset});
    Model(folder.path()).run(inputs, {output});
    int64_t wrong = 0;
    for (int64_t i = 0; i < kCount; ++i)
      wrong += output.real_at(i) != std::max(inputs[0].real_at(i), 0.0) ? 1 : 0;
    EXPECT_EQ(wrong, 0);
  }
}

TEST(LargeTensors, HaveTheirNextRowsFetchedInMapsAndInReductions) {
  const auto [graph, inputs] =
      cases::instantiate({"rows", [](cases::Maker& m) -> cases::Outputs {
                            return {ops::softmax(m, m.in({2051, 1029}), {1}),
                                    ops::reduce_over(m, m.in({2053, 1027}), Reducer::max, {{1}})};
                          }});
  OptimizeOptions options = options_for(graph, inputs, "native");
  options.is_proved = true;
  const TemporaryFolder folder;
  const OptimizeResult result = optimize(graph, options, folder.path());
  ASSERT_EQ(result.kernels.size(), 2);
  for (const KernelReport& kernel : result.kernels) {
    EXPECT_THAT(read_file(folder.path() / "kernels" / (kernel.file + ".cpp")),
                testing::HasSubstr("__builtin_prefetch"));
    EXPECT_EQ(kernel.verdict, "proved");
  }
  expect_close(Model(folder.path()).run(inputs), interpret(graph, inputs, 2));
}

TEST(Bounds, AreCountedAgainAfterARewrite) {
  const auto [graph, inputs] = cases::instantiate("winograd_both_sides");
  const auto flops = [&, &graph = graph, &inputs = inputs](bool direct) {
    OptimizeOptions options = options_for(graph, inputs, "native");
    options.direct = direct;
    int64_t total = 0;
    for (const KernelReport& kernel : optimize(graph, options, TemporaryFolder().path()).kernels)
      total += kernel.contraction_flops;
    return total;
  };
  const int64_t fewer = flops(false);
  EXPECT_GT(fewer, 0);
  EXPECT_LT(2 * fewer, flops(true));
}

TEST(Tuning, StoppedAfterARoundLeavesARightArtifact) {
  // Scalar sines keep it far from its bound on any machine, so tuning never thinks it finished.
  const auto [graph, inputs] =
      cases::instantiate({"waves", [](cases::Maker& m) -> cases::Outputs {
                            const auto wave = [](const Expr& x) { return apply(Op::sin, x); };
                            return {ops::unary(m, m.linear(m.in({61, 20}), 65), wave)};
                          }});
  OptimizeOptions options = options_for(graph, inputs, "native");
  int rounds = 0;
  options.budget = 1e6;
  options.knowledge = "none";  // What earlier tests have learned could end the search sooner.
  options.progress = [&](const std::string& line) { rounds += line.starts_with("tuning") ? 1 : 0; };
  options.should_stop = [&] { return rounds >= 3; };
  const TemporaryFolder folder;
  const OptimizeResult result = optimize(graph, options, folder.path());
  EXPECT_TRUE(result.interrupted);
  EXPECT_EQ(result.trials, 3);
  expect_close(Model(folder.path()).run(inputs), interpret(graph, inputs));
}

}  // namespace
}  // namespace sunward
