#include "sunward/core/base/passes.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <set>

#include "sunward/core/base/files.h"
#include "sunward/error.h"

namespace sunward {
namespace {

/// The IR is a number, which must stay even.
int run_steps(int second_step) {
  const auto print = [](const int& number) { return std::to_string(number) + "\n"; };
  const auto validate = [](const int& number) {
    if (number % 2 != 0) throw InputError("it is odd");
  };
  return run_passes<int>(2, {".number", print, validate},
                         {{"double", [](int number) { return 2 * number; }},
                          {"add", [=](int number) { return number + second_step; }}});
}

TEST(Passes, AreValidatedAndNamedIfTheyFail) {
  setenv("SUNWARD_VALIDATE", "1", 1);
  EXPECT_EQ(run_steps(6), 10);
  EXPECT_THAT([] { run_steps(1); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("after the pass add: it is odd")));
}

TEST(Passes, AreDumpedInOrderWithTheirTimes) {
  const TemporaryFolder folder;
  setenv("SUNWARD_DUMP", folder.path().c_str(), 1);
  run_steps(6);
  unsetenv("SUNWARD_DUMP");
  std::string all;
  for (const Path& file :
       std::set<Path>(std::filesystem::recursive_directory_iterator(folder.path()), {})) {
    if (file.extension() == ".number") all += read_file(file);
  }
  EXPECT_THAT(all, testing::ContainsRegex("start.*2\n.*double.* ms.*4\n.*add.* ms.*10\n"));
}

}  // namespace
}  // namespace sunward
