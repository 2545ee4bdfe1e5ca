#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sunward/compiler/compile/program.h"
#include "sunward/core/graph/interpreter.h"
#include "sunward/tuning/verify/trouble.h"

namespace sunward {

/// What one step computes, in the unoptimised graph's terms.
struct StepMeaning {
  std::vector<StepResult> results;
  std::vector<TensorId> sources;  ///< The inputs and earlier results that they depend on.
  std::vector<TensorId> covered;  ///< The results, and everything between them and the sources.
  int64_t terms = 1;              ///< Of the reductions among those, for one element each.
};

std::vector<StepMeaning> trace_steps(const Graph& reference,
                                     const std::vector<std::vector<StepResult>>& results);

/// Follows a program as it runs, and holds each step's results against the interpreter's for the
/// same sources. A fault therefore shows in the step that has it, and rounding does not pile up.
class StepChecker {
 public:
  using Memory = std::function<Array(const Slot&, DType, const Dims&)>;

  /// Floats may be off by `tolerance`, if that is more than their own type's. Inputs that were
  /// drawn for a `trouble` get fewer samples, but of every size, and each is judged by its own
  /// terms.
  StepChecker(const Graph& reference, const std::vector<StepMeaning>& steps,
              const std::vector<Array>& inputs, double tolerance = 0,
              std::optional<Trouble> trouble = std::nullopt);

  /// A variable's values, from here on.
  void learn(TensorId variable, const Slot& slot, const Memory& memory);
  /// Call after every step, in order. With `check`, says what is wrong with it, if anything is.
  std::optional<std::string> after_step(size_t step, const Memory& memory, bool check);

 private:
  void keep(TensorId id, const StridedValues& values);
  std::optional<std::string> compare(size_t step, TensorId tensor, const StridedValues& got,
                                     std::optional<DType> rounded_as) const;

  const Graph& reference_;
  const std::vector<StepMeaning>& steps_;
  double tolerance_;
  std::optional<Trouble> trouble_;
  std::map<TensorId, StridedValues> known_;
  std::map<TensorId, size_t> last_use_;
};

/// For one kernel, relative to an element's own size plus a typical element's. 0 for integers.
double tolerance_of(DType type);
/// For fp32 that is multiplied as TF32 or fp16.
constexpr double kTenBitTolerance = 5e-3;
/// Every float changed by about its rounding error: up for a direction of 1, down for -1, and
/// either way for 0. `opposite` turns each change round. The change is at least `least_share`.
Array nudged(const Array& values, double direction, uint64_t seed, bool opposite = false,
             double least_share = 0);

/// The indices of a row-major offset.
Dims position_of(int64_t offset, const Dims& dims);

constexpr int64_t kSamples = 384;
/// Row-major offsets to check: all of a small tensor, else corners, borders and seeded random ones.
std::vector<int64_t> sample_offsets(const Dims& dims, int64_t samples = kSamples,
                                    uint64_t seed = 0);
/// How many of them are checked of a step's result, on the example or in a trial.
int64_t samples_for(const StepMeaning& step, bool is_trial);

}  // namespace sunward
