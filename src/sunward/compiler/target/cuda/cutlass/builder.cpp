#include "sunward/compiler/target/cuda/cutlass/builder.h"

#include <fmt/format.h>

#include <cstdlib>
#include <sstream>

#include "sunward/compiler/target/cuda/site_packages.h"
#include "sunward/core/base/cache.h"
#include "sunward/core/base/hash.h"
#include "sunward/core/base/process.h"

namespace sunward::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHowToInstall =
    "run `pip install 'nvidia-cutlass>=4.2'`, or set CUTLASS_DIR to a checkout";

std::optional<Path> path_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' ? std::optional<Path>(value) : std::nullopt;
}

Path find_nvcc() {
  if (const auto chosen = path_in("SUNWARD_NVCC")) {
    if (auto found = find_program(*chosen)) return *found;
    throw Error("SUNWARD_NVCC names {}, which is not a program", quote(chosen->string()));
  }
  std::vector<Path> names{"nvcc", "/usr/local/cuda/bin/nvcc"};
  if (const auto home = path_in("CUDA_HOME")) names.insert(names.begin(), *home / "bin/nvcc");
  for (const Path& name : names) {
    if (auto found = find_program(name)) return *found;
  }
  throw Error(
      "CUTLASS kernels are built with nvcc, and none was found; install the CUDA toolkit, or set "
      "SUNWARD_NVCC to its path");
}

Path version_file(const Path& root) { return root / "include/cutlass/version.h"; }

Path find_cutlass() {
  const auto has_headers = [](const Path& root) {
    std::error_code missing;
    return fs::exists(version_file(root), missing);
  };
  if (const auto chosen = path_in("CUTLASS_DIR")) {
    if (has_headers(*chosen)) return fs::absolute(*chosen);
    throw Error("CUTLASS_DIR names {}, which has no include/cutlass; name a checkout's root",
                quote(chosen->string()));
  }
  std::vector<Path> roots = site_packages();
  for (Path& root : roots) root /= "cutlass_library/source";
  roots.emplace_back("/usr/local/cutlass");
  for (const Path& root : roots) {
    if (has_headers(root)) return root;
  }
  throw Error("CUTLASS's headers were not found; {}", kHowToInstall);
}

void check_version(const Path& root) {
  const std::string text = read_file(version_file(root));
  const auto defined = [&](std::string_view macro) {
    const size_t at = text.find(macro);
    return at == std::string::npos ? 0 : std::atoi(text.c_str() + at + macro.size());
  };
  const std::pair version(defined("#define CUTLASS_MAJOR"), defined("#define CUTLASS_MINOR"));
  if (version >= std::pair(4, 2)) return;
  throw Error("{} has CUTLASS {}.{}, which is too old; {}", quote(root.string()), version.first,
              version.second, kHowToInstall);
}

/// Each error comes with pages of template arguments.
std::string errors_in(const std::string& log) {
  constexpr size_t kLongest = 3000;
  std::istringstream lines(log);
  std::string errors;
  for (std::string line; std::getline(lines, line) && errors.size() < kLongest;) {
    if (line.find("error: ") != std::string::npos) errors += line.substr(0, kLongest / 6) + "\n";
  }
  return printable_lines(errors.empty() ? log.substr(0, kLongest) : errors);
}

}  // namespace

CutlassBuilder::CutlassBuilder() : nvcc_(find_nvcc()), cutlass_(find_cutlass()) {
  check_version(cutlass_);
}

CutlassBuilder::Built CutlassBuilder::build(const KernelSource& source,
                                            const std::map<std::string, std::string_view>& headers,
                                            const std::string& architecture) const {
  // With assertions on, the assembler would make each wgmma wait for the one before.
  std::vector<std::string> command{
      "-std=c++17",
      "-O2",
      "-DNDEBUG",
      "--expt-relaxed-constexpr",
      "-w",
      "-shared",
      fmt::format("-gencode=arch=compute_{0},code=sm_{0}", architecture),
      "-Xptxas=-v",
      "-Xcompiler=-fPIC,-fvisibility=hidden",
      "-Xlinker=--exclude-libs=ALL,--strip-all"};
  std::string recipe =
      fmt::format("{}{}{}{}", fmt::join(command, " "), run_command({nvcc_, "--version"}).output,
                  read_file(version_file(cutlass_)), source.text);
  for (const auto& [name, text] : headers) recipe += text;
  const Path cache = cache_folder("kernels/cutlass");
  const Path library = cache / (fingerprint(recipe) + ".so");
  const Path log = Path(library).replace_extension(".log");
  if (is_intact(library) && is_intact(log)) return {library, read_file(log)};

  // nvcc hands paths to a shell, so it works where they are plain.
  const TemporaryFolder folder;
  for (const auto& [name, text] : headers) write_file(folder.path() / name, text);
  write_file(folder.path() / "kernel.cu", source.text);
  const Path root = folder.path() / "cutlass_root";
  fs::create_directory_symlink(cutlass_, root);
  command.insert(command.begin(), nvcc_);
  command.insert(command.end(), {"-I", root / "include", "-I", root / "tools/util/include",
                                 folder.path() / "kernel.cu", "-o", folder.path() / "kernel.so"});
  const CommandResult result = run_command(command);
  if (result.status != 0)
    throw LibraryBuildError("nvcc failed with status {}:\n{}", result.status,
                            errors_in(result.output));
  store_in_cache(log, result.output);
  store_in_cache(library, read_file(folder.path() / "kernel.so"));
  return {library, result.output};
}

}  // namespace sunward::cuda
