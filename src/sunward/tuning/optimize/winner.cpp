#include "sunward/tuning/optimize/winner.h"

#include "sunward/tuning/judge/contest.h"
#include "sunward/tuning/judge/graph_reference.h"
#include "sunward/tuning/judge/native_solution.h"
#include "sunward/tuning/verify/step_checker.h"

namespace sunward {

std::optional<std::string> objection_to(const Path& tuned, const Path& verified, const Graph& graph,
                                        const OptimizeOptions& options, int threads,
                                        Slower slower) {
  constexpr double kSamplingSeconds = 0.5;
  GraphReference reference(graph, verified, threads, options.inputs,
                           GraphReference::Weights::hidden);
  const SharedFile file;
  const Entry entry = native_entry(host_for_artifact(options.target), threads);
  Contestant candidate(entry, kTrustedLimits, file);
  Contestant baseline(entry, kTrustedLimits, file);
  const Outcome outcome =
      hold_contest(reference, {candidate, artifact_recipe(tuned, reference.signature(), threads)},
                   {baseline, artifact_recipe(verified, reference.signature(), threads)}, file,
                   {.cold = options.target == Target::cuda,
                    .seconds = kSamplingSeconds,
                    .tolerance = options.tf32 ? kTenBitTolerance : 0});
  if (!outcome.times) return outcome.message;
  if (slower == Slower::refused && outcome.times->is_conclusive && outcome.times->speedup.high < 1)
    return "they are slower in the artifact";
  return std::nullopt;
}

}  // namespace sunward
