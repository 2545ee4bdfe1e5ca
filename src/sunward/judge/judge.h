#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sunward/judge/checker.h"
#include "sunward/judge/workload.h"
#include "sunward/target/cpu/toolchain.h"

namespace sunward {

/// Seconds, by round and then by step.
using StepTimes = std::vector<std::vector<double>>;

/// Checks and times builds of one graph. Generated code runs only in child processes, so a crash or
/// a hang is a verdict. Functions that give an optional give none if they were told to stop.
class Judge {
 public:
  Judge(const Workload& workload, std::vector<StepMeaning> steps, const cpu::Toolchain& toolchain);

  const std::vector<StepMeaning>& steps() const { return steps_; }

  struct Verified {
    std::string outputs;  ///< A fingerprint.
    StepTimes times;
  };
  enum class Timing : uint8_t { wanted, skipped };
  /// Checks the steps, then times them. Throws VerificationError, naming the layer.
  std::optional<Verified> verify(const Program& program, const std::function<bool()>& stop,
                                 Timing timing = Timing::wanted) const;

  struct Race {
    std::optional<std::string> crash;      ///< If set, there is nothing else.
    std::map<size_t, std::string> faults;  ///< By step. If there are any, there are no times.
    StepTimes incumbent;
    StepTimes challenger;
  };
  /// Checks some of the challenger's steps, then runs the two in turn. Each step is timed in its
  /// place in the whole model, with the caches as they will be in use.
  std::optional<Race> race(const Program& incumbent, const Program& challenger,
                           const std::vector<size_t>& to_check, int rounds,
                           const std::function<bool()>& stop) const;

  struct Timed {
    double seconds = 0;
    double live_flops = 0;  ///< What the machine's arithmetic gave just then.
  };
  /// Times an artifact through its C interface. Throws VerificationError unless it gives, bit for
  /// bit, the outputs that were verified.
  Timed time_artifact(const Path& folder, const Verified& verified, int threads) const;

  /// Checks every step under QEMU, for a program that overwrites nothing in its arena.
  void verify_emulated(const Program& program, const Path& emulator) const;

 private:
  Path link(const TemporaryFolder& folder, const std::vector<const Program*>& programs) const;

  const Graph& reference_;
  std::vector<StepMeaning> steps_;
  const std::vector<Array>& inputs_;
  const Dims& sizes_;
  const cpu::Toolchain& toolchain_;
};

/// The QEMU that runs this instruction set, if one is installed. None runs AVX-512.
std::optional<Path> find_emulator(const Isa& isa);

[[noreturn]] void throw_wrong_step(const Step& step, const std::string& fault);

}  // namespace sunward
