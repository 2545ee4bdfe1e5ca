#pragma once

#include "sunward/compiler/target/rvv/cores.h"
#include "sunward/compiler/target/rvv/walk.h"
#include "sunward/core/base/files.h"

namespace sunward::rvv {

/// For all the tasks of a launch, on one core.
struct Estimate {
  double cycles = 0;  ///< Without what library functions take.
  double instructions = 0;
  double guessed_branches = 0;
  std::map<std::string, double> library_calls;
};

/// Counts how often each trace of compiled code runs, and asks llvm-mca how many cycles it adds to
/// what came before. Every access hits the first cache, and every branch is predicted.
class TimeModel {
 public:
  /// Throws Error, saying what to install, unless llvm-mca has a model of the core.
  explicit TimeModel(const Core& core);

  Estimate estimate(std::string_view assembly, const Launch& launch) const;
  /// With the tasks shared among `threads` cores, and a flat charge for each library call.
  double seconds(const Estimate& estimate, int64_t tasks, int threads) const;

  /// The cycles that each text of assembly takes, run once from an idle core.
  std::vector<double> simulate(const std::vector<std::string>& texts) const;

 private:
  Core core_;
  Path llvm_mca_;
};

}  // namespace sunward::rvv
