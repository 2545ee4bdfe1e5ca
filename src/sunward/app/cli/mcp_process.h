#pragma once

#include <string>
#include <vector>

#include "sunward/core/base/descriptor.h"
#include "sunward/core/base/files.h"

namespace sunward::cli {

struct ToolCommand {
  std::vector<std::string> words;  ///< The first is the program's path.
  Path output;                     ///< The artifact that it writes, if any.
};

/// A running command, none of whose processes outlives this object, even if we are killed.
///
/// Commands start compilers and Pythons in groups of their own. So a supervisor stands between us
/// and the command: it adopts every orphan, and kills them all when the command ends or we do.
/// There may be one at a time, in a process with one thread.
class ToolProcess {
 public:
  /// Throws Error if it cannot be started.
  explicit ToolProcess(const ToolCommand& command);
  ToolProcess(const ToolProcess&) = delete;
  ToolProcess& operator=(const ToolProcess&) = delete;
  ~ToolProcess();

  /// Becomes readable when the command has ended.
  int end_descriptor() const { return end_.get(); }
  /// Its standard output and standard error so far.
  std::string printed() const;
  std::string messages() const;

 private:
  Descriptor printed_;
  Descriptor messages_;
  Descriptor end_;
};

/// Makes SIGINT, SIGTERM and SIGHUP end the ToolProcess, if there is one, before they end us.
void end_tools_on_signals();

}  // namespace sunward::cli
