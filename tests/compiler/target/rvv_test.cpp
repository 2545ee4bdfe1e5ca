#include <fmt/format.h>
#include <gmock/gmock.h>

#include "sunward/compiler/target/rvv/backend.h"
#include "sunward/compiler/target/rvv/tools.h"
#include "sunward/core/base/process.h"
#include "sunward/error.h"

namespace sunward::rvv {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// For each task, `sizes[0]` elements take two independent additions. The vector type is set before
/// the loop, and the count passes through the stack and a constant from memory.
std::string additions(int lmul) {
  return fmt::format(R"(
.LCPI0_0:
	.quad	-3
f:                                      # @f
	ld	a0, 0(a0)
	ld	a1, 0(a0)
.Lpcrel_hi0:
	auipc	a2, %pcrel_hi(.LCPI0_0)
	ld	a2, %pcrel_lo(.Lpcrel_hi0)(a2)
	sub	a1, a1, a2
	sw	a1, -8(sp)
	lw	a3, -8(sp)
	addi	a3, a3, -3
	vsetvli	a4, zero, e32, m{}, ta, ma
.LBB0_1:
	vfadd.vv	v8, v24, v24
	vfadd.vv	v16, v24, v24
	sub	a3, a3, a4
	bgtz	a3, .LBB0_1
	tail	sinf
)",
                     lmul);
}

double executions_of(std::string_view mnemonic, const Assembly& assembly, const Walk& walked) {
  double total = 0;
  for (const Trace& trace : walked.traces) {
    for (const int place : trace.own.instructions) {
      if (assembly.instructions[place].text.starts_with(mnemonic)) total += trace.count;
    }
  }
  return total;
}

TEST(RvvWalk, CountsTurnsAtTheVectorLengthThatItIsGiven) {
  const Assembly assembly = parse_assembly(additions(2));
  for (const auto& [bits, turns] : {std::pair(128, 125), {256, 63}, {1024, 16}}) {
    const Walk walked = walk(assembly, {.symbol = "f", .tasks = 3, .sizes = {1000}}, bits);
    EXPECT_EQ(executions_of("vfadd", assembly, walked), 3 * turns * 2);
    EXPECT_EQ(walked.library_calls.at("sinf"), 3);
    EXPECT_EQ(walked.guessed_branches, 0);
  }
}

TEST(RvvWalk, SaysWhenDataDecidesABranch) {
  const Assembly assembly =
      parse_assembly("f:\nflt.s a0, fa0, fa1\nbnez a0, .L1\nnop\n.L1:\nret\n");
  const Walk walked = walk(assembly, {.symbol = "f", .tasks = 1000}, 128);
  EXPECT_EQ(walked.guessed_branches, 1000);
  EXPECT_NEAR(executions_of("nop", assembly, walked), 500, 60);
}

TEST(RvvWalk, TakesDataToHoldNoNaN) {
  const Assembly assembly = parse_assembly(
      "f:\nvmfne.vv v2, v4, v4\nvmv.x.s a1, v2\nbnez a1, .L1\n"
      "vcpop.m a0, v8\nbnez a0, .L1\nfeq.s a0, fa0, fa0\nbeqz a0, .L1\nnop\n.L1:\nret\n");
  EXPECT_EQ(executions_of("nop", assembly, walk(assembly, {.symbol = "f", .tasks = 9}, 128)), 9);
}

TEST(RvvWalk, RefusesAnIntegerInstructionThatItCannotFollow) {
  EXPECT_THAT([] { parse_assembly("clmul a0, a0, a1\n"); },
              ThrowsMessage<Error>(HasSubstr("clmul")));
}

// This core adds 256 bits a cycle, whatever the LMUL. A loop charged as LMUL 1 would seem faster.
TEST(RvvTimeModel, ChargesALoopForTheLmulThatWasSetBeforeIt) {
  const TimeModel model(find_core("sifive-x280"));
  for (const int lmul : {2, 8}) {
    const Estimate estimate = model.estimate(additions(lmul), {.symbol = "f", .sizes = {1 << 16}});
    const double busy = 2 * (1 << 16) / 8.0;
    const double turns = (1 << 16) / (16.0 * lmul);
    EXPECT_GE(estimate.cycles, busy);
    EXPECT_LE(estimate.cycles, busy + (4 * turns)) << "more than counting and branching take";
  }
}

TEST(RvvTimeModel, WaitsForTheBusiestThread) {
  const TimeModel model(find_core("sifive-x280"));
  EXPECT_DOUBLE_EQ(model.seconds({.cycles = 3e9}, /*tasks=*/3, /*threads=*/2), 2);
}

TEST(RvvCores, AreFoundByName) {
  EXPECT_EQ(find_core("SiFive-P670").vector_bits, 128);
  EXPECT_FALSE(find_core("rv64gcv").has_model());
  EXPECT_THAT([] { find_core("avx2"); }, ThrowsMessage<InputError>(HasSubstr("spacemit-x60")));
}

TEST(RvvTools, AreNamedOneByOneAsTheyAreFoundMissing) {
  const Core core = find_core("sifive-x280");
  const cpu::Recipe recipe = find_recipe(core);
  const Path lld = recipe.link_flags[0].substr(recipe.link_flags[0].find('=') + 1);
  const TemporaryFolder folder;
  const auto message_with_only_that_folder = [&] {
    return run_in_child(
               [&] {
                 setenv("PATH", folder.path().c_str(), /*overwrite=*/1);
                 setenv("SUNWARD_HOME", folder.path().c_str(), /*overwrite=*/1);
                 try {
                   return Backend(core, 1).instruction_set();
                 } catch (const Error& error) {
                   return std::string(error.what());
                 }
               },
               /*timeout_seconds=*/600)
        .text;
  };
  for (const auto& [program, package] : {std::pair(recipe.compiler, "clang-22"),
                                         {lld, "lld-22"},
                                         {find_llvm_mca(core), "llvm-22"}}) {
    EXPECT_THAT(message_with_only_that_folder(), HasSubstr(std::string("install ") + package));
    std::filesystem::create_symlink(program, folder.path() / program.filename());
  }
  EXPECT_EQ(message_with_only_that_folder(), "rv64gcv");
}

}  // namespace
}  // namespace sunward::rvv
