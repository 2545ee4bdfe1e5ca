#include "sunward/compiler/target/cpu/toolchain.h"

#include <fmt/format.h>

#include <cstdlib>
#include <set>

#include "sunward/core/base/cache.h"
#include "sunward/core/base/hash.h"
#include "sunward/core/base/process.h"
#include "sunward/error.h"

namespace sunward::cpu {
namespace {

Path find_compiler(const Isa& isa) {
  if (auto chosen = chosen_compiler()) return *chosen;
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

std::string version_of(const Path& compiler) {
  return run_command({compiler.string(), "--version"}).output;
}

Recipe recipe_for(const Isa& isa) {
  Recipe recipe{.compiler = find_compiler(isa), .headers = header_texts()};
  std::vector<std::string>& flags = recipe.kernel_flags;
  if (isa.vector_bytes == 64) flags.emplace_back("-mprefer-vector-width=512");
  if (version_of(recipe.compiler).find("clang") == std::string::npos) {
    // Early scheduling hoists a register tile's loads until it spills, and some tunings split the
    // multiply-adds that a tile is made of.
    flags.insert(flags.end(), {"-fno-schedule-insns", "--param=avoid-fma-max-bits=0"});
  }
  return recipe;
}

}  // namespace

std::optional<Path> chosen_compiler() {
  const char* chosen = std::getenv("SUNWARD_CXX");
  if (chosen == nullptr || *chosen == '\0') return std::nullopt;
  if (auto found = find_program(chosen)) return found;
  throw Error("SUNWARD_CXX names {}, which is not a program", quote(chosen));
}

Toolchain::Toolchain(const Isa& isa) : Toolchain(isa, recipe_for(isa)) {}

Toolchain::Toolchain(const Isa& isa, Recipe recipe)
    : isa_(&isa), recipe_(std::move(recipe)), kernel_flags_(common_flags()) {
  kernel_flags_.insert(kernel_flags_.end(),
                       {"-march=" + std::string(isa.march()), "-ffp-contract=off", "-fwrapv",
                        "-fno-math-errno", "-fno-trapping-math", "-fno-stack-protector"});
  kernel_flags_.insert(kernel_flags_.end(), isa.extension_flags.begin(), isa.extension_flags.end());
  kernel_flags_.insert(kernel_flags_.end(), recipe_.kernel_flags.begin(),
                       recipe_.kernel_flags.end());
  std::string identity =
      fmt::format("{}\n{}", version_of(recipe_.compiler), fmt::join(kernel_flags_, " "));
  for (const auto& [name, text] : recipe_.headers) identity += fmt::format("\n{}", text);
  cache_ = cache_folder(Path("kernels") / fingerprint(identity).substr(0, 16));
  for (const auto& [name, text] : recipe_.headers) {
    if (!is_intact(cache_ / name)) store_in_cache(cache_ / name, text);
  }
}

Path Toolchain::compile(const KernelSource& kernel) const {
  Path object = cache_ / (kernel.symbol + ".o");
  translate(kernel.text, "kernel.cpp", object);
  return object;
}

Path Toolchain::compile_keeping_assembly(const KernelSource& kernel) const {
  const Path assembly = cache_ / (kernel.symbol + ".s");
  Path object = cache_ / (kernel.symbol + ".o");
  translate(kernel.text, "kernel.cpp", assembly);
  translate(read_file(assembly), "kernel.s", object);
  return object;
}

void Toolchain::translate(std::string_view text, const Path& input_name, const Path& output) const {
  if (is_intact(output)) return;
  const TemporaryFolder folder;
  const Path source = folder.path() / input_name;
  const Path built = folder.path() / output.filename();
  write_file(source, text);
  std::vector<std::string> arguments = kernel_flags_;
  if (output.extension() == ".s") arguments.emplace_back("-S");
  arguments.insert(arguments.end(), {"-I", cache_, source, "-o", built});
  run(std::move(arguments));
  store_in_cache(output, read_file(built));
}

void Toolchain::compile_portable(const Path& source, const Path& object) const {
  std::vector<std::string> arguments = common_flags();
  arguments.insert(arguments.end(), recipe_.portable_flags.begin(), recipe_.portable_flags.end());
  arguments.insert(arguments.end(), {source, "-o", object});
  run(std::move(arguments));
}

void Toolchain::compile_portable_once(const Path& source, const Path& object) const {
  const std::set<Path> files(std::filesystem::directory_iterator(source.parent_path()), {});
  std::string identity = fmt::format("{}", fmt::join(recipe_.portable_flags, " "));
  for (const Path& file : files) identity += fingerprint(read_file(file));
  const Path kept = cache_ / (fingerprint(identity) + ".o");
  if (is_intact(kept)) return write_file(object, read_file(kept));
  compile_portable(source, object);
  store_in_cache(kept, read_file(object));
}

void Toolchain::link(const std::vector<Path>& objects, const Path& output,
                     const std::vector<std::string>& flags) const {
  std::vector<std::string> arguments{"-o", output, "-pthread", "-Wl,--as-needed"};
  arguments.insert(arguments.end(), recipe_.link_flags.begin(), recipe_.link_flags.end());
  arguments.insert(arguments.end(), flags.begin(), flags.end());
  arguments.insert(arguments.end(), objects.begin(), objects.end());
  run(std::move(arguments));
}

void Toolchain::run(std::vector<std::string> arguments) const {
  constexpr size_t kLongestLog = 3000;
  arguments.insert(arguments.begin(), recipe_.flags.begin(), recipe_.flags.end());
  arguments.insert(arguments.begin(), recipe_.compiler.string());
  const CommandResult result = run_command(arguments);
  if (result.status != 0) {
    throw Error("{} failed with status {}:\n{}", recipe_.compiler.string(), result.status,
                result.output.substr(0, kLongestLog));
  }
}

}  // namespace sunward::cpu
