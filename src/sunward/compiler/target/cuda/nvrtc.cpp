#include "sunward/compiler/target/cuda/nvrtc.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "sunward/compiler/target/cuda/site_packages.h"
#include "sunward/error.h"

namespace sunward::cuda {
namespace {

/// The empty one stands for the loader's own search.
std::vector<Path> library_folders() {
  std::vector<Path> folders{Path()};
  if (const char* home = std::getenv("CUDA_HOME"))
    folders.insert(folders.begin(), Path(home) / "lib64");
  folders.emplace_back("/usr/local/cuda/lib64");
  for (const Path& site : site_packages())
    folders.insert(folders.end(), {site / "nvidia/cu13/lib", site / "nvidia/cuda_nvrtc/lib"});
  return folders;
}

/// NVRTC opens its builtins by name, which finds them outside the search path only once loaded.
void* open_with_builtins(const Path& file) {
  void* library = dlopen(file.c_str(), RTLD_NOW);
  if (library == nullptr) return nullptr;
  for (const Path& other : entries_of(file.parent_path(), "libnvrtc-builtins.so."))
    dlopen(other.c_str(), RTLD_NOW);
  return library;
}

std::string_view nvrtc_package(int driver_major) {
  return driver_major == 12 ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc";
}

void* open_nvrtc(int driver_major) {
  constexpr int kOldest = 12;
  constexpr int kNewest = 13;
  if (driver_major < kOldest)
    throw Error("the NVIDIA driver is for CUDA {}; install one for 12 or later", driver_major);
  if (const char* chosen = std::getenv("SUNWARD_NVRTC"); chosen != nullptr && *chosen != '\0') {
    if (void* library = open_with_builtins(chosen)) return library;
    throw Error("SUNWARD_NVRTC names {}, which cannot be loaded: {}", quote(chosen),
                printable(dlerror()));
  }
  for (const Path& folder : library_folders()) {
    for (int major = std::min(driver_major, kNewest); major >= kOldest; --major) {
      if (void* library = open_with_builtins(folder / fmt::format("libnvrtc.so.{}", major)))
        return library;
    }
  }
  throw Error(
      "CUDA kernels are built with NVRTC {}, and none was found; install the CUDA toolkit, or run "
      "`pip install {}`, or set SUNWARD_NVRTC to the path of libnvrtc.so",
      driver_major == kOldest ? "12 for this driver" : "12 or later", nvrtc_package(driver_major));
}

}  // namespace

Nvrtc::Nvrtc(int driver_major) : library_(open_nvrtc(driver_major)) {
  if (major_and_minor().first <= driver_major) return;
  throw Error(
      "SUNWARD_NVRTC names NVRTC {}, whose code a driver for CUDA {} cannot load; unset it, and "
      "run `pip install {}`",
      version(), driver_major, nvrtc_package(driver_major));
}

template <class... Arguments>
int Nvrtc::attempt(const char* function, Arguments... arguments) const {
  void* address = dlsym(library_, function);
  if (address == nullptr)
    throw Error("this NVRTC has no {}; install version 12 or later", function);
  return reinterpret_cast<int (*)(Arguments...)>(address)(arguments...);
}

template <class... Arguments>
void Nvrtc::call(const char* function, Arguments... arguments) const {
  if (const int status = attempt(function, arguments...))
    throw Error("{} failed with status {}", function, status);
}

std::pair<int, int> Nvrtc::major_and_minor() const {
  int major = 0;
  int minor = 0;
  call("nvrtcVersion", &major, &minor);
  return {major, minor};
}

std::string Nvrtc::version() const {
  const auto [major, minor] = major_and_minor();
  return fmt::format("{}.{}", major, minor);
}

std::string Nvrtc::fetch(void* program, const std::string& what) const {
  size_t size = 0;
  call(("nvrtcGet" + what + "Size").c_str(), program, &size);
  std::string bytes(size, '\0');
  call(("nvrtcGet" + what).c_str(), program, bytes.data());
  return bytes;
}

Nvrtc::Compiled Nvrtc::compile(const std::string& source,
                               const std::map<std::string, std::string_view>& headers,
                               const std::vector<std::string>& options) const {
  constexpr size_t kLongestLog = 3000;
  const std::map<std::string, std::string> terminated(headers.begin(), headers.end());
  std::vector<const char*> names;
  std::vector<const char*> texts;
  std::vector<const char*> flags;
  for (const auto& [name, text] : terminated) {
    names.push_back(name.c_str());
    texts.push_back(text.c_str());
  }
  for (const std::string& option : options) flags.push_back(option.c_str());
  // Earlier versions have neither the cache nor the option.
  if (major_and_minor() >= std::pair(12, 9)) flags.push_back("--no-cache");

  void* program = nullptr;
  call("nvrtcCreateProgram", &program, source.c_str(), "kernel.cu", static_cast<int>(names.size()),
       texts.data(), names.data());
  const std::shared_ptr<void> owner(program,
                                    [&](void* made) { attempt("nvrtcDestroyProgram", &made); });
  const int status =
      attempt("nvrtcCompileProgram", program, static_cast<int>(flags.size()), flags.data());
  std::string log = fetch(program, "ProgramLog");
  std::erase(log, '\0');
  if (status != 0)
    throw Error("NVRTC {} failed with status {}:\n{}", version(), status,
                log.substr(0, kLongestLog));
  return {fetch(program, "CUBIN"), log};
}

}  // namespace sunward::cuda
