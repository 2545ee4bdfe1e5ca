#pragma once

#include "sunward/compiler/compile/workload.h"
#include "sunward/tuning/verify/runner.h"
#include "sunward/tuning/verify/step_checker.h"

namespace sunward {

/// Runs a runner's first program, and checks each step. Throws VerificationError, naming the layer.
class StepVerifier {
 public:
  StepVerifier(Runner& runner, const Program& program, const Workload& workload,
               const std::vector<StepMeaning>& steps, double tolerance)
      : runner_(runner),
        program_(program),
        workload_(workload),
        steps_(steps),
        tolerance_(tolerance) {}

  /// On the inputs that the runner started with.
  void check_example() const;
  /// On as many kinds of troublesome inputs as `effort` times a fixed amount of work allows.
  /// The runner is left with the last of them.
  void look_for_trouble(double effort, bool is_emulated) const;

 private:
  void check(const std::vector<Array>& inputs, const std::vector<bool>& wanted,
             std::optional<Trouble> trouble) const;
  /// Gives false if the model refuses the inputs.
  bool try_inputs(const std::vector<Array>& inputs, const std::vector<bool>& wanted,
                  Trouble trouble) const;
  double work_of_a_trial(const std::vector<bool>& wanted, bool is_emulated) const;

  Runner& runner_;
  const Program& program_;
  const Workload& workload_;
  const std::vector<StepMeaning>& steps_;
  double tolerance_;
};

}  // namespace sunward
