#pragma once

#include <map>
#include <string>
#include <string_view>

#include "sunward/compiler/target/backend.h"

namespace sunward::cuda {

/// nvcc and CUTLASS's headers. CUTLASS sets its kernels up in host code, which NVRTC cannot build.
class CutlassBuilder {
 public:
  /// Throws Error, saying what to install, if either is missing.
  CutlassBuilder();

  struct Built {
    Path library;     ///< A shared one, in the cache. It needs only the driver.
    std::string log;  ///< With the assembler's counts.
  };
  /// Takes about a minute, unless it is in the cache. Throws LibraryBuildError.
  Built build(const KernelSource& source, const std::map<std::string, std::string_view>& headers,
              const std::string& architecture) const;

 private:
  Path nvcc_;
  Path cutlass_;
};

}  // namespace sunward::cuda
