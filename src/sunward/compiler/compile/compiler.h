#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "sunward/compiler/compile/program.h"
#include "sunward/compiler/prove/check.h"
#include "sunward/compiler/schedule/schedule.h"
#include "sunward/core/base/isa.h"

namespace sunward {

/// One group under one schedule, ready to run.
struct BuiltKernel {
  Schedule schedule;
  std::shared_ptr<const CompiledKernel> code;
  std::vector<Argument> arguments;
  std::optional<Size> multiply_adds;          ///< As in ScheduledKernel.
  std::vector<std::optional<Array>> weights;  ///< For each argument that is constant.
  std::optional<prove::CheckResult> edit;     ///< Set if a user wrote the code.
};

/// The plan for any target. A CPU's has chains to suit its caches.
Plan plan_for(const Graph& graph, const Hardware& hardware,
              Algorithms algorithms = Algorithms::fastest, const std::set<LayerId>& direct = {});

/// What schedules go by on a CPU with fixed vectors: this one's caches, if it runs the code.
Hardware cpu_hardware(const Isa& isa, int threads);

/// The kernel with other names for its sizes.
tile::Kernel with_sizes(tile::Kernel kernel, std::vector<tile::SizeParameter> sizes);
/// A scheduled kernel has the graph's names for its counts, and a step's has those of count_name.
tile::Kernel with_own_count_names(tile::Kernel kernel, const Graph& graph);

/// A kernel for each group of a plan.
using Build = std::vector<BuiltKernel>;

/// The steps that have the same code, such as one layer of every block.
std::vector<std::vector<size_t>> steps_by_code(const Build& build);

/// Takes the groups of a plan from schedules to object code and packed weights.
class Compiler {
 public:
  /// By tile text.
  using Codes = std::map<std::string, std::shared_ptr<const CompiledKernel>>;

  /// `known` is what another compiler has made with this backend.
  Compiler(const Plan& plan, Hardware hardware, const Backend& backend, Codes known = {})
      : plan_(plan), hardware_(hardware), backend_(backend), compiled_(std::move(known)) {}

  const Codes& codes() const { return compiled_; }

  Problem problem(size_t group) const { return {plan_, plan_.groups[group], hardware_}; }
  const Backend& backend() const { return backend_; }

  /// With the default schedules. It throws Interrupted once `stop` is true, as does `with`.
  Build initial(const std::function<bool()>& stop);
  /// `base` with new schedules for some groups. Equal code and equal packed weights are shared.
  Build with(Build base, const std::map<size_t, Schedule>& changes,
             const std::function<bool()>& stop);
  /// As `initial`, but it packs no weights.
  Build initial_code(const std::function<bool()>& stop);
  /// As `with`, but it packs no weights.
  Build with_code(Build build, const std::map<size_t, Schedule>& changes,
                  const std::function<bool()>& stop);

  Program assemble(const Build& build) const;
  /// The same with weights that are kept elsewhere, at the places that the caller gives.
  using WeightPlace = std::function<int64_t(const BuiltKernel&, size_t argument)>;
  Program assemble(const Build& build, const WeightPlace& place_of_weight) const;
  /// What each step of an assembled program leaves of the unoptimised graph's tensors.
  std::vector<std::vector<StepResult>> results(const Build& build, const Program& program,
                                               const Graph& reference) const;

  /// The layer that a group is named after: that of its main reduction, or else its last.
  std::string name_of(const Group& group) const;

 private:
  std::map<size_t, Schedule> default_schedules() const;

  const Plan& plan_;
  Hardware hardware_;
  const Backend& backend_;
  Codes compiled_;
};

}  // namespace sunward
