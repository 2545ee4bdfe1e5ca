#include "sunward/analysis/measure/evict_caches.h"

#include <sched.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "sunward/array.h"
#include "sunward/core/base/topology.h"

namespace sunward {
namespace {

std::vector<int> allowed_cpus() {
  cpu_set_t set;
  sched_getaffinity(0, sizeof set, &set);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

void read_lines_on(int cpu, const volatile std::byte* data, int64_t bytes) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(cpu, &only);
  sched_setaffinity(0, sizeof only, &only);
  for (int64_t at = 0; at < bytes; at += 64) [[maybe_unused]]
    const std::byte unused = data[at];
}

}  // namespace

void evict_caches() {
  static const std::vector<int> cpus = allowed_cpus();
  const Topology& topology = host_topology();
  const int64_t each =
      2 * (topology.l2_bytes + (topology.l3_bytes * topology.l3_count / std::ssize(cpus)));
  static const Array junk = [&] {
    Array array(DType::u8, {each * std::ssize(cpus)});
    std::ranges::fill(array.bytes(), std::byte{1});  // Untouched pages would all be one.
    return array;
  }();
  std::vector<std::jthread> readers;
  for (const int cpu : cpus)
    readers.emplace_back(read_lines_on, cpu, junk.data() + (std::ssize(readers) * each), each);
}

}  // namespace sunward
