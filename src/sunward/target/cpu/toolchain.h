#pragma once

#include <string>
#include <vector>

#include "sunward/base/files.h"
#include "sunward/machine/isa.h"
#include "sunward/target/cpu/emit.h"

namespace sunward::cpu {

/// The C++ compiler for one instruction set: SUNWARD_CXX if set, else the system's g++, clang++ or
/// cross g++. Its functions may be called from several threads.
class Toolchain {
 public:
  /// Throws Error, saying what to install, if there is no compiler.
  explicit Toolchain(const Isa& isa);

  /// The kernel's object file, in the cache; compiled unless it is there already.
  Path compile(const KernelSource& kernel) const;
  /// Compiles for the architecture's oldest CPUs, so that the code can ask which one it runs on.
  void compile_portable(const Path& source, const Path& object) const;
  /// Makes a shared library or a program of object files.
  void link(const std::vector<Path>& objects, const Path& output,
            const std::vector<std::string>& flags) const;

  const Isa& isa() const { return *isa_; }

 private:
  void run(std::vector<std::string> arguments) const;

  const Isa* isa_;
  Path compiler_;
  std::vector<std::string> kernel_flags_;
  Path cache_;
};

}  // namespace sunward::cpu
