#include "sunward/target/cuda/nvrtc.h"

#include <dlfcn.h>

#include <cstdlib>
#include <memory>

#include "sunward/base/error.h"
#include "sunward/target/cuda/site_packages.h"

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

void* open_nvrtc() {
  if (const char* chosen = std::getenv("SUNWARD_NVRTC"); chosen != nullptr && *chosen != '\0') {
    if (void* library = open_with_builtins(chosen)) return library;
    throw Error("SUNWARD_NVRTC names {}, which cannot be loaded: {}", quote(chosen),
                printable(dlerror()));
  }
  for (const Path& folder : library_folders()) {
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12"}) {
      if (void* library = open_with_builtins(folder / name)) return library;
    }
  }
  throw Error(
      "CUDA kernels are built with NVRTC 12 or later, and none was found; install the CUDA "
      "toolkit, or "
      "run `pip install nvidia-cuda-nvrtc`, or set SUNWARD_NVRTC to the path of libnvrtc.so");
}

}  // namespace

Nvrtc::Nvrtc() : library_(open_nvrtc()) {}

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

std::string Nvrtc::version() const {
  int major = 0;
  int minor = 0;
  call("nvrtcVersion", &major, &minor);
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
