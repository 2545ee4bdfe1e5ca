#include <gtest/gtest.h>

#include "sunward/tuning/suites/baseline_file.h"

namespace sunward::suites {
namespace {

const Yardstick kCompiled{1, 2, "torch.compile", 10};

TEST(Baselines, StayUnlessALaterRunIsMuchFaster) {
  EXPECT_FALSE(doubt_about(kCompiled, {1, 9, true}));
  EXPECT_FALSE(doubt_about(kCompiled, {3, 30, true}));
  EXPECT_FALSE(doubt_about(kCompiled, {1, std::nullopt, true}));
  EXPECT_TRUE(doubt_about(kCompiled, {1, 7, true}));
  EXPECT_FALSE(doubt_about(kCompiled, {1, 7, false}));
  EXPECT_TRUE(doubt_about(kCompiled, {1, 5, false}));
  EXPECT_TRUE(doubt_about(kCompiled, {0.5, 10, true}));
}

TEST(Baselines, ThatAreProvisionalLastUntilAQuietRun) {
  const TemporaryFolder folder;
  const BaselineFile file(folder.path() / "baselines.json", "a machine");
  file.add("key", "", {1, 4, "PyTorch eager", 4, true});
  EXPECT_FALSE(doubt_about(file.find("key").value(), {1, 4, false}));
  EXPECT_TRUE(doubt_about(file.find("key").value(), {1, 4, true}));
  EXPECT_EQ(file.add("key", "", kCompiled).seconds, 4);
  EXPECT_EQ(file.add("key", "", kCompiled, true).seconds, 2);
  EXPECT_FALSE(doubt_about(file.find("key").value(), {1, 10, true}));
}

}  // namespace
}  // namespace sunward::suites
