#include "sunward/runtime/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "sunward/base/error.h"
#include "sunward/base/integers.h"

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
    ports.push_back({tensor.name, tensor.type, to_dims(substitute(tensor.shape, sizes))});
  return ports;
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

std::vector<const CompiledKernel*> distinct_kernels(const std::vector<const Program*>& programs) {
  std::map<std::string, const CompiledKernel*> by_symbol;
  for (const Program* program : programs) {
    for (const Step& step : program->steps)
      by_symbol.emplace(step.kernel->source.symbol, step.kernel.get());
  }
  std::vector<const CompiledKernel*> kernels;
  for (const auto& [symbol, kernel] : by_symbol) kernels.push_back(kernel);
  return kernels;
}

int64_t place_of(const std::vector<const CompiledKernel*>& kernels, const Step& step) {
  const auto symbol = [](const CompiledKernel* kernel) -> const std::string& {
    return kernel->source.symbol;
  };
  return std::ranges::lower_bound(kernels, step.kernel->source.symbol, {}, symbol) -
         kernels.begin();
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

void check_arrays(const std::vector<Port>& ports, const std::vector<Array>& arrays) {
  if (ports.size() != arrays.size()) {
    std::vector<std::string> names;
    names.reserve(ports.size());
    for (const Port& port : ports) names.push_back(quote(port.name));
    throw InputError("the model takes {} arrays ({}), and was given {}", ports.size(),
                     fmt::join(names, ", "), arrays.size());
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    const Port& port = ports[i];
    if (arrays[i].type() == port.type && arrays[i].dims() == port.dims) continue;
    throw InputError("{} must be {}, and is {}; {}", quote(port.name),
                     describe(port.type, port.dims), describe(arrays[i].type(), arrays[i].dims()),
                     arrays[i].dims() == port.dims
                         ? "convert it to that type"
                         : "give it that shape, or optimize the model for this one");
  }
}

}  // namespace sunward
