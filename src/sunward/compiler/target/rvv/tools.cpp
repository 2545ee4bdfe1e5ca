#include "sunward/compiler/target/rvv/tools.h"

#include <fmt/format.h>

#include "sunward/compiler/target/rvv/emit.h"
#include "sunward/core/base/isa.h"
#include "sunward/core/base/process.h"
#include "sunward/error.h"

namespace sunward::rvv {
namespace {

constexpr int kNewestLlvm = 22;
/// The first with the intrinsics' present names.
constexpr int kOldestLlvm = 16;
constexpr const char* kTriple = "--target=riscv64-linux-gnu";

/// Debian puts the version in the name.
std::optional<Path> find_llvm_program(const std::string& name) {
  for (int version = kNewestLlvm; version >= kOldestLlvm; --version) {
    if (auto found = find_program(fmt::format("{}-{}", name, version))) return found;
  }
  return find_program(name);
}

Path find_clang() {
  auto clang = cpu::chosen_compiler();
  if (!clang) clang = find_llvm_program("clang++");
  if (!clang) {
    throw Error(
        "RVV kernels are built with clang {} or later, and none is on PATH; install clang-{}",
        kOldestLlvm, kNewestLlvm);
  }
  const CommandResult macros =
      run_command({*clang, kTriple, "-march=rv64gcv", "-dM", "-E", "-x", "c++", "/dev/null"});
  if (macros.status != 0 || macros.output.find("__riscv_v_intrinsic") == std::string::npos) {
    throw Error("{} lacks the RVV intrinsics of clang {} and later; install clang-{}",
                clang->string(), kOldestLlvm, kNewestLlvm);
  }
  return *clang;
}

Path find_lld() {
  if (auto lld = find_llvm_program("ld.lld")) return *lld;
  throw Error("RVV kernels are linked with lld, which is not on PATH; install lld-{}", kNewestLlvm);
}

void require_libraries(const Path& clang) {
  // For a file that it cannot find, clang prints the bare name.
  if (run_command({clang, kTriple, "-print-file-name=libstdc++.a"}).output.starts_with('/')) return;
  throw Error("building for RISC-V needs its C and C++ libraries; install {}",
              host_isa().architecture == Architecture::riscv64 ? "g++" : "g++-riscv64-linux-gnu");
}

}  // namespace

cpu::Recipe find_recipe(const Core& core) {
  cpu::Recipe recipe{
      .compiler = find_clang(),
      .flags = {kTriple},
      // The time model follows neither jump tables nor memcpy. Lowering has chosen what is unrolled
      // and when loads start, and the scheduler would move those back to their uses.
      .kernel_flags = {"-fno-jump-tables", "-fno-builtin-memset", "-fno-builtin-memcpy",
                       "-fno-builtin-memmove", "-fno-slp-vectorize", "-fno-unroll-loops", "-mllvm",
                       "-enable-misched=false"},
      .portable_flags = {"-march=rv64gc"},
      .link_flags = {"--ld-path=" + find_lld().string()},
      .headers = {{"prelude.h", cpu::prelude_text()}, {"rvv.h", header_text()}}};
  require_libraries(recipe.compiler);
  if (!core.has_model()) return recipe;

  // -mcpu would also let the code assume the core's vector length.
  const std::string tune = fmt::format("-mtune={}", core.name);
  if (run_command({recipe.compiler, kTriple, tune, "-E", "-x", "c++", "/dev/null"}).status != 0) {
    throw Error("{} does not know the core {}; install clang-{}, or use --cpu rv64gcv",
                recipe.compiler.string(), core.name, kNewestLlvm);
  }
  recipe.kernel_flags.push_back(tune);
  return recipe;
}

Path find_llvm_mca(const Core& core) {
  const auto program = find_llvm_program("llvm-mca");
  const TemporaryFolder folder;
  const Path sample = folder.path() / "sample.s";
  write_file(sample, "vsetvli a0, a0, e32, m4, ta, ma\nvfadd.vv v8, v8, v8\n");
  if (program &&
      run_command({*program, "-mtriple=riscv64", fmt::format("-mcpu={}", core.name), sample})
              .status == 0) {
    return *program;
  }
  throw Error("times on {} come from llvm-mca, and {}; install llvm-{}, or use --cpu rv64gcv",
              core.name, program ? program->string() + " has no model of it" : "none is on PATH",
              kNewestLlvm);
}

}  // namespace sunward::rvv
