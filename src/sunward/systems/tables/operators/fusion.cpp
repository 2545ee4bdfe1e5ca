#include "sunward/systems/tables/operators/fusion.h"

#include "sunward/core/base/units.h"

namespace sunward::tables {
namespace {

constexpr int64_t kBatchesBetweenRaces = 256;

}  // namespace

Fusion::Fusion(Context& context, std::span<const ExpressionPtr> roots)
    : context_(&context), region_(Region::of(roots)) {
  if (region_.empty()) return;
  operator_ = &context.add_operator("expressions", region_.label());
  shares_.resize(context.threads());
}

/// An input that has once had nulls keeps its validity, so that few kernels are needed.
std::span<const Vector> Fusion::read_inputs(Evaluator& evaluate, Share& own) const {
  auto* inputs = evaluate.batch().arena().make<Vector>(std::ssize(region_.inputs));
  uint64_t with_nulls = own.inputs_with_nulls;
  for (size_t i = 0; i < region_.inputs.size(); ++i) {
    inputs[i] = evaluate(*region_.parts[region_.inputs[i]].expression);
    with_nulls |= uint64_t{inputs[i].valid != nullptr} << i;
  }
  if (std::exchange(own.inputs_with_nulls, with_nulls) != with_nulls || !own.kernel)
    own.kernel = FusedKernel::of(region_, with_nulls);
  return {inputs, region_.inputs.size()};
}

void Fusion::compute(bool fuses, std::span<const Vector> inputs, Evaluator& evaluate,
                     Share& own) const {
  const Batch& batch = evaluate.batch();
  auto* outputs = batch.arena().make<Vector>(std::ssize(region_.outputs));
  const bool is_done =
      fuses && own.kernel->run(region_, inputs, batch.size(), batch.arena(), outputs);
  if (fuses) (is_done ? own.fused_rows : own.refused_rows) += batch.size();
  for (size_t i = 0; i < region_.outputs.size(); ++i) {
    const Expression& output = *region_.parts[region_.outputs[i]].expression;
    if (is_done) {
      evaluate.learn(output, outputs[i]);
    } else {
      evaluate(output);
    }
  }
}

/// The two take batches in turn. Their medians are compared, since a thread may be preempted.
void Fusion::race(std::span<const Vector> inputs, Evaluator& evaluate, Share& own) const {
  const int64_t turn = own.batches++ % kBatchesBetweenRaces;
  if (turn >= 2 * kHeats)
    return compute(own.nanoseconds[1] < own.nanoseconds[0], inputs, evaluate, own);
  const bool fuses = turn % 2 == 0;
  const int64_t start = nanoseconds_now();
  compute(fuses, inputs, evaluate, own);
  std::array<double, kHeats>& heats = own.heats[fuses];
  heats[turn / 2] =
      static_cast<double>(nanoseconds_now() - start) / static_cast<double>(evaluate.batch().size());
  if (turn / 2 < kHeats - 1) return;
  std::ranges::sort(heats);
  own.nanoseconds[fuses] = heats[kHeats / 2];
}

void Fusion::run(Evaluator& evaluate, Worker& worker) {
  if (!operator_ || worker.is_sampling) return;
  const Charge charge(worker, *operator_);
  Tally& tally = worker.tally(*operator_);
  tally.rows_out = tally.rows_in += evaluate.batch().size();
  Share& own = shares_[worker.index];
  const std::span<const Vector> inputs = read_inputs(evaluate, own);
  const bool is_ready = own.kernel->state() == FusedKernel::State::ready;
  if (const std::string& forced = context_->options().expressions; !forced.empty()) {
    if (forced == "fused" && !is_ready) own.kernel->compile_now(region_);
    return compute(forced == "fused", inputs, evaluate, own);
  }
  if (is_ready) return race(inputs, evaluate, own);
  const int64_t start = nanoseconds_now();
  compute(false, inputs, evaluate, own);
  own.kernel->note_interpreted(region_, nanoseconds_now() - start);
}

std::string Fusion::reason(const Share& share) const {
  if (!context_->options().expressions.empty()) return "as asked";
  if (share.nanoseconds[0] > 0)
    return fmt::format("a row took {:.2g} ns interpreted and {:.2g} ns fused", share.nanoseconds[0],
                       share.nanoseconds[1]);
  switch (share.kernel ? share.kernel->state() : FusedKernel::State::unknown) {
    case FusedKernel::State::compiling: return "a kernel is being compiled";
    case FusedKernel::State::ready: return "the kernel had too few batches for a race";
    case FusedKernel::State::failed: return "there is no kernel: " + share.kernel->failure();
    default: return "too little time so far to pay for a kernel";
  }
}

void Fusion::describe() {
  if (!operator_) return;
  context_->note_turn(*operator_);
  int64_t rows = 0;
  int64_t fused = 0;
  int64_t refused = 0;
  size_t busiest = 0;
  for (size_t i = 0; i < shares_.size(); ++i) {
    rows += operator_->tallies[i].rows_in;
    fused += shares_[i].fused_rows;
    refused += shares_[i].refused_rows;
    if (operator_->tallies[i].rows_in > operator_->tallies[busiest].rows_in) busiest = i;
  }
  OperatorReport& report = operator_->report;
  report.variant = 2 * fused > rows ? "fused" : "interpreted";
  report.statistics = reason(shares_[busiest]);
  if (fused > 0) report.statistics += fmt::format("; {} fused", count_text(fused, "row"));
  if (refused > 0)
    report.statistics +=
        fmt::format("; {} in batches that need the interpreter's 128 bits or its checks",
                    count_text(refused, "row"));
}

}  // namespace sunward::tables
