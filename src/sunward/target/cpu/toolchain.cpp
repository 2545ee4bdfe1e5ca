#include "sunward/target/cpu/toolchain.h"

#include <fmt/format.h>

#include <cstdlib>

#include "sunward/base/error.h"
#include "sunward/base/hash.h"
#include "sunward/base/process.h"

namespace sunward::cpu {
namespace {

Path find_compiler(const Isa& isa) {
  if (const char* chosen = std::getenv("SUNWARD_CXX"); chosen != nullptr && *chosen != '\0') {
    if (auto found = find_program(chosen)) return *found;
    throw Error("SUNWARD_CXX names {}, which is not a program", quote(chosen));
  }
  const bool arm = isa.architecture == Architecture::aarch64;
  if (isa.architecture != host_isa().architecture) {
    if (auto found = find_program(arm ? "aarch64-linux-gnu-g++" : "x86_64-linux-gnu-g++")) {
      return *found;
    }
    throw Error("building for {} needs a cross compiler; install g++-{}-linux-gnu", isa.name,
                arm ? "aarch64" : "x86-64");
  }
  for (const char* name : {"g++", "clang++"}) {
    if (auto found = find_program(name)) return *found;
  }
  throw Error(
      "kernels are built with a C++ compiler, and none is on PATH; install g++ 12 or later");
}

std::vector<std::string> common_flags() {
  return {"-c", "-std=c++17", "-O2", "-fPIC", "-pipe", "-w", "-fno-exceptions", "-fno-rtti"};
}

std::vector<std::string> flags_for(const Isa& isa, bool is_gcc) {
  std::vector<std::string> flags = common_flags();
  flags.insert(flags.end(), {"-march=" + std::string(isa.name), "-ffp-contract=fast", "-fwrapv",
                             "-fno-math-errno", "-fno-trapping-math", "-fno-stack-protector"});
  if (isa.vector_bytes == 64) flags.emplace_back("-mprefer-vector-width=512");
  if (is_gcc) {
    // Early scheduling hoists a register tile's loads until it spills, and some tunings split the
    // multiply-adds that a tile is made of.
    flags.insert(flags.end(), {"-fno-schedule-insns", "--param=avoid-fma-max-bits=0"});
  }
  return flags;
}

}  // namespace

Toolchain::Toolchain(const Isa& isa) : isa_(&isa), compiler_(find_compiler(isa)) {
  const std::string version = run_command({compiler_.string(), "--version"}).output;
  kernel_flags_ = flags_for(isa, version.find("clang") == std::string::npos);
  const std::string recipe =
      fmt::format("{}\n{}\n{}", version, fmt::join(kernel_flags_, " "), prelude_text());
  cache_ = cache_folder() / "kernels" / fingerprint(recipe).substr(0, 16);
  std::filesystem::create_directories(cache_);
  write_file(cache_ / "prelude.h", prelude_text());
}

Path Toolchain::compile(const KernelSource& kernel) const {
  Path object = cache_ / (kernel.symbol + ".o");
  std::error_code missing;
  if (const auto size = std::filesystem::file_size(object, missing); !missing && size > 0) {
    return object;
  }
  const TemporaryFolder folder(cache_);
  const Path source = folder.path() / "kernel.cpp";
  const Path built = folder.path() / "kernel.o";
  write_file(source, kernel.text);
  std::vector<std::string> arguments = kernel_flags_;
  arguments.insert(arguments.end(), {"-I", cache_, source, "-o", built});
  run(std::move(arguments));
  std::filesystem::rename(built, object);
  return object;
}

void Toolchain::compile_portable(const Path& source, const Path& object) const {
  std::vector<std::string> arguments = common_flags();
  arguments.insert(arguments.end(), {source, "-o", object});
  run(std::move(arguments));
}

void Toolchain::link(const std::vector<Path>& objects, const Path& output,
                     const std::vector<std::string>& flags) const {
  std::vector<std::string> arguments{"-o", output, "-pthread", "-Wl,--as-needed"};
  arguments.insert(arguments.end(), flags.begin(), flags.end());
  arguments.insert(arguments.end(), objects.begin(), objects.end());
  run(std::move(arguments));
}

void Toolchain::run(std::vector<std::string> arguments) const {
  constexpr size_t kLongestLog = 3000;
  arguments.insert(arguments.begin(), compiler_.string());
  const CommandResult result = run_command(arguments);
  if (result.status != 0) {
    throw Error("{} failed with status {}:\n{}", compiler_.string(), result.status,
                result.output.substr(0, kLongestLog));
  }
}

}  // namespace sunward::cpu
