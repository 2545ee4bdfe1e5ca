#pragma once

#include <optional>
#include <string>

#include "sunward/analysis/bound/bound.h"
#include "sunward/tuning/judge/reference.h"
#include "sunward/tuning/suites/options.h"

namespace sunward::suites {

/// For one call of a batch.
struct TimeLimits {
  double bound = 0;  ///< For the work as the reference writes it.
  /// For any algorithm: reading the inputs and writing the outputs. Parameters may be packed into
  /// less. It is 0 where the reference is not understood.
  double floor = 0;
  Work work;
  double peak_flops = 0;  ///< In the type of most of that work.
};

/// Without a graph, the bound is that of reading and writing every array once. Cold parameters are
/// cold only for the first call of a batch, so they are charged once for each batch of at least
/// `batch` calls.
TimeLimits time_limits(const Graph* graph, const Signature& signature, const Machine& machine,
                       bool cold, int64_t batch, const Counting& counting = {});

/// With fp32 at the rate of the precision that was declared, where that is higher.
Machine in_precision(Machine machine, Precision precision);
double tolerance_of(Precision precision);

/// SOL-ExecBench's: 0.5 at the baseline and 1 at the bound. It stays 1 below that, where the
/// formula has a pole.
double sol_score(double seconds, double baseline_seconds, double bound_seconds);

}  // namespace sunward::suites
