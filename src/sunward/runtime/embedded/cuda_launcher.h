// A CUTLASS kernel. Its code is a shared library that launches it, which is loaded from memory.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include "device.h"

namespace {

class Launcher {
 public:
  static constexpr long kType = 4;  // In Gemm.

  bool open(const Code& code) {
    const long bytes = code.end - code.start;
    file_ = memfd_create(code.symbol, MFD_CLOEXEC);
    if (file_ < 0 || ::write(file_, code.start, bytes) != bytes)
      return fail("a CUTLASS kernel could not be put in a memory file");
    // A debugger opens this path too, and under /proc/self would hang on a file of its own.
    char process[16] = {};
    if (readlink("/proc/self", process, sizeof process - 1) < 0)
      return fail("a CUTLASS kernel is loaded through /proc, which is not mounted");
    snprintf(path_, sizeof path_, "/proc/%s/fd/%d", process, file_);
    library_ = dlopen(path_, RTLD_NOW);
    if (library_ == nullptr) return fail("a CUTLASS kernel could not be loaded: %s", dlerror());
    launch_ = entry("sunward_launch");
    return passes(entry("sunward_check")) && passes(entry("sunward_prepare"));
  }

  // The loader knows a library by its path, so that stays taken for as long as it is loaded.
  void close() {
    if (library_ != nullptr) dlclose(library_);
    const bool stays = library_ != nullptr && dlopen(path_, RTLD_NOW | RTLD_NOLOAD) != nullptr;
    if (file_ >= 0 && !stays) ::close(file_);
  }

  bool launch(char* const* buffers, void* stream) const { return passes(launch_, buffers, stream); }

 private:
  Entry entry(const char* name) const { return {dlsym(library_, name), name}; }

  template <class... Arguments>
  static bool passes(Entry entry, Arguments... arguments) {
    const char* reason = entry.call<const char*>(arguments...);
    return reason == nullptr || fail("a CUTLASS kernel failed in %s: %s", entry.name, reason);
  }

  int file_;
  char path_[48];
  void* library_;
  Entry launch_;
};

}  // namespace
