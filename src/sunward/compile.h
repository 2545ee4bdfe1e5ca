#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "sunward/manifest.h"

namespace sunward {

/// One entry of a module.
struct EntrySource {
  std::string name;                   ///< A letter, and then letters, digits or underscores.
  Path model;                         ///< A `.graph` or ONNX file.
  std::map<std::string, Range> dims;  ///< As with --dim.
  /// The name of a dimension with a range. It declares that a row's bits do not depend on the other
  /// rows of a call, which is then tested.
  std::string batch_invariant;
};

struct CompileOptions {
  Target target = Target::cpu;
  std::string cpu = "native";  ///< As with --cpu.
  std::string arch;            ///< As with --arch.
  int threads = 0;             ///< To schedule for. With 0, one for each usable core.
  std::string prefix = "module";
  bool is_proved = true;
  /// Polled on the calling thread. Once it is true, `compile` throws Interrupted.
  std::function<bool()> should_stop;
};

struct CompileResult {
  int kernels = 0;
  int proved = 0;
  std::vector<std::string> unproved;  ///< The files of those that the prover gave up on, and why.
  int64_t weight_bytes = 0;
};

/// Writes a module to `folder`, in one step, with the schedules that need no tuning. Weights of one
/// name are one, and must be equal. It never forks this process, and any threads may call it at
/// once. Throws InputError, or VerificationError if a kernel is refuted or a declaration does not
/// hold.
CompileResult compile(const std::vector<EntrySource>& entries, const CompileOptions& options,
                      const Path& folder);

}  // namespace sunward
