// Puts any compiler's RISC-V assembly through the model that ranks Sunward's own kernels:
//
//     rvv_cycles CORE FILE.s FUNCTION BUFFERS
//
// The function takes an array of that many pointers. The estimate is printed as JSON.

#include <fmt/format.h>

#include "sunward/compiler/target/rvv/time_model.h"

int main(int count, char** words) try {
  using namespace sunward;
  if (count != 5) throw std::runtime_error("usage: rvv_cycles CORE FILE.s FUNCTION BUFFERS");
  const rvv::Core core = rvv::find_core(words[1]);
  const rvv::Estimate estimate = rvv::TimeModel(core).estimate(
      read_file(words[2]), {.symbol = words[3], .buffers = std::stoi(words[4])});
  std::vector<std::string> calls;
  for (const auto& [name, times] : estimate.library_calls) {
    calls.push_back(fmt::format("\"{}\": {}", name, times));
  }
  fmt::print(R"({{"cycles": {}, "hertz": {}, "guessed_branches": {}, "calls": {{{}}}}})"
             "\n",
             estimate.cycles, core.hertz, estimate.guessed_branches, fmt::join(calls, ", "));
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
