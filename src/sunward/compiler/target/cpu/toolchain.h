#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sunward/compiler/target/cpu/emit.h"
#include "sunward/core/base/files.h"
#include "sunward/core/base/isa.h"

namespace sunward::cpu {

/// The program that SUNWARD_CXX names, if it is set. Throws Error if there is no such program.
std::optional<Path> chosen_compiler();

/// A compiler, and what it must be told beyond what all instruction sets have in common.
struct Recipe {
  Path compiler;
  std::vector<std::string> flags;  ///< For every call.
  std::vector<std::string> kernel_flags;
  std::vector<std::string> portable_flags;
  std::vector<std::string> link_flags;
  std::map<std::string, std::string_view> headers;  ///< What kernels include, by name.
};

/// The C++ compiler for one instruction set. Its functions may be called from several threads.
class Toolchain {
 public:
  /// With SUNWARD_CXX if set, else the system's g++, clang++ or cross g++. Throws Error, saying
  /// what to install, if there is none.
  explicit Toolchain(const Isa& isa);
  Toolchain(const Isa& isa, Recipe recipe);

  /// The kernel's object file, in the cache; compiled unless it is there already.
  Path compile(const KernelSource& kernel) const;
  /// The same by way of assembly text, which stays beside the object with the ending ".s".
  Path compile_keeping_assembly(const KernelSource& kernel) const;
  /// Compiles for the architecture's oldest CPUs, so that the code can ask which one it runs on.
  void compile_portable(const Path& source, const Path& object) const;
  /// The same through the cache. All that the source includes must be beside it, or the system's.
  void compile_portable_once(const Path& source, const Path& object) const;
  /// Makes a shared library or a program of object files.
  void link(const std::vector<Path>& objects, const Path& output,
            const std::vector<std::string>& flags) const;

  const Isa& isa() const { return *isa_; }
  const Recipe& recipe() const { return recipe_; }

 private:
  /// Makes `output` of `text`, which is in the language of `input_name`, unless it is there
  /// already.
  void translate(std::string_view text, const Path& input_name, const Path& output) const;
  void run(std::vector<std::string> arguments) const;

  const Isa* isa_;
  Recipe recipe_;
  std::vector<std::string> kernel_flags_;
  Path cache_;
};

}  // namespace sunward::cpu
