#include "sunward/compiler/target/rvv/cores.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "sunward/core/base/file_ending.h"
#include "sunward/core/base/isa.h"
#include "sunward/error.h"

namespace sunward::rvv {

std::span<const Core> known_cores() {
  // A chip's maker chooses the clock and the caches, so those are only typical.
  static constexpr std::array<Core, 4> kCores{{{"spacemit-x60", 256, 1.6e9, 1 << 17},
                                               {"sifive-x280", 512, 1e9, 1 << 18},
                                               {"sifive-p670", 128, 2e9, 1 << 18},
                                               {"rv64gcv"}}};
  return kCores;
}

Core find_core(std::string_view name) {
  const std::string wanted = lower_case(std::string(name));
  const bool on_riscv = host_isa().architecture == Architecture::riscv64;
  if (wanted == "native" && !on_riscv) return known_cores().front();
  if (on_riscv && (wanted == "native" || wanted == host_isa().name)) {
    return {host_isa().name, int64_t{8} * host_vector_bytes()};
  }
  std::vector<std::string_view> choices;
  for (const Core& core : known_cores()) {
    if (core.name == wanted) return core;
    choices.push_back(core.name);
  }
  throw InputError("{} is not a known RISC-V core; choose {} or native", quote(name),
                   fmt::join(choices, ", "));
}

}  // namespace sunward::rvv
