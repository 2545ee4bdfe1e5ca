#include "sunward/compiler/compile/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "sunward/error.h"

namespace sunward {

Shape capacity_of(const std::vector<SizeSymbol>& symbols, Shape shape) {
  for (Size& size : shape) {
    if (uses_counts(symbols, {size})) size = std::max<int64_t>(largest(size), 0);
  }
  return shape;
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
  for (const auto& [name, variable, range, is_count] : graph.symbols) {
    if (is_count) break;
    // Well inside the range, but far cheaper to run than its end: 64 for 1 to 512.
    const double typical =
        std::cbrt(std::max(static_cast<double>(range.min), 1.0) * std::pow(range.max, 2));
    SizeRange& own = ranges.emplace_back(SizeRange{name, range, std::llround(typical)});
    for (size_t input = 0; input < graph.inputs.size(); ++input) {
      const Shape& shape = graph.tensor(graph.inputs[input]).shape;
      for (size_t dim = 0; dim < shape.size(); ++dim) {
        if (shape[dim] == Index::symbol(variable, range)) own.places.emplace_back(input, dim);
      }
    }
    if (own.places.empty()) {
      throw InputError(
          "{} is no input's whole dimension, so it cannot have a range; give it one size",
          quote(name));
    }
  }
  return ranges;
}

std::string count_name(size_t place) { return "count" + std::to_string(place); }

std::pair<size_t, size_t> Program::steps_of(size_t stage) const {
  const auto own = std::ranges::equal_range(steps, stage, {}, &Step::stage);
  return {own.begin() - steps.begin(), own.end() - steps.begin()};
}

std::vector<SizeSymbol> Program::symbols_of(const Step& step) const {
  std::vector<SizeSymbol> own(symbols.begin(), symbols.begin() + given_sizes(symbols));
  for (size_t i = 0; i < step.counts.size(); ++i)
    own.emplace_back(symbols.at(step.counts[i])).variable = count_name(i);
  return own;
}

Dims Program::sizes_of(const Step& step, const Dims& sizes) const {
  Dims own(sizes.begin(), sizes.begin() + given_sizes(symbols));
  for (const size_t place : step.counts) own.push_back(sizes.at(place));
  return own;
}

int64_t Program::tasks_of(const Step& step, const Dims& sizes) const {
  const Size& tasks = step.kernel->source.tasks;
  if (tasks.is_constant()) return tasks.value();
  return tasks.substitute(values_of(symbols_of(step), sizes_of(step, sizes))).value();
}

std::vector<Tensor> Program::outputs_at_capacity() const {
  std::vector<Tensor> all = outputs;
  for (Tensor& tensor : all) tensor.shape = capacity_of(symbols, tensor.shape);
  return all;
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

}  // namespace sunward
