#pragma once

#include <atomic>
#include <thread>

#include "sunward/core/base/files.h"

namespace sunward::cli {

/// Holds back Ctrl-C and SIGTERM for the rest of the process, so that only a StopSignals sees them.
/// Call it before any thread starts.
void block_stop_signals();

/// The first signal sets `received`. The second removes `staging` and ends the process.
class StopSignals {
 public:
  StopSignals(Path staging, std::string first_message);
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  bool received() const { return received_; }

 private:
  void watch();
  /// False once we are being destroyed.
  bool wait_for_signal() const;

  Path staging_;
  std::string first_message_;
  std::atomic<bool> received_ = false;
  std::atomic<bool> closing_ = false;
  std::thread watcher_;
};

}  // namespace sunward::cli
