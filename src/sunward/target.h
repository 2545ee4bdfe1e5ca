#pragma once

#include <cstdint>
#include <string_view>

namespace sunward {

enum class Target : uint8_t { cpu, rvv, cuda, opencl };

std::string_view name_of(Target target);
/// Takes any letter case. Throws InputError, listing the choices.
Target find_target(std::string_view name);
/// Whether kernels run as groups of threads, in a memory of their own.
constexpr bool is_device(Target target) { return target >= Target::cuda; }

}  // namespace sunward
