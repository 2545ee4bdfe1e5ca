#include <gmock/gmock.h>
#include <sched.h>

#include "sunward/core/base/isa.h"
#include "sunward/core/base/topology.h"
#include "sunward/error.h"

namespace sunward {
namespace {

TEST(Isa, IsFoundByNameOrAlias) {
  for (const Isa& isa : known_isas()) EXPECT_EQ(&find_isa(isa.name), &isa);
  EXPECT_EQ(find_isa("AVX2").name, "x86-64-v3");
  EXPECT_EQ(find_isa("arm64").lanes(), 4);
  EXPECT_EQ(&find_isa("native"), &host_isa());
  EXPECT_THAT([] { find_isa("z80"); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("x86-64-v4")));
}

TEST(Isa, HostRunsExactlyTheLevelsUpToItsOwn) {
  const Isa& host = host_isa();
  EXPECT_TRUE(host_runs(extended_host_isa(true)));
  EXPECT_EQ(extended_host_isa(true).march(), host.name);
  for (const Isa& isa : known_isas()) {
    if (!isa.extension_flags.empty()) continue;
    EXPECT_EQ(host_runs(isa),
              isa.architecture == host.architecture && isa.vector_bytes <= host.vector_bytes);
  }
}

/// Exits with the number of CPUs and cores seen on one CPU, as two digits.
[[noreturn]] void count_when_pinned() {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  CPU_SET(sched_getcpu(), &mask);
  sched_setaffinity(0, sizeof mask, &mask);
  _exit((10 * host_topology().logical_cpus) + default_threads());
}

TEST(TopologyDeathTest, HonoursTheAffinityMask) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, with no topology yet.
  EXPECT_EXIT(count_when_pinned(), testing::ExitedWithCode(11), "");
}

TEST(Topology, LimitsThreadsByCoresAndQuota) {
  Topology host{.logical_cpus = 16, .physical_cores = 8};
  EXPECT_EQ(host.usable_cores(4), 4);
  EXPECT_EQ(host.usable_cores(100), 8);
  EXPECT_EQ(host.usable_cpus(100), 16);
  host.cpu_quota = 2.5;
  EXPECT_EQ(host.usable_cores(100), 3);
  host.cpu_quota = 0.1;
  EXPECT_EQ(host.usable_cpus(100), 1);
}

std::optional<double> quota_with(const std::string& groups,
                                 const std::vector<std::pair<Path, std::string>>& files) {
  const TemporaryFolder root;
  const auto put = [&](const Path& path, const std::string& text) {
    std::filesystem::create_directories((root.path() / path).parent_path());
    write_file(root.path() / path, text);
  };
  put("proc/self/cgroup", groups);
  for (const auto& [path, text] : files) put("sys/fs/cgroup" / path, text);
  return read_cpu_quota(root.path());
}

TEST(CpuQuota, IsTheTightestOfAllAncestors) {
  EXPECT_EQ(quota_with("0::/a/b/c\n", {{"a/cpu.max", "150000 100000\n"},
                                       {"a/b/cpu.max", "400000 100000\n"},
                                       {"a/b/c/cpu.max", "max 100000\n"}}),
            1.5);
}

TEST(CpuQuota, IsFoundInAVersionOneContainer) {
  EXPECT_EQ(
      quota_with("3:cpuset:/\n2:cpu,cpuacct:/docker/id\n",
                 {{"cpu/cpu.cfs_quota_us", "200000\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}),
      2.0);
}

TEST(CpuQuota, MayBeAbsent) {
  EXPECT_EQ(quota_with("0::/\n", {{"cpu.max", "max 100000\n"}}), std::nullopt);
  EXPECT_EQ(quota_with("1:cpu:/\n",
                       {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}),
            std::nullopt);
}

}  // namespace
}  // namespace sunward
