#include "sunward/compiler/compile/compiler.h"

#include <algorithm>
#include <thread>
#include <unordered_map>

#include "sunward/compiler/compile/arena.h"
#include "sunward/compiler/compile/packing.h"
#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/chain.h"
#include "sunward/compiler/rewrite/permuted_outputs.h"
#include "sunward/compiler/schedule/simt/library_call.h"
#include "sunward/compiler/target/cuda/blas.h"
#include "sunward/core/base/parallel.h"
#include "sunward/core/base/topology.h"
#include "sunward/error.h"

namespace sunward {
namespace {

/// Runs jobs on all cores. Only the calling thread may ask whether to stop.
void run_jobs(const std::vector<std::function<void()>>& jobs, const std::function<bool()>& stop) {
  const auto caller = std::this_thread::get_id();
  parallel_for(std::ssize(jobs), default_threads(), [&](int64_t i) {
    if (stop && std::this_thread::get_id() == caller && stop()) {
      throw Interrupted("interrupted before there was a verified result");
    }
    jobs[i]();
  });
}

/// Finds, for each packed argument, one of the same contents: shared layers and unchanged panels
/// are packed once.
class PackingIndex {
 public:
  using Entry = std::optional<Array>*;

  /// The first entry added for this packing.
  Entry add(const Packing& packing, Entry entry) {
    const void* key =
        packing.sources.tensors.empty() ? nullptr : packing.sources.tensors[0].data->data();
    auto& bucket = buckets_[key];
    for (const auto& [known, first] : bucket) {
      if (same_packing(*known, packing)) return first;
    }
    return bucket.emplace_back(&packing, entry).second;
  }

 private:
  std::unordered_map<const void*, std::vector<std::pair<const Packing*, Entry>>> buckets_;
};

CompiledKernel library_call(const Backend& backend, const tile::LibraryGemm& gemm,
                            const std::string& tile_text) {
  return gemm.cutlass ? backend.compile_cutlass(gemm) : cuda::blas_kernel(gemm, tile_text);
}

std::optional<int64_t> place_in(const std::vector<TensorId>& list, TensorId id) {
  const auto found = std::ranges::find(list, id);
  return found == list.end() ? std::nullopt : std::optional(found - list.begin());
}

/// The requirement that a group checks, if it has no other way to fail.
const Requirement* sole_requirement(const Graph& graph, const Group& group) {
  const auto own =
      std::ranges::find(graph.requirements, group.outputs.back(), &Requirement::tensor);
  if (own == graph.requirements.end()) return nullptr;
  const auto is_checked = [](const Expr& read) { return !read->operands.empty(); };
  int64_t checks = 0;
  for (const Stage& stage : group.stages)
    checks += std::ranges::count_if(loads_in(stage.node.body), is_checked);
  return checks == 1 ? &*own : nullptr;
}

bool is_stored(const Plan& plan, TensorId id) {
  return std::ranges::any_of(
      plan.groups, [&](const Group& group) { return std::ranges::count(group.outputs, id) > 0; });
}

Program interface_of(const Plan& plan) {
  const Graph& graph = plan.graph;
  Program program{.symbols = graph.symbols};
  for (const TensorId id : graph.inputs) program.inputs.push_back(graph.tensor(id));
  for (const TensorId id : graph.outputs) program.outputs.push_back(graph.tensor(id));
  for (const auto& [input, output] : graph.states) {
    const bool preloaded = std::ranges::any_of(plan.groups, [&, id = output](const Group& group) {
      return group.in_place && group.outputs[0] == id;
    });
    program.states.push_back({static_cast<size_t>(place_in(graph.inputs, input).value()),
                              static_cast<size_t>(place_in(graph.outputs, output).value()),
                              preloaded});
  }
  for (const Requirement& own : graph.requirements) {
    const auto checks_only_it = [&](const Group& group) {
      return sole_requirement(graph, group) == &own;
    };
    if (std::ranges::none_of(plan.groups, checks_only_it))
      program.requirements.push_back(own.message);
  }
  return program;
}

ControlSlots slots_of(const Graph& graph, const Control& control,
                      const std::map<TensorId, Slot>& slots) {
  ControlSlots own;
  if (!control.source) return own;
  own.source = slots.at(*control.source);
  if (!control.variable) return own;
  own.variable = slots.at(*control.variable);
  const Tensor& source = graph.tensor(*control.source);
  if (own.source != own.variable) own.bytes = product(source.shape) * size_of(source.type);
  return own;
}

}  // namespace

Hardware cpu_hardware(const Isa& isa, int threads) {
  Hardware hardware{.lanes = isa.lanes(),
                    .registers = isa.vector_registers,
                    .threads = threads,
                    .narrow = isa.narrow};
  if (host_runs(isa)) hardware.l2_bytes = host_topology().l2_bytes;
  return hardware;
}

Plan plan_for(const Graph& graph, const Hardware& hardware, Algorithms algorithms,
              const std::set<LayerId>& direct) {
  if (hardware.device)
    return make_device_plan(graph, default_threads(), hardware.device->units,
                            hardware.narrow.integers);
  Plan plan = make_plan(graph, default_threads(), algorithms, direct, hardware.narrow);
  if (hardware.scalable) return plan;
  return chain_groups(std::move(plan), hardware.l2_bytes, hardware.threads);
}

tile::Kernel with_sizes(tile::Kernel kernel, std::vector<tile::SizeParameter> sizes) {
  Substitution names;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const std::string& old = kernel.sizes.at(i).name;
    if (old != sizes[i].name) names[old] = Index::symbol(sizes[i].name, sizes[i].range);
  }
  if (!names.empty()) kernel = tile::specialize(std::move(kernel), names);
  kernel.sizes = std::move(sizes);
  return kernel;
}

tile::Kernel with_own_count_names(tile::Kernel kernel, const Graph& graph) {
  std::vector<tile::SizeParameter> sizes = kernel.sizes;
  for (size_t i = given_sizes(graph); i < sizes.size(); ++i)
    sizes[i].name = count_name(i - given_sizes(graph));
  return with_sizes(std::move(kernel), std::move(sizes));
}

std::vector<std::vector<size_t>> steps_by_code(const Build& build) {
  std::map<const CompiledKernel*, size_t> places;
  std::vector<std::vector<size_t>> kinds;
  for (size_t step = 0; step < build.size(); ++step) {
    const auto [entry, is_new] = places.try_emplace(build[step].code.get(), kinds.size());
    if (is_new) kinds.emplace_back();
    kinds[entry->second].push_back(step);
  }
  return kinds;
}

std::map<size_t, Schedule> Compiler::default_schedules() const {
  std::map<size_t, Schedule> schedules;
  for (size_t group = 0; group < plan_.groups.size(); ++group) {
    schedules[group] = default_schedule(problem(group));
  }
  return schedules;
}

Build Compiler::initial(const std::function<bool()>& stop) {
  return with(Build(plan_.groups.size()), default_schedules(), stop);
}

Build Compiler::initial_code(const std::function<bool()>& stop) {
  return with_code(Build(plan_.groups.size()), default_schedules(), stop);
}

Build Compiler::with_code(Build build, const std::map<size_t, Schedule>& changes,
                          const std::function<bool()>& stop) {
  std::vector<tile::Kernel> kernels(build.size());
  std::vector<std::optional<tile::LibraryGemm>> libraries(build.size());
  std::vector<std::string> texts(build.size());
  std::vector<std::function<void()>> jobs;
  for (const auto& change : changes) {
    jobs.emplace_back([&, group = change.first] {
      ScheduledKernel scheduled = build_kernel(problem(group), change.second);
      scheduled.kernel = with_own_count_names(std::move(scheduled.kernel), plan_.graph);
      texts[group] = simt::text_of(scheduled);
      libraries[group] = scheduled.library;
      kernels[group] = std::move(scheduled.kernel);
      build[group] = {change.second, nullptr, std::move(scheduled.arguments),
                      scheduled.multiply_adds};
    });
  }
  run_jobs(std::exchange(jobs, {}), stop);

  std::map<std::string, std::shared_ptr<const CompiledKernel>> fresh;
  for (const auto& [group, schedule] : changes) {
    if (compiled_.contains(texts[group]) || fresh.contains(texts[group])) continue;
    jobs.emplace_back([&, group = group, &code = fresh[texts[group]]] {
      CompiledKernel compiled = libraries[group]
                                    ? library_call(backend_, *libraries[group], texts[group])
                                    : backend_.compile(kernels[group]);
      compiled.tile_text = texts[group];
      code = std::make_shared<CompiledKernel>(std::move(compiled));
    });
  }
  run_jobs(jobs, stop);
  compiled_.merge(fresh);
  for (const auto& [group, schedule] : changes) build[group].code = compiled_.at(texts[group]);
  return build;
}

Build Compiler::with(Build base, const std::map<size_t, Schedule>& changes,
                     const std::function<bool()>& stop) {
  Build build = with_code(base, changes, stop);
  std::vector<std::function<void()>> jobs;
  PackingIndex index;
  std::vector<std::pair<PackingIndex::Entry, PackingIndex::Entry>> copies;
  for (Build* owner : {&base, &build}) {
    for (BuiltKernel& kernel : *owner) {
      kernel.weights.resize(kernel.arguments.size());
      for (size_t i = 0; i < kernel.arguments.size(); ++i) {
        const auto& [tensor, packing, offset, rounded_as] = kernel.arguments[i];
        std::optional<Array>* weight = &kernel.weights[i];
        if (!packing) {
          *weight = plan_.graph.tensor(tensor).data;
        } else if (auto* first = index.add(*packing, weight); first != weight) {
          copies.emplace_back(weight, first);
        } else if (!*weight) {
          jobs.emplace_back([weight, &packing = *packing] { *weight = pack(packing); });
        }
      }
    }
  }
  run_jobs(jobs, stop);
  for (const auto& [copy, first] : copies) *copy = *first;
  return build;
}

Program Compiler::assemble(const Build& build) const {
  std::vector<Array> weights;
  std::map<std::pair<const void*, int64_t>, int64_t> stored;
  Program program = assemble(build, [&](const BuiltKernel& kernel, size_t argument) {
    const Array& array = kernel.weights[argument].value();
    const auto [entry, is_new] =
        stored.try_emplace({array.data(), array.byte_size()}, std::ssize(weights));
    if (is_new) weights.push_back(array);
    return entry->second;
  });
  program.weights = std::move(weights);
  return program;
}

Program Compiler::assemble(const Build& build, const WeightPlace& place_of_weight) const {
  const Graph& graph = plan_.graph;
  Program program = interface_of(plan_);
  program.backend = &backend_;
  program.threads = hardware_.threads;
  std::map<TensorId, Slot> slots = place_temporaries(plan_, build, program.arena_bytes);
  for (const TensorId id : graph.inputs)
    slots[id] = {Slot::Space::input, *place_in(graph.inputs, id)};
  for (const TensorId id : graph.outputs)
    slots[id] = {Slot::Space::output, *place_in(graph.outputs, id)};

  for (const BuiltKernel& kernel : build) {
    const Group& group = plan_.groups[program.steps.size()];
    Step step{name_of(group), kernel.code};
    if (const Requirement* own = sole_requirement(graph, group)) step.requirement = own->message;
    for (size_t i = 0; i < kernel.arguments.size(); ++i) {
      step.arguments.push_back(is_weight(graph, kernel.arguments[i])
                                   ? Slot{Slot::Space::weight, place_of_weight(kernel, i)}
                                   : slots.at(kernel.arguments[i].tensor));
      step.arguments.back().offset =
          kernel.arguments[i].offset * size_of(graph.tensor(kernel.arguments[i].tensor).type);
    }
    step.stage = stage_of(graph, group);
    step.counts = counts_of(graph, group);
    if (given_sizes(graph) + step.counts.size() > 0) step.arguments.push_back({Slot::Space::sizes});
    program.steps.push_back(std::move(step));
  }
  program.flow = graph.flow;
  for (const Control& control : graph.flow)
    program.flow_slots.push_back(slots_of(graph, control, slots));
  return program;
}

std::vector<std::vector<StepResult>> Compiler::results(const Build& build, const Program& program,
                                                       const Graph& reference) const {
  std::vector<std::vector<StepResult>> all(build.size());
  for (size_t step = 0; step < build.size(); ++step) {
    const std::vector<Argument>& arguments = build[step].arguments;
    for (const TensorId id : plan_.groups[step].outputs) {
      if (id >= std::ssize(reference.tensors)) continue;
      const auto argument = std::ranges::find_if(
          arguments, [&](const Argument& own) { return !own.packing && own.tensor == id; });
      all[step].push_back({id, program.steps[step].arguments.at(argument - arguments.begin()),
                           plan_.layouts[id].strides(reference.tensor(id).shape),
                           argument->rounded_as});
      // Later nodes may read the output in its place, and their checks must start from there too.
      const auto behind = tensor_behind_output(reference, id);
      if (behind && !is_stored(plan_, behind->tensor))
        all[step].push_back(
            {behind->tensor, all[step].back().slot, behind->strides, argument->rounded_as});
    }
  }
  return all;
}

std::string Compiler::name_of(const Group& group) const {
  const std::vector<LayerId>& layers = group.stages[0].node.layers;
  if (layers.empty()) return std::string(sunward::name_of(group.family));
  return plan_.graph.layers[layers.back()].name;
}

}  // namespace sunward
