#include "sunward/app/cli/stop_signals.h"

#include <pthread.h>

#include <csignal>
#include <cstdlib>

#include "sunward/analysis/measure/timing.h"
#include "sunward/app/cli/commands.h"
#include "sunward/app/cli/console.h"
#include "sunward/core/base/temporary_folders.h"

namespace sunward::cli {
namespace {

/// `timeout` signals both the program and its group, which is one request.
constexpr double kEchoSeconds = 0.1;

sigset_t stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  return signals;
}

}  // namespace

void block_stop_signals() {
  const sigset_t signals = stop_signals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

StopSignals::StopSignals(Path staging, std::string first_message)
    : staging_(std::move(staging)),
      first_message_(std::move(first_message)),
      watcher_(&StopSignals::watch, this) {}

StopSignals::~StopSignals() {
  closing_ = true;
  pthread_kill(watcher_.native_handle(), SIGINT);
  watcher_.join();
}

bool StopSignals::wait_for_signal() const {
  const sigset_t signals = stop_signals();
  int signal = 0;
  sigwait(&signals, &signal);
  return !closing_;
}

void StopSignals::watch() {
  if (!wait_for_signal()) return;
  received_ = true;
  print_message(first_message_ + "; Ctrl-C again leaves at once");
  for (const double first = now(); now() < first + kEchoSeconds;) {
    if (!wait_for_signal()) return;
  }
  discard_temporary_folder(staging_);
  print_message("interrupted");
  std::_Exit(kInterrupted);
}

}  // namespace sunward::cli
