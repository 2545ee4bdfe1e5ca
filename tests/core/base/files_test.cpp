#include "sunward/core/base/files.h"

#include <gmock/gmock.h>

#include "sunward/error.h"

namespace sunward {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Files, WritingReplacesAndLeavesNothingElse) {
  const TemporaryFolder folder;
  const Path path = folder.path() / "file";
  write_file(path, "old");
  const MappedFile before = map_file(path);
  write_file(path, "new");
  EXPECT_EQ(before.text(), "old");
  EXPECT_EQ(read_file(path), "new");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(Files, ReadingNamesTheFileAndTheCause) {
  const TemporaryFolder folder;
  EXPECT_THAT([&] { read_file(folder.path()); }, ThrowsMessage<InputError>(HasSubstr("folder")));
  EXPECT_THAT([&] { read_file(folder.path() / "a\x1b"); },
              ThrowsMessage<InputError>(HasSubstr("a\\x1b': No such file")));
}

}  // namespace
}  // namespace sunward
