#pragma once

#include <optional>
#include <string>

#include "sunward/systems/agent/tools.h"

namespace sunward::agent {

/// What one browser context showed at one moment.
struct Snapshot {
  Value state = Value::dict();  ///< Those keys of the state that the page shows.
  std::string fingerprint;      ///< Of its address, its text and what is typed in its fields.
  int64_t bookmark = 0;         ///< The host's number for the page and its cookies.
  bool can_open = false;        ///< To open its address again repeats no action.
  bool is_as_loaded = false;    ///< Nothing has been clicked or typed since its address was opened.
};

struct Job {
  enum class Work : uint8_t { open, look, call };

  Work work = Work::look;
  size_t context = 0;
  std::optional<int64_t> bookmark;  ///< Where to open or to call. Without one it is the first page.
  const Tool* tool = nullptr;
  Value arguments;
};

struct Outcome {
  enum class End : uint8_t {
    done,
    failed,  ///< The tool raised an error, or a bookmark gave another page.
    timed_out,
    lost,     ///< The browser, or the way to the site, is gone.
    refused,  ///< A request that may be destructive was not allowed.
  };

  size_t context = 0;
  End end = End::done;
  Value value;
  std::string message;
  bool has_sent = false;             ///< Something may have reached the site during a call.
  std::optional<Snapshot> snapshot;  ///< Afterwards, if there still is a page.
};

/// The browser and the clock. Each context does one job at a time, and all work at once.
/// It throws only Error.
class Host {
 public:
  virtual ~Host() = default;

  virtual double now() = 0;
  virtual void start(const Job& job) = 0;
  /// The next job to end, if one does within that time.
  virtual std::optional<Outcome> wait(double seconds) = 0;
  /// Drops the context's job and its page. No outcome follows.
  virtual void cancel(size_t context) = 0;

  /// The context's page, as text for a model.
  virtual std::string describe(size_t context) = 0;
  virtual bool confirm(const std::string& call) = 0;
  virtual void progress(const std::string& text) = 0;
};

}  // namespace sunward::agent
