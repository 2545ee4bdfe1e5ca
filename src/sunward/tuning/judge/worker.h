#pragma once

#include <optional>
#include <span>
#include <string>

#include "sunward/array.h"
#include "sunward/core/base/descriptor.h"
#include "sunward/tuning/judge/fault.h"
#include "sunward/tuning/judge/process_group.h"

namespace sunward {

struct WorkerLimits {
  double seconds = 300;      ///< For one request.
  int64_t memory_bytes = 0;  ///< Resident, in all its processes. 0 for three quarters of ours.
  int processes = 128;
  int64_t threads = 2048;
  int64_t log_bytes = 16 << 20;
};

/// For our own code and a problem's, where only a hang need be caught.
constexpr WorkerLimits kTrustedLimits{
    .seconds = 3600, .memory_bytes = INT64_MAX, .threads = INT64_MAX};

/// A program that answers requests, as judge/remote.h describes them, and may be hostile. It is
/// stopped whenever it has no request. Whatever goes wrong with it is thrown as a Fault. The reason
/// in a failed reply is "STATUS cause", a line break and the message.
class Worker {
 public:
  /// It gets `shared_file` as its descriptor 3. This does not wait for it to start.
  Worker(const Invocation& invocation, const WorkerLimits& limits, int shared_file = -1);

  struct Reply {
    std::string bytes;
    double seconds = 0;  ///< On our clock, from before it could run until it no longer could.

    Dims words() const;
  };
  Reply ask(const Dims& words, const std::vector<std::string_view>& texts = {});

  /// The process that sent the last reply.
  pid_t speaker() const { return speaker_; }
  ProcessGroup::Usage usage() const { return group_->usage(); }
  /// The end of what it has printed.
  std::string log() const;

 private:
  void await_greeting();
  void send(std::string_view bytes);
  void receive(std::span<char> bytes);
  /// Until the stream is ready for these events, keeping it to its limits meanwhile.
  void wait_for(short events);
  void drain_log();
  void enforce_limits();
  [[noreturn]] void throw_ended();
  [[noreturn]] void stop(const Fault& fault);

  WorkerLimits limits_;
  int shared_file_;
  Descriptor stream_;
  Descriptor log_pipe_;
  std::optional<ProcessGroup> group_;
  pid_t speaker_ = 0;
  double deadline_ = 0;
  double next_inspection_ = 0;
  std::string log_;
  int64_t logged_bytes_ = 0;
};

/// Throws Error, with the reason and the way to do without, unless the sandbox starts here.
void require_sandbox();

}  // namespace sunward
