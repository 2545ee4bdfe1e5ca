#pragma once

#include "sunward/analysis/profile/recording.h"
#include "sunward/app/api/load_model.h"

// Runs a model under its framework's own profiler, in a child process.

namespace sunward {

struct LiveRun {
  LoadedModel model;
  /// None for a JAX model, which has no such profiler on a CPU.
  std::optional<profile::Recording> recording;
};

/// `runtime` is "eager" or "compile".
LiveRun record_pytorch(const ModelRequest& request, const std::string& runtime, int threads);
LiveRun record_onnx_runtime(const ModelRequest& request, int threads);

/// What sunward._record wrote into a folder.
profile::Recording read_recording(const Path& folder);

}  // namespace sunward
