#include "sunward/core/base/temporary_folders.h"

#include <gtest/gtest.h>

#include <csignal>

#include "sunward/core/base/process.h"

namespace sunward {
namespace {

namespace fs = std::filesystem;

int64_t entries_in(const Path& folder) { return std::distance(fs::directory_iterator(folder), {}); }

void die_with_a_folder_in(const Path& parent) {
  const auto job = [&] {
    const TemporaryFolder folder(parent);
    write_file(folder.path() / "half", "done");
    raise(SIGKILL);
    return "";
  };
  ASSERT_EQ(run_in_child(job, 600).text, "SIGKILL");
}

TEST(TemporaryFolders, OfKilledRunsGoWithTheNextOne) {
  const TemporaryFolder parent;
  die_with_a_folder_in(parent.path());
  EXPECT_EQ(entries_in(parent.path()), 1);
  write_file(parent.path() / "file", "");
  EXPECT_EQ(entries_in(parent.path()), 1);
  EXPECT_TRUE(fs::exists(parent.path() / "file"));
}

TEST(TemporaryFolders, ThatAreLiveOrAreNotOursStay) {
  const TemporaryFolder parent;
  const TemporaryFolder live(parent.path());
  const TemporaryFolder elsewhere;
  write_file(live.path() / "file", "");
  write_file(elsewhere.path() / "lock", "");
  fs::create_directory(parent.path() / ".sunward-backup");
  fs::create_directory_symlink(elsewhere.path(), parent.path() / ".sunward-tmp-linked");
  die_with_a_folder_in(parent.path());
  remove_abandoned_folders(parent.path());
  EXPECT_EQ(entries_in(parent.path()), 3);
  EXPECT_TRUE(fs::exists(live.path() / "file"));
  EXPECT_TRUE(fs::exists(elsewhere.path() / "lock"));
}

}  // namespace
}  // namespace sunward
