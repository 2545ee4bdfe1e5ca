#include "sunward/core/base/topology.h"

#include <hwloc.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>
#include <sstream>

#include "sunward/error.h"

namespace sunward {
namespace {

/// Version 2 has "QUOTA PERIOD" in one file and version 1 has two. No limit reads "max" or -1.
std::optional<double> quota_of_group(const Path& folder) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

/// From a line "ID:CONTROLLERS:GROUP", the folders that may limit our processor time. A container
/// often sees its own group at the top, whatever the line calls it.
std::vector<Path> limiting_groups(const Path& root, const std::string& line) {
  std::istringstream fields(line);
  std::string id;
  std::string controllers;
  std::string group;
  std::getline(std::getline(std::getline(fields, id, ':'), controllers, ':'), group);
  const bool version_1 = ("," + controllers + ",").find(",cpu,") != std::string::npos;
  if (!version_1 && !controllers.empty()) return {};
  std::vector<Path> folders{root / (version_1 ? "sys/fs/cgroup/cpu" : "sys/fs/cgroup")};
  for (const Path& part : Path(group).relative_path()) folders.push_back(folders.back() / part);
  return folders;
}

std::string cpu_name(hwloc_topology_t system) {
  hwloc_obj_t package = hwloc_get_obj_by_type(system, HWLOC_OBJ_PACKAGE, 0);
  const auto info = [&](const char* key) -> std::string {
    const char* value =
        hwloc_obj_get_info_by_name(package != nullptr ? package : hwloc_get_root_obj(system), key);
    return value != nullptr ? value : "";
  };
  if (std::string model = info("CPUModel"); !model.empty()) return model;
  if (info("CPUPart").empty()) return "unknown CPU";
  return fmt::format("Arm CPU (implementer {}, part {})", info("CPUImplementer"), info("CPUPart"));
}

/// Where cores differ this takes the largest cache, which keeps bounds valid.
void read_cache(hwloc_topology_t system, hwloc_obj_type_t level, int64_t& bytes, int& count,
                bool& assumed) {
  const int instances = hwloc_get_nbobjs_by_type(system, level);
  uint64_t largest = 0;
  for (int i = 0; i < instances; ++i) {
    largest =
        std::max<uint64_t>(largest, hwloc_get_obj_by_type(system, level, i)->attr->cache.size);
  }
  if (largest == 0) return;
  bytes = static_cast<int64_t>(largest);
  count = instances;
  assumed = false;
}

Topology describe_system(hwloc_topology_t system) {
  Topology host{.cpu_name = cpu_name(system), .cpu_quota = read_cpu_quota()};
  host.logical_cpus = std::max(hwloc_get_nbobjs_by_type(system, HWLOC_OBJ_PU), 1);
  const int cores = hwloc_get_nbobjs_by_type(system, HWLOC_OBJ_CORE);
  host.physical_cores = cores > 0 ? cores : host.logical_cpus;
  host.l1_count = host.l2_count = host.physical_cores;
  read_cache(system, HWLOC_OBJ_L1CACHE, host.l1_bytes, host.l1_count, host.l1_assumed);
  read_cache(system, HWLOC_OBJ_L2CACHE, host.l2_bytes, host.l2_count, host.l2_assumed);
  read_cache(system, HWLOC_OBJ_L3CACHE, host.l3_bytes, host.l3_count, host.l3_assumed);
  host.memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return host;
}

Topology discover() {
  const auto check = [](int result) {
    if (result != 0) throw Error("cannot read the CPU's topology: {}", std::strerror(errno));
  };
  hwloc_topology_t system = nullptr;
  check(hwloc_topology_init(&system));
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(system,
                                                                          hwloc_topology_destroy);
  check(hwloc_topology_set_flags(
      system, HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM | HWLOC_TOPOLOGY_FLAG_RESTRICT_TO_CPUBINDING));
  check(hwloc_topology_load(system));
  return describe_system(system);
}

}  // namespace

int Topology::usable_cpus(int threads) const {
  const double limit = std::min<double>(logical_cpus, std::ceil(cpu_quota.value_or(logical_cpus)));
  return std::clamp(threads, 1, static_cast<int>(limit));
}

int Topology::usable_cores(int threads) const {
  return std::min(usable_cpus(threads), physical_cores);
}

const Topology& host_topology() {
  static const Topology host = discover();
  return host;
}

int default_threads() { return host_topology().usable_cores(host_topology().logical_cpus); }

std::optional<double> read_cpu_quota(const Path& root) {
  std::optional<double> tightest;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    for (const Path& folder : limiting_groups(root, line)) {
      const std::optional<double> quota = quota_of_group(folder);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
    }
  }
  return tightest;
}

}  // namespace sunward
