#include "sunward/target.h"

#include <algorithm>
#include <array>

#include "sunward/core/base/file_ending.h"
#include "sunward/error.h"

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

}  // namespace sunward
