#include "sunward/target/backend.h"

#include <algorithm>
#include <array>

#include "sunward/base/error.h"
#include "sunward/base/file_ending.h"

namespace sunward {
namespace {

constexpr std::array<std::string_view, 4> kTargetNames{"cpu", "rvv", "cuda", "opencl"};

}  // namespace

std::string_view name_of(Target target) { return kTargetNames.at(static_cast<size_t>(target)); }

Target find_target(std::string_view name) {
  const auto* found = std::ranges::find(kTargetNames, lower_case(std::string(name)));
  if (found == kTargetNames.end()) {
    throw InputError("the target {} is unknown; use cpu, cuda, opencl or rvv", quote(name));
  }
  return static_cast<Target>(found - kTargetNames.begin());
}

CompiledKernel Backend::compile_cutlass(const tile::LibraryGemm& /*call*/) const {
  throw Error("the target {} has no CUTLASS kernels", name_of(target()));
}

}  // namespace sunward
