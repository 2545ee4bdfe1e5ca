#include "sunward/tuning/suites/scores.h"

#include <algorithm>

#include "sunward/analysis/bound/resources.h"
#include "sunward/tuning/verify/step_checker.h"

namespace sunward::suites {

TimeLimits time_limits(const Graph* graph, const Signature& signature, const Machine& machine,
                       bool cold, int64_t batch, const Counting& counting) {
  constexpr double kUsualBatchSeconds = 3e-3;
  const auto moving = [&](double reads, double writes) {
    return bound::slowest_resource(machine, {}, {cold ? reads : 0, cold ? 0 : reads, writes})
        .seconds;
  };
  if (graph == nullptr) {
    return {moving(static_cast<double>(total_bytes(signature.inputs)),
                   static_cast<double>(total_bytes(signature.outputs)))};
  }
  const BoundModel counted(*graph, machine, CacheState::warm, counting);
  const Bound warm = counted.whole();
  const auto writes =
      static_cast<double>(std::min(warm.work.bytes_written, total_bytes(signature.outputs)));
  const auto parameters =
      static_cast<double>(std::min(total_bytes(signature.parameters), warm.work.bytes_read));
  const double inputs = std::min(static_cast<double>(warm.work.bytes_read) - parameters,
                                 static_cast<double>(total_bytes(signature.inputs)));
  const double calls =
      std::max(static_cast<double>(batch), kUsualBatchSeconds / warm.fused_seconds);
  const double cold_seconds = cold && calls <= 1
                                  ? counted.on(machine, CacheState::cold).whole().fused_seconds
                                  : moving(inputs + (parameters / calls), writes);
  return {std::max(warm.fused_seconds, cold ? cold_seconds : 0), moving(inputs, writes), warm.work,
          bound::peak_flops(machine, bound::main_type(warm.least))};
}

Machine in_precision(Machine machine, Precision precision) {
  if (precision == Precision::own) return machine;
  if (precision == Precision::tf32) return allowing_tf32(std::move(machine));
  const DType type = precision == Precision::fp16 ? DType::f16 : DType::bf16;
  for (Engine& engine : machine.engines) {
    const auto narrow = std::ranges::find(engine.rates, type, &Engine::Rate::type);
    const auto full = std::ranges::find(engine.rates, DType::f32, &Engine::Rate::type);
    if (narrow == engine.rates.end() && full == engine.rates.end()) continue;
    // As in a bound, a type that is not listed gains the lanes of being narrower.
    const Engine::Rate rate =
        narrow != engine.rates.end()
            ? Engine::Rate{DType::f32, narrow->flops_per_second, narrow->operations_per_second}
            : Engine::Rate{DType::f32, 2 * full->flops_per_second, 2 * full->operations_per_second};
    engine.rates.push_back(rate);
  }
  return machine;
}

double tolerance_of(Precision precision) {
  if (precision == Precision::own) return 0;
  return precision == Precision::bf16 ? 8 * kTenBitTolerance : kTenBitTolerance;
}

double sol_score(double seconds, double baseline_seconds, double bound_seconds) {
  if (seconds <= bound_seconds) return 1;
  const double room = std::max(baseline_seconds - bound_seconds, 0.0);
  return room / (room + seconds - bound_seconds);
}

}  // namespace sunward::suites
