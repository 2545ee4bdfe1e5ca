#include "sunward/compiler/compile/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "sunward/core/base/integers.h"
#include "sunward/error.h"

namespace sunward {

Substitution values_of(const std::vector<SizeSymbol>& symbols, const Dims& sizes) {
  Substitution values;
  for (size_t i = 0; i < symbols.size(); ++i) values[symbols[i].variable] = sizes.at(i);
  return values;
}

std::vector<Port> ports_at(const std::vector<Tensor>& tensors, const Substitution& sizes) {
  std::vector<Port> ports;
  ports.reserve(tensors.size());
  for (const Tensor& tensor : tensors)
    ports.push_back(
        {tensor.name, tensor.type, to_dims(substitute(tensor.shape, sizes)), tensor.values});
  return ports;
}

std::vector<SizeRange> ranges_of(const Graph& graph) {
  std::vector<SizeRange> ranges;
  for (const auto& [name, variable, range] : graph.symbols) {
    // Well inside the range, but far cheaper to run than its end: 64 for 1 to 512.
    const double typical = std::cbrt(static_cast<double>(range.min) * std::pow(range.max, 2));
    SizeRange& own = ranges.emplace_back(SizeRange{name, range, std::llround(typical)});
    for (size_t input = 0; input < graph.inputs.size(); ++input) {
      const Shape& shape = graph.tensor(graph.inputs[input]).shape;
      for (size_t dim = 0; dim < shape.size(); ++dim) {
        if (shape[dim] == Index::symbol(variable, range)) own.places.emplace_back(input, dim);
      }
    }
    if (range.min < 1) throw InputError("the range of {} must start at 1 or more", quote(name));
    if (own.places.empty()) {
      throw InputError(
          "{} is no input's whole dimension, so it cannot have a range; give it one size",
          quote(name));
    }
  }
  return ranges;
}

int64_t Program::scratch_bytes() const {
  int64_t most = 0;
  for (const Step& step : steps) {
    const KernelSource& source = step.kernel->source;
    most = std::max(
        most, source.scratch_bytes * (is_device(backend->target()) ? largest(source.tasks) : 1));
  }
  return most;
}

std::vector<const CompiledKernel*> Program::kernels() const { return distinct_kernels({this}); }

std::string refusal_text(const Program& program, const Step& step) {
  constexpr size_t kLongest = 400;
  constexpr size_t kMostCauses = 8;
  if (!step.requirement.empty())
    return "the model refuses these inputs: " + printable(step.requirement.substr(0, kLongest));
  std::vector<std::string> causes;
  for (const std::string& message : program.requirements) {
    if (causes.size() < kMostCauses && std::ranges::count(causes, quote(message)) == 0)
      causes.push_back(quote(message));
  }
  std::string index =
      "an index in the data, such as a token id, is outside the tensor that it selects from";
  if (causes.empty()) return index;
  return fmt::format("the model refuses these inputs with {}; or else {}",
                     fmt::join(causes, " or "), index);
}

std::vector<const CompiledKernel*> distinct_kernels(const std::vector<const Program*>& programs) {
  std::map<std::string, const CompiledKernel*> by_symbol;
  for (const Program* program : programs) {
    for (const Step& step : program->steps) {
      by_symbol.emplace(step.kernel->source.symbol, step.kernel.get());
      for (const auto& [when, kernel] : step.variants)
        by_symbol.emplace(kernel->source.symbol, kernel.get());
    }
  }
  std::vector<const CompiledKernel*> kernels;
  for (const auto& [symbol, kernel] : by_symbol) kernels.push_back(kernel);
  return kernels;
}

int64_t place_of(const std::vector<const CompiledKernel*>& kernels, const CompiledKernel& kernel) {
  const auto symbol = [](const CompiledKernel* own) -> const std::string& {
    return own->source.symbol;
  };
  return std::ranges::lower_bound(kernels, kernel.source.symbol, {}, symbol) - kernels.begin();
}

std::vector<Path> objects_of(const std::vector<const CompiledKernel*>& kernels, Target target) {
  std::vector<Path> objects;
  for (const CompiledKernel* kernel : kernels) {
    if (!is_device(target)) objects.push_back(kernel->object);
  }
  return objects;
}

Arena plan_arena(const std::vector<Lifetime>& buffers) {
  std::vector<size_t> largest_first(buffers.size());
  std::iota(largest_first.begin(), largest_first.end(), 0);
  std::ranges::stable_sort(largest_first, std::greater{},
                           [&](size_t i) { return buffers[i].bytes; });

  Arena arena{std::vector<int64_t>(buffers.size())};
  // Of those placed so far, by step. Looking at every step's live ones would be cubic for a loop.
  std::vector<std::vector<size_t>> live;
  std::vector<std::vector<size_t>> starting;
  for (const size_t current : largest_first) {
    const Lifetime& buffer = buffers[current];
    live.resize(std::max(live.size(), buffer.last + 1));
    starting.resize(live.size());
    std::vector<std::pair<int64_t, int64_t>> taken;
    for (size_t step = buffer.first; step <= buffer.last; ++step) {
      for (const size_t other : (step == buffer.first ? live : starting)[step])
        taken.emplace_back(arena.offsets[other], round_up(buffers[other].bytes, 64));
      live[step].push_back(current);
    }
    starting[buffer.first].push_back(current);
    std::ranges::sort(taken);
    int64_t offset = 0;
    for (const auto& [start, bytes] : taken) {
      if (offset + buffer.bytes <= start) break;
      offset = std::max(offset, start + bytes);
    }
    arena.offsets[current] = offset;
    arena.bytes = std::max(arena.bytes, offset + round_up(buffer.bytes, 64));
  }
  return arena;
}

}  // namespace sunward
