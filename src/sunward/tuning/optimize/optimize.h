#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sunward/compiler/target/backend.h"
#include "sunward/core/base/files.h"
#include "sunward/core/graph/example.h"
#include "sunward/core/graph/graph.h"
#include "sunward/core/machine/machine.h"
#include "sunward/error.h"
#include "sunward/tuning/chat/client.h"

namespace sunward {

namespace gemm {
struct Description;
}

struct OptimizeOptions {
  /// Seconds of tuning, after the first verified build. With 0, default schedules are kept.
  double budget = 60;
  int threads = 0;             ///< 0 for one on each usable core.
  std::string cpu = "native";  ///< See find_isa. For RVV, the name of a core.
  std::string prefix = "model";
  /// Keeps to the model's own multiplications, without the rewrites that do less.
  bool direct = false;
  /// Real inputs by name, to verify and time with. The others are made up.
  std::map<std::string, Array> inputs;
  /// The finished artifact must reproduce these.
  std::vector<Example> examples;
  /// Gets a line of text at each step.
  std::function<void(const std::string&)> progress;
  /// Polled on the calling thread. Once it is true, tuning ends with the best result so far; before
  /// there is a verified one, optimize throws Interrupted.
  std::function<bool()> should_stop;
  Target target = Target::cpu;
  std::string arch;   ///< For CUDA, such as "sm_90". By default, the GPU's.
  bool tf32 = false;  ///< Lets CUDA's tensor cores multiply fp32, rounded to 10 bits.
  /// A command that runs programs on a board, or under an emulator or a checking tool.
  std::string runner;
  /// If not, the artifact is only checked: the result has no times, and nothing is tuned.
  bool is_timed = true;
  /// `.tile` files that replace generated kernels, by the name of a kernel's file or its layer.
  std::map<std::string, Path> kernels;
  /// The `.gemm` file that the graph is of. On CUDA, its kernels are built as it says.
  std::shared_ptr<const gemm::Description> description;
  /// The store that tuning starts from and adds to: a file, "none", or empty for the user's own.
  std::string knowledge;
  /// If it has a URL, that model gets the time that the built-in actor leaves, and at least half.
  chat::Settings llm;
  /// bf16 or i8: what the weights of matrix products are rounded to. This changes the results.
  std::optional<DType> precision;
  /// If not, kernels get no verdict on their data flow: for a build that is not kept.
  bool is_proved = true;
  /// The last so many of `inputs` are weights. Checks keep their values, and draw only the others.
  size_t weight_inputs = 0;
  /// If not, the ranges are far wider than their use, and only sizes up to the inputs' are checked.
  bool checks_far_sizes = true;
};

struct LlmReport {
  std::string model;
  int trials = 0;
  int valid = 0;  ///< Right, within three repairs.
  int kept = 0;
  int notes = 0;
  int64_t tokens = 0;
  std::string ended_by;  ///< Set if its budget or its server ended its work.
};

/// One launch of a kernel.
struct KernelReport {
  std::string name;                 ///< Of its main layer. A user's text.
  std::vector<std::string> layers;  ///< All that it covers. Users' text.
  std::string operations;           ///< Such as "Conv+Add+Relu".
  std::string family;
  std::string schedule;
  std::string file;               ///< In the artifact's kernels/, without its ending.
  std::optional<double> seconds;  ///< In its place in the model.
  std::optional<double> bound_seconds;
  std::string limit;  ///< The resource behind the bound.
  int64_t contraction_flops = 0;
  int64_t threads = 1;  ///< Of one task.
  int64_t shared_bytes = 0;
  std::optional<Resources> resources;
  std::string verdict;  ///< The checker's. Empty for a library's kernel, or after an interrupt.
  std::optional<double> check_seconds;
  bool is_edited = false;
  /// The generated kernel's time over the edited one's, from interleaved runs.
  std::optional<double> edit_speedup;
};

/// Times are absent where nothing could give them, and bounds where the ceilings are unknown.
struct OptimizeResult {
  std::string isa;
  int threads = 1;
  Target target = Target::cpu;
  std::string device;         ///< The name of the device or core, if there is one.
  bool runs_here = false;     ///< Whether this computer can load the artifact.
  std::string source_ending;  ///< Of the kernels' files.
  bool verified = false;
  std::string not_run;  ///< Why it is not.
  std::vector<std::string> verified_against;
  /// The largest difference from an example, as a share of an output's largest value.
  std::optional<double> framework_error;
  std::map<std::string, int64_t> sizes;  ///< Of the dimensions with ranges, as timed and bounded.
  std::string timing;                    ///< "measured", "emulated", "modelled" or "none".
  std::optional<double> seconds;         ///< The median of calls to the finished artifact.
  /// The fused bound, with warm caches but on CUDA, for the algorithms in use, and the resource
  /// behind it.
  std::optional<double> bound_seconds;
  std::string limit;
  std::optional<Machine> machine;
  /// That of the model as written, which is higher if an algorithm saves multiplications.
  std::optional<double> direct_bound_seconds;
  /// The bound at the arithmetic rate that the machine gave while the artifact was timed.
  std::optional<double> live_bound_seconds;
  /// The default schedules' time over the tuned ones', from interleaved runs; 1 with no change.
  double tuning_speedup = 1;
  int trials = 0;
  int kept = 0;
  bool interrupted = false;
  double compile_seconds = 0;  ///< To the first verified build.
  double tuning_seconds = 0;
  std::vector<std::string> warnings;  ///< Why it is slower than it might be.
  std::vector<KernelReport> kernels;  ///< In running order.
  int recalled = 0;                   ///< Kernels whose schedules came from the knowledge store.
  std::optional<LlmReport> llm;
  std::optional<DType> precision;
  /// The largest change that it makes to an output, as a share of that output's largest value.
  std::optional<double> precision_error;
};

/// Throws InputError for options that are out of range, or do not go with the target.
void check_options(const OptimizeOptions& options);

/// Compiles, verifies and tunes a graph, and writes the artifact, all but its report, into the
/// empty `folder`. Throws VerificationError if a default kernel is wrong.
OptimizeResult optimize(const Graph& graph, const OptimizeOptions& options, const Path& folder);

}  // namespace sunward
