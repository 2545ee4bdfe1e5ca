#pragma once

#include <memory>
#include <string>
#include <vector>

#include "sunward/array.h"
#include "sunward/compiler/schedule/schedule.h"
#include "sunward/compiler/target/backend.h"
#include "sunward/core/base/files.h"
#include "sunward/core/graph/graph.h"
#include "sunward/manifest.h"

namespace sunward {

/// `sizes` has a value for each symbol.
Substitution values_of(const std::vector<SizeSymbol>& symbols, const Dims& sizes);
std::vector<Port> ports_at(const std::vector<Tensor>& tensors, const Substitution& sizes);

/// Throws InputError for a symbol that may be 0, or that no input has as a whole dimension.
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

/// A buffer that is in use from one step to another, both included.
struct Lifetime {
  int64_t bytes = 0;
  size_t first = 0;
  size_t last = 0;
};

struct Arena {
  std::vector<int64_t> offsets;  ///< Multiples of 64.
  int64_t bytes = 0;
};

/// Places buffers so that those in use together do not overlap.
Arena plan_arena(const std::vector<Lifetime>& buffers);

}  // namespace sunward
