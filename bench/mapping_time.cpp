// How long the cost model takes for each mapping of some files:
//
//     mapping_time examples/mappings/*.toml

#include <fmt/format.h>

#include <chrono>
#include <span>

#include "sunward/analysis/bound/mapping/cost.h"
#include "sunward/analysis/bound/mapping/study_file.h"
#include "sunward/core/machine/catalogue.h"

int main(int count, char** words) try {
  using namespace sunward;
  constexpr int kRepeats = 200000;
  for (const char* file : std::span(words + 1, words + count)) {
    const auto [workload, architecture, mappings] = mapping::read_study(file, catalogue_machine);
    for (const mapping::Mapping& own : mappings) {
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < kRepeats; ++i) mapping::cost_of(workload, architecture, own);
      const std::chrono::duration<double, std::micro> time =
          std::chrono::steady_clock::now() - start;
      fmt::print("{}, {} levels: {:.2f} us\n", file, own.levels.size(), time.count() / kRepeats);
    }
  }
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
