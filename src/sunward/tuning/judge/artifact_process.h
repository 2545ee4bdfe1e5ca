#pragma once

#include <vector>

#include "sunward/tuning/judge/contestant.h"

namespace sunward {

/// One of our own artifacts, run in a process of its own. That is stopped between calls, so none of
/// its threads spins while a contestant is timed.
class ArtifactProcess {
 public:
  /// The artifact has its own weights, so the signature's parameters are ignored.
  ArtifactProcess(const Path& artifact, const Signature& signature, int threads);

  /// The outputs are valid until the next call.
  ForeignArrays run(const ForeignArrays& inputs);

 private:
  Signature signature_;
  SharedFile file_;
  CallArena arena_;
  Contestant process_;
};

}  // namespace sunward
