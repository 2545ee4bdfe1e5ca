#include "sunward/analysis/measure/host_machine.h"

#include <algorithm>
#include <cctype>
#include <chrono>
#include <optional>

#include "sunward/analysis/measure/probe.h"
#include "sunward/analysis/measure/timing.h"
#include "sunward/core/base/cache.h"
#include "sunward/core/base/isa.h"
#include "sunward/core/base/topology.h"
#include "sunward/core/machine/machine_file.h"
#include "sunward/error.h"

namespace sunward {
namespace {

/// The file can be made again, so a damaged one counts as missing. One with no seal is an older
/// release's, or the user's own.
std::optional<Machine> stored_machine(int threads) {
  const Path file = host_machine_file(threads);
  if (is_sealed(file) && !is_intact(file)) return std::nullopt;
  try {
    Machine machine = read_machine(file);
    machine.threads = std::max(threads, 1);
    return machine;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

Machine store_best(Machine machine, int threads) {
  if (const auto earlier = stored_machine(threads)) machine = best_of(std::move(machine), *earlier);
  try {
    store_in_cache(host_machine_file(threads), machine_text(machine));
  } catch (const std::runtime_error&) {
    return machine;  // With no room anywhere, the next run measures again.
  }
  return machine;
}

/// A virtual machine's bandwidth changes with its host and its neighbours.
bool is_recent(const Path& file) {
  const auto age = std::chrono::file_clock::now() - std::filesystem::last_write_time(file);
  return age < std::chrono::days(1);
}

void raise_to(double& rate, double seen) { rate = std::max(rate, seen); }

void raise_to(Engine& engine, const Engine& earlier) {
  raise_to(engine.instructions_per_second, earlier.instructions_per_second);
  for (Engine::Rate& rate : engine.rates) {
    const auto seen = std::ranges::find(earlier.rates, rate.type, &Engine::Rate::type);
    if (seen == earlier.rates.end()) continue;
    raise_to(rate.flops_per_second, seen->flops_per_second);
    raise_to(rate.operations_per_second, seen->operations_per_second);
  }
}

void raise_to(Memory& memory, const Memory& earlier) {
  raise_to(memory.bytes_per_second, earlier.bytes_per_second);
  raise_to(memory.read_bytes_per_second, earlier.read_bytes_per_second);
}

template <class Part>
void raise_to(std::vector<Part>& parts, const std::vector<Part>& earlier) {
  for (Part& part : parts) {
    const auto seen = std::ranges::find(earlier, part.name, &Part::name);
    if (seen != earlier.end()) raise_to(part, *seen);
  }
}

}  // namespace

Machine host_machine(int threads) {
  std::optional<Machine> stored = stored_machine(threads);
  if (stored && is_recent(host_machine_file(threads))) return *std::move(stored);
  return store_best(measure_ceilings(threads), threads);
}

Machine probe_machine(int threads, double seconds) {
  const double deadline = now() + seconds;
  Machine best = measure_ceilings(threads);
  while (now() < deadline) best = best_of(measure_ceilings(threads), best);
  return store_best(std::move(best), threads);
}

Path host_machine_file(int threads) {
  const Topology& host = host_topology();
  const int cores = host.usable_cores(threads);
  // Virtual machines give one name to several generations of CPU, which their caches tell apart.
  std::string name = fmt::format(
      "machine {:.80} {} {}k {}x{}k {}x{}k {} cores {} cpus", host.cpu_name, host_isa().name,
      host.l1_bytes >> 10, std::min(host.l2_count, cores), host.l2_bytes >> 10,
      std::min(host.l3_count, cores), host.l3_bytes >> 10, cores, host.usable_cpus(threads));
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '-');
  return cache_folder() / (name + ".toml");
}

Machine best_of(Machine fresh, const Machine& earlier) {
  raise_to(fresh.engines, earlier.engines);
  raise_to(fresh.memories, earlier.memories);
  return fresh;
}

}  // namespace sunward
