#include "sunward/bound/resources.h"

#include <algorithm>
#include <map>

#include "sunward/base/error.h"

namespace sunward::bound {
namespace {

struct Choice {
  const Engine* engine = nullptr;
  double per_second = 0;
};

/// The fastest engine for a type. One that no engine lists is granted the best rate of any listed
/// type, times the lanes that it gains by being narrower.
Choice fastest(const Machine& machine, DType type, double Engine::Rate::* kind) {
  Choice listed;
  Choice granted;
  for (const Engine& engine : machine.engines) {
    for (const Engine::Rate& rate : engine.rates) {
      const int64_t gain = std::max<int64_t>(bits_of(rate.type) / bits_of(type), 1);
      const double per_second = rate.*kind * engine.count * static_cast<double>(gain);
      Choice& best = rate.type == type ? listed : granted;
      if (per_second > best.per_second) best = {&engine, per_second};
    }
  }
  if (listed.engine == nullptr && granted.engine == nullptr) {
    throw InputError("the machine {} gives no rate for arithmetic; add one to its description",
                     quote(machine.name));
  }
  return listed.engine != nullptr ? listed : granted;
}

void consider(Limit& limit, double seconds, const std::string& resource) {
  if (seconds > limit.seconds) limit = {seconds, resource};
}

void consider_engines(Limit& limit, const Machine& machine, const Arithmetic& arithmetic) {
  struct Busy {
    double multiply_add_pipes = 0;
    double all_pipes = 0;
  };
  std::map<const Engine*, Busy> seconds;
  for (const auto& [type, least] : arithmetic.least) {
    double operations = least.operations;
    const Engine* contracting = nullptr;
    if (least.multiply_adds > 0) {
      const Choice fused = fastest(machine, type, &Engine::Rate::flops_per_second);
      seconds[fused.engine].multiply_add_pipes += 2 * least.multiply_adds / fused.per_second;
      contracting = fused.engine;
    }
    if (operations == 0) continue;
    const Choice simple = fastest(machine, type, &Engine::Rate::operations_per_second);
    if (simple.engine == contracting) operations += least.multiply_adds;
    seconds[simple.engine].all_pipes += operations / simple.per_second;
  }
  for (const auto& [engine, busy] : seconds) {
    consider(limit, busy.multiply_add_pipes, "multiply-add");
    consider(limit, busy.all_pipes, "arithmetic");
  }
}

void consider_memories(Limit& limit, const Machine& machine, const Traffic& traffic) {
  const auto capacity = [](const Memory& m) { return static_cast<double>(m.bytes) * m.count; };
  double nearer = 0;
  for (const Memory& memory : machine.memories) nearer += capacity(memory);

  // What nearer levels cannot hold comes from this level or a farther one, at the best of their
  // rates.
  double rate = 0;
  double read_rate = 0;
  for (auto level = machine.memories.rbegin(); level != machine.memories.rend(); ++level) {
    if (level->bytes_per_second <= 0) {
      throw InputError("the machine {} gives no bandwidth for {}; add one to its description",
                       quote(machine.name), quote(level->name));
    }
    nearer -= capacity(*level);
    const bool knows_reads = level->read_bytes_per_second > 0;
    rate = std::max(rate, level->bytes_per_second);
    read_rate = std::max(read_rate, knows_reads ? level->read_bytes_per_second : rate);
    const auto spilled = [&](double bytes) { return std::max(bytes - nearer, 0.0); };
    const double reads = traffic.uncached_reads + spilled(traffic.other_reads);
    // The caches count twice: full of inputs at the start, and of results at the end.
    const double writes = spilled(traffic.writes);
    consider(limit, std::max((reads + writes) / rate, reads / read_rate), level->name);
  }
}

}  // namespace

Limit slowest_resource(const Machine& machine, const Arithmetic& arithmetic,
                       const Traffic& traffic) {
  Limit limit;
  consider_engines(limit, machine, arithmetic);
  consider_memories(limit, machine, traffic);
  return limit;
}

}  // namespace sunward::bound
