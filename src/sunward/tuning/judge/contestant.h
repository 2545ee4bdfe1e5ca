#pragma once

#include <functional>
#include <string>

#include "sunward/tuning/judge/call_arena.h"
#include "sunward/tuning/judge/worker.h"

namespace sunward {

/// A solution, as the worker that runs it needs to be told of it.
struct Entry {
  Invocation invocation;
  /// Its outputs go to the arena. Otherwise it returns arrays of its own.
  bool writes_in_place = true;
  bool on_device = false;
  /// It may start a compiler in its first call, and not only while it is prepared.
  bool compiles_late = false;
};

/// A solution in its own process. embedded/solution_host.h and the Python package's worker are the
/// other side.
class Contestant {
 public:
  Contestant(const Entry& entry, const WorkerLimits& limits, const SharedFile& file);

  /// Builds the solution for a workload, whose parameters are in the arena. Gives a word from the
  /// worker on what it did: the name of its device, or how it matched parameters.
  std::string prepare(const CallArena& arena, const Signature& signature,
                      const std::string& recipe);
  /// Readies it for batches of up to so many calls.
  void reserve(int64_t calls);

  struct Turn {
    double seconds = 0;         ///< On the judge's clock.
    double device_seconds = 0;  ///< What it says that a device's events gave, or 0.
    bool calls_reference = false;
  };
  /// Runs the first calls of the arena. With none, it only frees the last outputs.
  Turn run(int64_t calls, bool cold = false);
  /// Of the last turn.
  ForeignArrays outputs(int64_t call) const;

  bool writes_in_place() const { return entry_.writes_in_place; }
  bool on_device() const { return entry_.on_device; }
  /// After its last turn.
  int64_t resident_bytes() const { return resident_bytes_; }

 private:
  void refuse_new_processes();

  Entry entry_;
  Worker worker_;
  const CallArena* arena_ = nullptr;
  std::vector<Port> ports_;
  int64_t reserved_ = 0;
  int64_t resident_bytes_ = 0;
  std::optional<int> processes_;
  Dims addresses_;
};

}  // namespace sunward
