#pragma once

#include "sunward/systems/tables/fused/fused_kernel.h"
#include "sunward/systems/tables/operators/context.h"

namespace sunward::tables {

/// Computes what can be fused of an operator's expressions, by the interpreter or by a kernel. Once
/// there is a kernel, each thread races the two now and then, and keeps to the faster.
class Fusion {
 public:
  /// The expressions must outlive it, and may be null.
  Fusion(Context& context, std::span<const ExpressionPtr> roots);

  /// Leaves the values with the evaluator, which then does the rest.
  void run(Evaluator& evaluate, Worker& worker);
  /// Fills its own row of the report.
  void describe();

 private:
  /// Batches for each side of a race.
  static constexpr int64_t kHeats = 5;

  struct alignas(64) Share {
    uint64_t inputs_with_nulls = 0;
    std::shared_ptr<FusedKernel> kernel;
    int64_t batches = 0;                                ///< Since the kernel was ready.
    std::array<std::array<double, kHeats>, 2> heats{};  ///< Interpreted, and fused.
    std::array<double, 2> nanoseconds{};                ///< For each row, in the last race.
    int64_t fused_rows = 0;
    int64_t refused_rows = 0;  ///< That the kernel gave back to the interpreter.
  };

  std::span<const Vector> read_inputs(Evaluator& evaluate, Share& own) const;
  void compute(bool fuses, std::span<const Vector> inputs, Evaluator& evaluate, Share& own) const;
  void race(std::span<const Vector> inputs, Evaluator& evaluate, Share& own) const;
  std::string reason(const Share& share) const;

  Context* context_;
  Region region_;
  Operator* operator_ = nullptr;
  std::vector<Share> shares_;
};

}  // namespace sunward::tables
