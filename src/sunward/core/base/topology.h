#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "sunward/core/base/files.h"

namespace sunward {

/// The part of this computer that the process's affinity mask and cgroup leave to it.
struct Topology {
  std::string cpu_name;
  int logical_cpus = 1;
  int physical_cores = 1;
  std::optional<double> cpu_quota;  ///< In CPUs, if a cgroup limits our processor time.

  // Data caches: the size of one, and how many serve our CPUs. For a level that the system does
  // not report we assume the size given here, with L1 and L2 private and one L3.
  int64_t l1_bytes = int64_t{32} << 10;
  int64_t l2_bytes = int64_t{1} << 20;
  int64_t l3_bytes = int64_t{32} << 20;
  int l1_count = 1;
  int l2_count = 1;
  int l3_count = 1;
  bool l1_assumed = true;
  bool l2_assumed = true;
  bool l3_assumed = true;

  int64_t memory_bytes = 0;

  /// How many of `threads` can run at once for long: the quota, rounded up, is a limit too.
  int usable_cpus(int threads) const;
  /// How many cores those can occupy.
  int usable_cores(int threads) const;
};

/// As it was at the first call.
const Topology& host_topology();

/// One for each usable core.
int default_threads();

/// The tightest CPU limit of our cgroup (version 1 or 2) and its ancestors, in CPUs.
/// `root` is where /proc and /sys are found.
std::optional<double> read_cpu_quota(const Path& root = "/");

}  // namespace sunward
