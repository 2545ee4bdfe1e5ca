#include "sunward/cli/load_model.h"

#include <fmt/format.h>

#include <algorithm>

#include "sunward/base/error.h"
#include "sunward/cli/file_ending.h"
#include "sunward/graph/passes.h"
#include "sunward/graph/text.h"
#include "sunward/import/onnx.h"
#include "sunward/judge/example_inputs.h"

namespace sunward::cli {
namespace {

using Sizes = std::map<std::string, int64_t>;
using NamedArrays = std::map<std::string, Array>;

[[noreturn]] void refuse_kind(const Path& file) {
  const std::string ending = ending_of(file);
  const std::string name = quote(file.string());
  const auto unsupported = [&](const char* kind) {
    return InputError("{} is {}, which is not supported yet; export the model to ONNX", name, kind);
  };
  if (ending == ".pt2") throw unsupported("a PyTorch export");
  if (ending == ".py" || ending.starts_with(".py:")) throw unsupported("a model in Python");
  std::error_code failure;
  if (std::filesystem::is_directory(file, failure)) throw unsupported("a folder");
  if (failure) throw InputError("cannot read {}: {}", name, failure.message());
  throw InputError("{} is not an .onnx or .graph file; export the model to ONNX, or rename it",
                   name);
}

/// Chooses one size from each range, and remembers where it had a choice.
class SizeChooser {
 public:
  explicit SizeChooser(Purpose purpose) : purpose_(purpose) {}

  int64_t choose(const std::string& name, Range range) {
    if (range.min < 0 || range.min > range.max) {
      throw InputError(
          "the dimension {} cannot be {}; give a size, or MIN:MAX with 0 <= MIN <= MAX",
          quote(name), range_text(range));
    }
    if (range.min == range.max) return range.max;
    if (purpose_ == Purpose::bound) return at_maximum_[name] = range.max;
    throw InputError(
        "the dimension {} has the range {}, and optimize takes only fixed sizes so far; give it "
        "one size with --dim, or give real inputs",
        quote(name), range_text(range));
  }

  const Sizes& at_maximum() const { return at_maximum_; }

 private:
  static std::string range_text(Range range) {
    if (range.min == range.max) return std::to_string(range.min);
    return fmt::format("{}:{}", range.min, range.max);
  }

  Purpose purpose_;
  Sizes at_maximum_;
};

NamedArrays inputs_by_name(const Graph& graph, const ModelRequest& request) {
  std::vector<std::string> quoted;
  NamedArrays inputs;
  for (const TensorId id : graph.inputs) {
    const std::string& name = graph.tensor(id).name;
    const auto named = request.named_inputs.find(name);
    if (named != request.named_inputs.end()) inputs.insert(*named);
    if (quoted.size() < request.positional_inputs.size() &&
        !inputs.emplace(name, request.positional_inputs[quoted.size()]).second) {
      throw InputError("the input {} was given twice; give it once", quote(name));
    }
    quoted.push_back(quote(name));
  }
  if (request.positional_inputs.size() > quoted.size()) {
    throw InputError("{} inputs were given, but the model takes {}: {}",
                     request.positional_inputs.size(), quoted.size(), fmt::join(quoted, ", "));
  }
  for (const auto& [name, array] : request.named_inputs) {
    if (inputs.contains(name)) continue;
    throw InputError("the model has no input {}; it has {}", quote(name), fmt::join(quoted, ", "));
  }
  return inputs;
}

Graph load_onnx(const ModelRequest& request, const Sizes& sizes, Purpose purpose) {
  ImportOptions options{.weights_in_place = purpose == Purpose::bound};
  for (const auto& [name, size] : sizes) options.dims[name] = {size, size};
  for (const auto& [name, array] : request.named_inputs) options.input_dims[name] = array.dims();
  for (const Array& array : request.positional_inputs) {
    options.positional_input_dims.push_back(array.dims());
  }
  return import_onnx(request.file, options);
}

std::optional<int64_t> size_in_inputs(const Graph& graph, const SizeSymbol& symbol,
                                      const NamedArrays& inputs) {
  const Size size = Index::symbol(symbol.variable, symbol.range);
  for (const TensorId id : graph.inputs) {
    const Shape& shape = graph.tensor(id).shape;
    const auto given = inputs.find(graph.tensor(id).name);
    if (given == inputs.end() || given->second.dims().size() != shape.size()) continue;
    const auto place = std::ranges::find(shape, size);
    if (place != shape.end()) return given->second.dims()[place - shape.begin()];
  }
  return std::nullopt;
}

Graph load_text(const ModelRequest& request, const Sizes& requested, SizeChooser& chooser) {
  Graph graph = specialize(read_graph(request.file), requested);
  const NamedArrays inputs = inputs_by_name(graph, request);
  Sizes rest;
  for (const SizeSymbol& symbol : graph.symbols) {
    const auto size = size_in_inputs(graph, symbol, inputs);
    rest[symbol.name] = size ? *size : chooser.choose(symbol.name, symbol.range);
  }
  return specialize(std::move(graph), rest);
}

void check_inputs(const Graph& graph, const NamedArrays& inputs) {
  for (const Port& port : ports_of(graph, graph.inputs)) {
    if (inputs.contains(port.name)) check_arrays({port}, {inputs.at(port.name)});
  }
}

}  // namespace

LoadedModel load_model(const ModelRequest& request, Purpose purpose) {
  const std::string ending = ending_of(request.file);
  if (ending != ".onnx" && ending != ".graph") refuse_kind(request.file);
  SizeChooser chooser(purpose);
  Sizes sizes;
  for (const auto& [name, range] : request.dims) sizes[name] = chooser.choose(name, range);
  Graph graph =
      ending == ".onnx" ? load_onnx(request, sizes, purpose) : load_text(request, sizes, chooser);
  NamedArrays inputs = inputs_by_name(graph, request);
  check_inputs(graph, inputs);
  return {std::move(graph), std::move(inputs), chooser.at_maximum()};
}

}  // namespace sunward::cli
