#include "sunward/tuning/optimize/narrowed.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "sunward/compiler/compile/workload.h"
#include "sunward/compiler/rewrite/passes.h"
#include "sunward/core/base/topology.h"
#include "sunward/model.h"
#include "sunward/tuning/verify/compare_example.h"

namespace sunward {
namespace {

double largest_change(const Array& before, const Array& after) {
  if (before.dims() != after.dims()) return INFINITY;
  const Difference change = difference_of(after, before);
  return change.scale > 0 ? change.largest / change.scale : change.largest;
}

std::vector<Array> inputs_for(const Graph& graph, const OptimizeOptions& options) {
  if (options.inputs.empty() && !options.examples.empty()) return options.examples[0].inputs;
  return make_workload(graph, sizes_of_given(graph, options.inputs), options.inputs).inputs;
}

}  // namespace

OptimizeResult optimize_narrowed(const Graph& graph, OptimizeOptions options, const Path& folder) {
  const DType type = std::exchange(options.precision, std::nullopt).value();
  if (type != DType::bf16 && type != DType::i8 && type != DType::i4)
    throw InputError("the precision must be bf16, int8 or int4, not {}", numpy_name_of(type));
  if (options.target != Target::cpu)
    throw InputError("a precision is only for the cpu target; leave one of them out");
  const std::optional<Graph> narrowed = narrow_weights(graph, type, default_threads());
  if (!narrowed)
    throw InputError("the model has no matrix product with fp32 weights; leave the precision out");

  OptimizeOptions plain = options;
  plain.budget = 0;
  plain.is_timed = false;
  plain.is_proved = false;
  plain.kernels.clear();
  plain.llm = {};
  const TemporaryFolder original;
  const bool runs_here = optimize(graph, plain, original.path()).runs_here;

  options.examples.clear();
  OptimizeResult result = optimize(*narrowed, options, folder);
  result.precision = type;
  if (!runs_here) {
    result.warnings.emplace_back("the precision's error is unknown, since it cannot be run here");
    return result;
  }
  const std::vector<Array> inputs = inputs_for(graph, plain);
  const std::vector<Array> before = Model(original.path()).run(inputs);
  const std::vector<Array> after = Model(folder).run(inputs);
  result.precision_error = 0;
  for (size_t i = 0; i < before.size(); ++i)
    result.precision_error = std::max(*result.precision_error, largest_change(before[i], after[i]));
  return result;
}

}  // namespace sunward
