#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sunward/tuning/judge/sandbox.h"

namespace sunward {

struct Invocation {
  std::vector<std::string> command;
  std::map<std::string, std::string> variables;  ///< Set on top of the environment.
  std::optional<Confinement> sandbox;
};

/// A program and all that it starts, in a session of their own. They are killed on destruction, and
/// the program also when the thread that started it ends.
class ProcessGroup {
 public:
  struct Files {
    int stream = -1;  ///< Its standard input and output.
    int log = -1;     ///< Its standard error.
    int shared = -1;  ///< Its descriptor 3, if there is one.
  };

  ProcessGroup(const Invocation& invocation, const Files& files);
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  ~ProcessGroup() { end(); }

  void freeze() const;
  void thaw() const;

  struct Usage {
    int processes = 0;
    int64_t threads = 0;
    int64_t resident_bytes = 0;
  };
  Usage usage() const;

  bool has_ended() const;
  /// Kills what is left. Gives the program's exit status, or 128 plus its signal.
  int end();

 private:
  pid_t id_ = 0;
  std::optional<int> status_;
};

}  // namespace sunward
