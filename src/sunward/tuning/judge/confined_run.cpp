#include "sunward/tuning/judge/confined_run.h"

#include <fcntl.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "sunward/analysis/measure/timing.h"
#include "sunward/core/base/descriptor.h"
#include "sunward/error.h"

namespace sunward {

ConfinedRun run_confined(const Invocation& invocation, double seconds) {
  const TemporaryFolder folder;
  const Path output = folder.path() / "output";
  const Path log = folder.path() / "log";
  const auto create = [](const Path& file) {
    return checked(open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600),
                   "create a temporary file");
  };
  const Descriptor output_file(create(output));
  const Descriptor log_file(create(log));
  ProcessGroup group(invocation, {.stream = output_file.get(), .log = log_file.get()});
  for (const double deadline = now() + seconds;;
       std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    const bool has_ended = group.has_ended();
    if (file_size(output) + file_size(log) > (16U << 20))
      return {.failure = "it printed more than 16 MiB"};
    if (has_ended) break;
    const ProcessGroup::Usage usage = group.usage();
    if (usage.resident_bytes > (int64_t{2} << 30))
      return {.failure = "it used more than 2 GiB of memory"};
    if (usage.processes > 32) return {.failure = "it started more than 32 processes"};
    if (now() > deadline)
      return {.failure = fmt::format("it ran for more than {} seconds", seconds)};
  }
  const int status = group.end();
  if (status == 0) return {.output = read_file(output)};
  const std::string said = read_file(log);
  return {.failure = fmt::format(
              "it ended with status {}: {}", status,
              printable_lines(said.substr(said.size() - std::min<size_t>(said.size(), 600))))};
}

}  // namespace sunward
