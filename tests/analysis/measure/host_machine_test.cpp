#include "sunward/analysis/measure/host_machine.h"

#include <gtest/gtest.h>

#include <cstdlib>

#include "sunward/analysis/measure/probe.h"
#include "sunward/analysis/measure/probe_kernels.h"
#include "sunward/array.h"
#include "sunward/core/base/isa.h"
#include "sunward/core/base/topology.h"
#include "sunward/core/machine/machine_file.h"

namespace sunward {
namespace {

class HostMachine : public testing::Test {
 protected:
  HostMachine() { setenv("SUNWARD_HOME", home.path().c_str(), 1); }

  TemporaryFolder home;
};

TEST_F(HostMachine, IsProbedOnceAndThenRead) {
  const Machine machine = host_machine(1);
  EXPECT_EQ(machine.isa, host_isa().name);
  EXPECT_EQ(machine.memories.front().bytes, host_topology().l1_bytes);
  EXPECT_EQ(machine.memories.back().name, "DRAM");
  EXPECT_EQ(machine_text(host_machine(1)), machine_text(machine));
}

TEST_F(HostMachine, SurplusThreadsAddNoCores) {
  const Machine machine = host_machine(100000);
  EXPECT_EQ(machine.engines.at(0).count, default_threads());
  EXPECT_EQ(host_machine_file(100000), host_machine_file(host_topology().logical_cpus));
  EXPECT_EQ(host_machine(50000).threads, 50000);
}

TEST_F(HostMachine, ReplacesADamagedFile) {
  write_file(host_machine_file(1), "version = ");
  const std::string probed = machine_text(host_machine(1));
  EXPECT_EQ(read_file(host_machine_file(1)), probed);
}

TEST_F(HostMachine, KeepsTheBestEverSeen) {
  const Machine earlier{
      "", "armv8-a", 1, {{"core", 1, {{DType::f32, 1e18, 1}}}}, {{"L1", 1, 1, 1e18}}};
  write_file(host_machine_file(1), machine_text(earlier));
  probe_machine(1, 0);
  const Machine best = host_machine(1);
  EXPECT_EQ(best.engines.at(0).rates.at(0).flops_per_second, 1e18);
  EXPECT_GT(best.engines.at(0).rates.at(0).operations_per_second, 1);
  EXPECT_EQ(best.memories.at(0).bytes_per_second, 1e18);
  EXPECT_LT(best.memories.at(1).bytes_per_second, 1e18);
}

TEST_F(HostMachine, LooksAgainAfterADay) {
  const Path file = host_machine_file(1);
  write_file(file, machine_text(
                       {"", "armv8-a", 1, {{"core", 1, {{DType::f32, 7, 1}}}}, {{"L1", 1, 1, 7}}}));
  EXPECT_EQ(host_machine(1).memories.at(0).bytes_per_second, 7);
  std::filesystem::last_write_time(file, std::chrono::file_clock::now() - std::chrono::hours(25));
  EXPECT_GT(host_machine(1).memories.at(0).bytes_per_second, 7);
}

TEST(Probe, CountsItsWork) {
  const Array buffer(DType::u8, {kSweepUnit});
  EXPECT_EQ(run_sweep(Writes::none, buffer.bytes(), 3), 3 * kSweepUnit);
  EXPECT_EQ(run_sweep(Writes::all, buffer.bytes(), 3), 6 * kSweepUnit);
  EXPECT_EQ(run_arithmetic(Arithmetic::multiply_add_f32, 5),
            2 * run_arithmetic(Arithmetic::multiply_add_f64, 5));
  EXPECT_GT(live_flops(2), 0);
}

}  // namespace
}  // namespace sunward
