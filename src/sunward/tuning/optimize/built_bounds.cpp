#include "sunward/tuning/optimize/built_bounds.h"

#include <algorithm>

#include "sunward/analysis/bound/resources.h"
#include "sunward/analysis/profile/habits.h"
#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/passes.h"
#include "sunward/core/graph/passes.h"

namespace sunward {
namespace {

Machine at_rate(Machine machine, double flops) {
  for (Engine& engine : machine.engines) {
    const auto single = std::ranges::find(engine.rates, DType::f32, &Engine::Rate::type);
    if (single == engine.rates.end()) continue;
    const double share = flops / (single->flops_per_second * engine.count);
    for (Engine::Rate& rate : engine.rates) {
      rate.flops_per_second *= share;
      rate.operations_per_second *= share;
      rate.transcendentals_per_second *= share;
    }
  }
  return machine;
}

/// A bound that arithmetic sets shrinks with the share of the multiplications that is left.
double with_fewer_flops(double seconds, const std::string& limit, const Work& work, int64_t saved) {
  if (saved <= 0 || (limit != "multiply-add" && limit != "arithmetic")) return seconds;
  return seconds * (1 - (static_cast<double>(saved) / static_cast<double>(work.contraction_flops)));
}

Demand with_fewer_flops(Demand demand, int64_t saved) {
  if (saved == 0) return demand;
  demand.work.contraction_flops -= saved;
  demand.least[bound::main_type(demand.least)].multiply_adds -= static_cast<double>(saved) / 2;
  return demand;
}

/// A loop's later turns repeat its arithmetic, but may find their bytes in the caches.
void add_arithmetic(Demand& demand, const Demand& turn, int64_t times) {
  demand.work.contraction_flops += times * turn.work.contraction_flops;
  demand.work.other_flops += times * turn.work.other_flops;
  const auto scale = static_cast<double>(times);
  for (const auto& [type, least] : turn.least) {
    demand.least[type] +=
        {scale * least.multiply_adds, scale * least.operations, scale * least.transcendentals};
  }
}

/// A product is counted as one only if it multiplies two loads, and a plan inlines maps there.
Graph with_plain_factors(Graph graph) {
  for (Node& node : graph.nodes) {
    const auto product = find_contraction(graph, node);
    if (!product) continue;
    const auto plain = [&](const Expr& factor) {
      const auto read = main_load(graph, {node.output, node.axes, factor, node.kind});
      return read ? cast(*read, factor.type()) : factor;
    };
    node.body = plain(product->broadcast) * plain(product->panel);
  }
  return graph;
}

/// A step does the work behind all its stages, though it may leave none of them in memory.
std::vector<StepMeaning> work_of_steps(const Graph& reference, const Plan& plan) {
  std::vector<std::vector<StepResult>> stages(plan.groups.size());
  for (size_t step = 0; step < stages.size(); ++step) {
    for (const Stage& stage : plan.groups[step].stages) {
      if (stage.node.output < std::ssize(reference.tensors))
        stages[step].push_back({stage.node.output});
    }
  }
  return trace_steps(reference, stages);
}

}  // namespace

BuiltBounds::BuiltBounds(const Workload& workload, Substitution sizes, const Plan& plan,
                         Machine machine, CacheState cache)
    : counted_(workload.with_own_tables(workload.reference)),
      sizes_(std::move(sizes)),
      steps_(work_of_steps(workload.reference, plan)),
      machine_(std::move(machine)),
      cache_(cache),
      model_(counted_, machine_, cache),
      whole_(model_.whole()) {
  const Dims given(workload.sizes.begin(), workload.sizes.begin() + given_sizes(plan.graph));
  for (const Group& group : plan.groups) {
    visits_.push_back(workload.visits.at(stage_of(plan.graph, group)));
    Substitution& own = step_sizes_.emplace_back(values_of(plan.graph.symbols, given));
    size_t place = 0;
    for (const size_t count : counts_of(plan.graph, group))
      own[count_name(place++)] = workload.sizes.at(count);
  }
  counted_whole_ = whole_ = over_all_turns(model_);
  if (plan.has_less_work) recount(workload, plan);
}

void BuiltBounds::recount(const Workload& workload, const Plan& plan) {
  std::map<std::string, int64_t> named;
  for (const SizeSymbol& symbol : plan.graph.symbols)
    named[symbol.name] = sizes_.at(symbol.variable).value();
  counted_ = workload.with_own_tables(
      with_plain_factors(without_unread_products(specialize(plan.graph, named))));
  model_ = BoundModel(counted_, machine_, cache_);
  for (size_t step = 0; step < steps_.size(); ++step) {
    steps_[step].covered.clear();
    for (const Stage& stage : plan.groups[step].stages)
      steps_[step].covered.push_back(stage.node.output);
  }
  counted_whole_ = over_all_turns(model_);
}

Demand BuiltBounds::with_later_turns(const BoundModel& model, Demand whole) const {
  for (size_t step = 0; step < steps_.size(); ++step) {
    if (visits_[step] > 1)
      add_arithmetic(whole, model.demand_of_nodes(steps_[step].covered), visits_[step] - 1);
  }
  return whole;
}

Bound BuiltBounds::over_all_turns(const BoundModel& model) const {
  Bound whole = model.whole();
  if (std::ranges::all_of(visits_, [](int64_t visits) { return visits <= 1; })) return whole;
  const KernelBound all = bound_of(with_later_turns(model, model.demand()), model.machine());
  std::tie(whole.work, whole.fused_seconds, whole.limit) =
      std::tie(all.work, all.seconds, all.limit);
  return whole;
}

Demand BuiltBounds::demand_of(const BoundModel& model, size_t step) const {
  Demand demand = model.demand_of_nodes(steps_[step].covered);
  if (visits_[step] > 1) add_arithmetic(demand, Demand(demand), visits_[step] - 1);
  return demand;
}

int64_t BuiltBounds::saved_flops(const Build& build, size_t step) const {
  const auto& multiply_adds = build[step].multiply_adds;
  if (!multiply_adds) return 0;
  return visits_[step] * (model_.bound_of_nodes(steps_[step].covered).work.contraction_flops -
                          (2 * multiply_adds->substitute(sizes_).value()));
}

KernelBound BuiltBounds::of_step(const Build& build, size_t step) const {
  KernelBound bound = visits_[step] > 1 ? bound_of(demand_of(model_, step), machine_)
                                        : model_.bound_of_nodes(steps_[step].covered);
  const int64_t saved = saved_flops(build, step);
  bound.seconds = with_fewer_flops(bound.seconds, bound.limit, bound.work, saved);
  bound.work.contraction_flops -= saved;
  return bound;
}

double BuiltBounds::seconds(const Build& build, const Bound& whole) const {
  int64_t saved = 0;
  for (size_t step = 0; step < build.size(); ++step) saved += saved_flops(build, step);
  return with_fewer_flops(whole.fused_seconds, whole.limit, whole.work, saved);
}

double BuiltBounds::seconds_at_rate(const Build& build, double flops) const {
  return seconds(build, over_all_turns(model_.on(at_rate(machine_, flops), cache_)));
}

profile::ArtifactWork BuiltBounds::work(const Build& build) const {
  const BoundModel cold = model_.on(machine_, CacheState::cold);
  const bound::Roles roles(counted_);
  profile::ArtifactWork work;
  int64_t saved = 0;
  for (size_t step = 0; step < build.size(); ++step) {
    const CompiledKernel& code = *build[step].code;
    const int64_t own = saved_flops(build, step);
    saved += own;
    profile::Observation& kernel = work.steps.emplace_back(profile::Observation{
        .readings = {{profile::Reading::tasks,
                      code.source.tasks.substitute(step_sizes_[step]).value()}},
        .demand = with_fewer_flops(demand_of(cold, step), own),
        .habits = {.is_scalar = code.is_partly_scalar},
        .kernel = code.source.symbol});
    note_habits(roles, steps_[step].covered, profile::Layouts::of_inputs, kernel);
  }
  std::vector<TensorId> all;
  for (const Node& node : counted_.nodes) all.push_back(node.output);
  work.whole = with_fewer_flops(with_later_turns(cold, cold.demand_of_nodes(all)), saved);
  return work;
}

}  // namespace sunward
