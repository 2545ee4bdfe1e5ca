#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sunward/compiler/compile/workload.h"
#include "sunward/core/graph/example.h"
#include "sunward/tuning/verify/paths.h"

namespace sunward {

/// Seconds, by round and then by step.
using StepTimes = std::vector<std::vector<double>>;

/// Where a time comes from.
enum class Timing : uint8_t { none, modelled, emulated, measured };

std::string_view name_of(Timing timing);

/// Where and how kernels are judged.
struct Testbed {
  /// Without a site, they run in a fork of this process.
  std::optional<Site> site;
  Timing timing = Timing::measured;
  /// The least tolerance for f32, where a coarser product was asked for.
  double tolerance = 0;
  bool is_emulated = false;
  bool cuts_loops_short = false;  ///< After kFewTurns.
};

/// Checks and times builds of one graph. Generated code runs only in child processes, so a crash or
/// a hang is a verdict. Functions that give an optional give none if they were told to stop.
class Verifier {
 public:
  Verifier(const Workload& workload, std::vector<StepMeaning> steps, Testbed testbed);

  /// For the same graph at other sizes, or in another testbed. It times nothing, tries fewer
  /// inputs, and links no code that this one has linked.
  Verifier elsewhere(const Workload& workload, std::vector<StepMeaning> steps,
                     Testbed testbed) const;

  /// The same for another workload, with the same testbed and effort.
  Verifier on(const Workload& workload, std::vector<StepMeaning> steps) const;

  /// Runs one call, unchecked: see record_path.
  std::optional<CallPath> path_of(const Program& program, int64_t turn,
                                  const std::function<bool()>& stop) const;

  struct Verified {
    std::string outputs;  ///< A fingerprint.
    StepTimes times;      ///< As the testbed's timing says, which may be none.
  };
  /// Checks the steps, times them, and checks them on troublesome inputs. Throws
  /// VerificationError, naming the layer.
  std::optional<Verified> verify(const Program& program, const std::function<bool()>& stop) const;
  /// The same in every round. It runs nothing.
  StepTimes modelled_times(const Program& program, int rounds = 1) const;

  struct Race {
    std::optional<std::string> crash;      ///< If set, there is nothing else.
    std::map<size_t, std::string> faults;  ///< By step. If there are any, there are no times.
    StepTimes incumbent;
    StepTimes challenger;
  };
  /// Checks some of the challenger's steps, then runs the two in turn. Each step is timed in its
  /// place in the whole model, with the caches as they will be in use. With modelled times, nothing
  /// is run or checked.
  std::optional<Race> race(const Program& incumbent, const Program& challenger,
                           const std::vector<size_t>& to_check, int rounds,
                           const std::function<bool()>& stop) const;

  /// An artifact as write_artifact left it.
  struct Artifact {
    Path folder;
    Path build;
    const Program& program;
    const Graph& graph;  ///< Unoptimised, with its size symbols.
  };
  struct Final {
    std::optional<double> seconds;     ///< Unless the testbed's times are modelled, or none.
    std::optional<double> live_flops;  ///< What this CPU's arithmetic gave just then.
    /// The largest difference from a user's example, as a share of an output's largest value.
    std::optional<double> example_error;
  };
  /// Calls an artifact through its C interface. Throws VerificationError unless it gives, bit for
  /// bit, the outputs that were verified, and the examples' within rounding.
  Final try_artifact(const Artifact& artifact, const Verified& verified,
                     const std::vector<Example>& examples) const;

 private:
  /// The code that was linked last.
  struct Linked {
    TemporaryFolder folder;
    std::string identity;
    Path code;
  };

  Path linked(const std::vector<const Program*>& programs) const;
  bool runs_for_times() const { return testbed_.timing >= Timing::emulated; }
  /// Gives the job, in a child process, a runner of these programs.
  ChildResult with_runner(const std::vector<const Program*>& programs,
                          const std::function<std::string(Runner&)>& job,
                          const std::function<bool()>& stop) const;

  const Workload& workload_;
  std::vector<StepMeaning> steps_;
  Testbed testbed_;
  double effort_ = 1;
  std::shared_ptr<Linked> linked_ = std::make_shared<Linked>();
};

}  // namespace sunward
