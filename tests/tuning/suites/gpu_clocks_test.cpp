#include "sunward/tuning/suites/gpu_clocks.h"

#include <gmock/gmock.h>

#include "sunward/core/base/process.h"
#include "sunward/error.h"

namespace sunward::suites {
namespace {

/// In place of NVML, so that no test can reach a real card. Its clock falls at each reading unless
/// it is locked, and it writes down every change that is asked of it.
class StandIn : public testing::Test {
 protected:
  void SetUp() override {
    const Path source = folder_.path() / "nvml.cpp";
    write_file(source, R"(
      #include <stdio.h>
      static unsigned locked, falling = 2000;
      static int note(const char* what, unsigned megahertz) {
        FILE* log = fopen(LOG, "a");
        fprintf(log, "%s %u;", what, locked = megahertz);
        return fclose(log);
      }
      extern "C" {
      int nvmlInit_v2() { return 0; }
      int nvmlDeviceGetHandleByIndex_v2(unsigned, void** device) { return *device = &locked, 0; }
      int nvmlDeviceGetHandleByUUID(const char*, void** device) { return *device = &locked, 0; }
      int nvmlDeviceGetClockInfo(void*, int, unsigned* now) { return *now = locked ? locked : falling -= 200, 0; }
      int nvmlDeviceSetGpuLockedClocks(void*, unsigned low, unsigned) { return low > 3000 ? 4 : note("lock", low); }
      int nvmlDeviceResetGpuLockedClocks(void*) { return note("reset", 0); }
      })");
    write_file(log_, "");
    const CommandResult built = run_command(
        {"g++", "-shared", "-fPIC", "-DLOG=\"" + log_.string() + "\"", source, "-o", library_});
    ASSERT_EQ(built.status, 0) << built.output;
  }

  std::optional<std::string> warning_after_two_readings(std::optional<int> lock) const {
    GpuClocks clocks(lock, library_.c_str());
    clocks.read();
    clocks.read();
    return clocks.take_warning();
  }

  TemporaryFolder folder_;
  Path library_ = folder_.path() / "stand_in.so";
  Path log_ = folder_.path() / "log";
};

TEST_F(StandIn, AMovingClockGetsAWarningAndIsLeftAlone) {
  EXPECT_EQ(warning_after_two_readings({}), "the GPU's clock moved between 1600 and 1800 MHz");
  EXPECT_EQ(read_file(log_), "");
}

TEST_F(StandIn, ALockIsTakenOnRequestAndUndone) {
  EXPECT_EQ(warning_after_two_readings(1500), std::nullopt);
  EXPECT_EQ(read_file(log_), "lock 1500;reset 0;");
}

TEST_F(StandIn, ARefusedLockIsAnError) {
  EXPECT_THROW(warning_after_two_readings(9000), Error);
  EXPECT_EQ(read_file(log_), "");
}

TEST(GpuClocks, AMissingLibraryGetsAWarning) {
  GpuClocks clocks({}, "/nonexistent");
  clocks.read();
  EXPECT_EQ(clocks.take_warning(), "the GPU's clock could not be read");
}

}  // namespace
}  // namespace sunward::suites
