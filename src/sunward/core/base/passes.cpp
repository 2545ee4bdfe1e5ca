#include "sunward/core/base/passes.h"

#include <atomic>
#include <chrono>
#include <cstdlib>

#include "sunward/core/base/files.h"
#include "sunward/error.h"

namespace sunward {
namespace {

double milliseconds() {
  const auto time = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::milli>(time).count();
}

std::string switch_value(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

int next_run() {
  static std::atomic<int> runs = 0;
  return runs++;
}

}  // namespace

PassWatcher::PassWatcher(std::string_view ending)
    : ending_(ending),
      folder_(switch_value("SUNWARD_DUMP")),
      validates_(switch_value("SUNWARD_VALIDATE") == "1"),
      run_(folder_.empty() ? 0 : next_run()),
      start_(milliseconds()) {}

void PassWatcher::after(std::string_view pass, const std::function<std::string()>& print,
                        const std::function<void()>& validate) {
  if (!folder_.empty()) {
    const double taken = milliseconds() - start_;
    std::filesystem::create_directories(folder_);
    write_file(Path(folder_) / fmt::format("{:03}-{:02}-{}{}", run_, stage_++, pass, ending_),
               fmt::format("# {}: {:.3f} ms\n{}", pass, taken, print()));
  }
  try {
    if (validates_) validate();
  } catch (const InputError& error) {
    throw Error("the IR is not valid after the pass {}: {}", pass, error.what());
  }
  start_ = milliseconds();
}

}  // namespace sunward
