#pragma once

#include <memory>
#include <string>
#include <vector>

#include "sunward/array.h"
#include "sunward/compiler/schedule/schedule.h"
#include "sunward/compiler/target/backend.h"
#include "sunward/core/base/files.h"
#include "sunward/core/graph/flow.h"
#include "sunward/manifest.h"

namespace sunward {

/// A size that depends on a count is given at its capacity.
Shape capacity_of(const std::vector<SizeSymbol>& symbols, Shape shape);
std::vector<Port> ports_at(const std::vector<Tensor>& tensors, const Substitution& sizes);

/// Of the sizes that the caller gives. Throws InputError for one that is no input's whole
/// dimension.
std::vector<SizeRange> ranges_of(const Graph& graph);

/// Positions of an input and of the output that is its next state.
struct StatePorts {
  size_t input = 0;
  size_t output = 0;
  bool preloaded = false;  ///< The kernels expect the output to start as a copy of the input.
};

/// Where a kernel finds one argument.
struct Slot {
  enum class Space : uint8_t { input, output, weight, arena, sizes };
  Space space = Space::arena;
  int64_t place = 0;   ///< A position in the program's list, or an offset in the arena in bytes.
  int64_t offset = 0;  ///< In bytes, from there.

  bool operator==(const Slot&) const = default;
};

/// A tensor of the unoptimised graph that a step leaves in memory.
struct StepResult {
  TensorId tensor = 0;
  Slot slot;
  Dims strides;
  std::optional<DType> rounded_as;  ///< As in Argument.
};

/// A kernel that runs in the place of a step's own, in some calls.
struct Variant {
  FewRows when;
  std::shared_ptr<const CompiledKernel> kernel;
};

struct Step {
  std::string name;  ///< After its layers. A user's text.
  std::shared_ptr<const CompiledKernel> kernel;
  std::vector<Slot> arguments;
  std::string
      requirement;  ///< Its message, if checking one is the only way that the step can fail.
  std::vector<Variant> variants;  ///< The first that suits a call runs. Only modules have any.
  size_t stage = 0;
  /// Places among the program's symbols. Its kernel gets these after the sizes that the caller
  /// gives.
  std::vector<size_t> counts;
};

/// What a kernel calls the count at this place among its own. Kernels that differ only in which
/// counts they get thus have the same code.
std::string count_name(size_t place);

/// Where a control's tensors lie.
struct ControlSlots {
  std::optional<Slot> source;
  std::optional<Slot> variable;
  Size bytes;  ///< To copy: 0 if the value is in its place already.
};

/// Compiled kernels in order, with their memory: all that an artifact is made of.
struct Program {
  std::string entry;  ///< Its name, if it is in a module. A user's text.
  const Backend* backend = nullptr;
  int threads = 1;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<SizeSymbol> symbols;
  std::vector<StatePorts> states;
  std::vector<Array> weights;
  int64_t arena_bytes = 0;  ///< For the largest sizes.
  std::vector<Step> steps;
  std::vector<std::string> requirements;  ///< The messages of those that have no step of their own.
  std::vector<Control> flow;
  std::vector<ControlSlots> flow_slots;

  /// The steps of a stage: the first, and one past the last.
  std::pair<size_t, size_t> steps_of(size_t stage) const;
  /// As its kernel knows them.
  std::vector<SizeSymbol> symbols_of(const Step& step) const;
  /// Their values, given those of all symbols.
  Dims sizes_of(const Step& step, const Dims& sizes) const;
  int64_t tasks_of(const Step& step, const Dims& sizes) const;
  std::vector<Tensor> outputs_at_capacity() const;

  /// The most that any task needs or, on a device, all the tasks of any step.
  int64_t scratch_bytes() const;
  /// The distinct ones, in the order of their symbols.
  std::vector<const CompiledKernel*> kernels() const;
};

/// Why a step failed on its data. Its kernel reports only that it did.
std::string refusal_text(const Program& program, const Step& step);

std::vector<const CompiledKernel*> distinct_kernels(const std::vector<const Program*>& programs);
/// Of a kernel in such a list.
int64_t place_of(const std::vector<const CompiledKernel*>& kernels, const CompiledKernel& kernel);
/// What is linked with the code around them. A device's kernels are data instead.
std::vector<Path> objects_of(const std::vector<const CompiledKernel*>& kernels, Target target);

}  // namespace sunward
