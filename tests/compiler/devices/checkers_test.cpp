// The tools that watch device kernels must object to wrong ones.

#include <gmock/gmock.h>

#include "compiler/devices/devices.h"
#include "sunward/core/base/process.h"
#include "support/cases.h"

namespace sunward {
namespace {

using Kind = tile::Collective::Kind;

Tampering::Change without(Kind kind) {
  return [kind](tile::Kernel& kernel) {
    kernel.body = replace_statements(kernel.body, [&](const tile::Statement& statement) {
      const auto* collective = std::get_if<tile::Collective>(&statement);
      return collective != nullptr && collective->kind == kind ? std::optional(tile::Block())
                                                               : std::nullopt;
    });
  };
}

cases::Instance product() {
  return cases::instantiate({"product", [](cases::Maker& m) -> cases::Outputs {
                               return {m.linear(m.in({64, 48}), 64)};
                             }});
}

TEST(OclgrindItself, ObjectsToAMissingBarrier) {
  if (!find_program("oclgrind")) GTEST_SKIP() << "oclgrind is not on PATH";
  const auto [graph, inputs] = product();
  EXPECT_THROW(judge_under_oclgrind(graph, inputs, without(Kind::barrier)), VerificationError);
}

TEST(OclgrindItself, ObjectsToARaceThatLeavesResultsRight) {
  if (!find_program("oclgrind")) GTEST_SKIP() << "oclgrind is not on PATH";
  const auto [graph, inputs] = product();
  const auto add_race = [](tile::Kernel& kernel) {
    const auto shared =
        std::ranges::find(kernel.buffers, tile::Scope::shared, &tile::Buffer::scope);
    const Expr first =
        load(static_cast<SourceId>(shared - kernel.buffers.begin()), DType::f32, {0, 0, 0});
    kernel.body.emplace_back(tile::Collective());
    kernel.body.emplace_back(
        tile::store(first, cast(index_value(tile::thread_of(kernel.threads)), DType::f32)));
  };
  EXPECT_THAT(failure_of([&] { judge_under_oclgrind(graph, inputs, add_race); }).value_or(""),
              testing::HasSubstr("data race"));
}

TEST(CudaHostItself, ObjectsToAMissingBarrierOrWait) {
  use_cuda_host();
  const auto [graph, inputs] = product();
  const OptimizeOptions options = options_on(Target::cuda, graph, inputs);
  judge_once(graph, options);
  EXPECT_THROW(judge_once(graph, options, without(Kind::barrier)), VerificationError);
  EXPECT_THROW(judge_once(graph, options, without(Kind::wait)), VerificationError);
}

}  // namespace
}  // namespace sunward
