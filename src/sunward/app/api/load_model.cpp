#include "sunward/app/api/load_model.h"

#include <fmt/format.h>

#include <algorithm>

#include "sunward/analysis/bound/cheapest_path.h"
#include "sunward/app/api/decoder_file.h"
#include "sunward/app/api/trace_file.h"
#include "sunward/compiler/compile/example_inputs.h"
#include "sunward/compiler/import/onnx.h"
#include "sunward/core/base/file_ending.h"
#include "sunward/core/graph/passes.h"
#include "sunward/core/graph/text.h"
#include "sunward/error.h"

namespace sunward {
namespace {

using NamedArrays = std::map<std::string, Array>;

[[noreturn]] void refuse_kind(const Path& file) {
  const std::string name = quote(file.string());
  if (is_decoder(file) && ending_of(file) != ".json") {
    throw InputError("{} is not a model's file; a Hugging Face name or folder has only a bound",
                     name);
  }
  std::error_code failure;
  if (std::filesystem::is_directory(file, failure))
    throw InputError("{} is a folder; name a model's file", name);
  if (failure) throw InputError("cannot read {}: {}", name, failure.message());
  throw InputError(
      "{} is not an .onnx, .pt2, .py, .gemm or .graph file; export the model as one, or rename it",
      name);
}

void check_ranges(const std::map<std::string, Range>& dims) {
  for (const auto& [name, range] : dims) {
    if (range.min >= 0 && range.min <= range.max) continue;
    throw InputError(
        "the dimension {} cannot be {}{}; give a size, or MIN:MAX with 0 <= MIN <= MAX",
        quote(name), range.min, range.min == range.max ? "" : fmt::format(":{}", range.max));
  }
}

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

LoadedModel load_onnx(const ModelRequest& request, Purpose purpose) {
  LoadedModel model;
  ImportOptions options{.dims = request.dims,
                        .only_counted = purpose == Purpose::bound,
                        .unrolls_loops = purpose == Purpose::reference};
  if (purpose == Purpose::bound) {
    options.left_out = &model.left_out;
    for (auto& [name, range] : options.dims) range.min = range.max;
  }
  for (const auto& [name, array] : request.named_inputs) options.input_dims[name] = array.dims();
  for (const Array& array : request.positional_inputs) {
    options.positional_input_dims.push_back(array.dims());
  }
  model.graph = import_onnx(request.file, options);
  return model;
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

/// A size that neither a flag nor a real input fixes keeps its range.
Graph load_text(const ModelRequest& request) {
  Graph graph = read_graph(request.file);
  const NamedArrays inputs = inputs_by_name(graph, request);
  std::map<std::string, Range> dims = request.dims;
  for (const SizeSymbol& symbol : graph.symbols) {
    // A count keeps its least, and must stay a symbol.
    if (const auto given = dims.find(symbol.name); symbol.is_count && given != dims.end())
      given->second = {symbol.range.min, std::max(given->second.max, symbol.range.min + 1)};
    if (const auto size = size_in_inputs(graph, symbol, inputs))
      dims.try_emplace(symbol.name, Range{*size, *size});
  }
  return narrow(std::move(graph), dims);
}

LoadedModel load_description(const ModelRequest& request, Purpose purpose) {
  std::map<std::string, int64_t> sizes;
  for (const auto& [name, range] : request.dims) {
    if (range.min != range.max && purpose != Purpose::bound)
      throw InputError("a .gemm file's sizes are fixed; give {} one value", quote(name));
    sizes[name] = range.max;
  }
  const auto description =
      std::make_shared<const gemm::Description>(gemm::read_description(request.file, sizes));
  return {.graph = description->graph, .description = description};
}

LoadedModel load_traced(const ModelRequest& request, Purpose purpose) {
  const bool only_counted = purpose == Purpose::bound;
  std::vector<LeftOut> left_out;
  TracedModel model =
      import_traced(request.traced ? *request.traced : trace_file(request, only_counted),
                    {.dims = request.dims,
                     .only_counted = only_counted,
                     .unrolls_loops = purpose == Purpose::reference,
                     .left_out = only_counted ? &left_out : nullptr});
  return {.graph = std::move(model.graph),
          .examples = std::move(model.examples),
          .mode = model.mode,
          .frozen = model.frozen,
          .problem = std::move(model.problem),
          .left_out = std::move(left_out)};
}

LoadedModel read_any(const ModelRequest& request, Purpose purpose) {
  if (request.traced || is_for_python(request.file)) return load_traced(request, purpose);
  const std::string ending = ending_of(request.file);
  if (ending != ".onnx" && ending != ".graph" && ending != ".gemm") refuse_kind(request.file);
  if (request.eval || !request.settings.empty())
    throw InputError("--set and --eval are for models in Python files; leave them out");
  if (ending == ".gemm") return load_description(request, purpose);
  return ending == ".onnx" ? load_onnx(request, purpose) : LoadedModel{load_text(request)};
}

void fix_at_maximum(LoadedModel& model, const ModelRequest& request) {
  for (const SizeSymbol& symbol : model.graph.symbols) {
    if (!symbol.is_count) model.dims_at_maximum[symbol.name] = symbol.range.max;
  }
  model.graph = specialize(std::move(model.graph), model.dims_at_maximum);
  model.graph = on_cheapest_path(std::move(model.graph), request.dims, model.assumptions);
  for (const auto& [name, range] : request.dims) {
    if (range.min != range.max) model.dims_at_maximum[name] = range.max;
  }
  for (const Port& port : ports_of(model.graph, model.graph.inputs)) {
    if (model.inputs.contains(port.name)) check_arrays({port}, {model.inputs.at(port.name)});
  }
}

/// Made-up values would take gigabytes, and nothing would read them.
void leave_floats_blank(LoadedModel& model) {
  for (const TensorId id : model.graph.inputs) {
    const Tensor& input = model.graph.tensor(id);
    if (!is_float(input.type) || !model.graph.symbols.empty()) continue;
    const Dims dims = to_dims(input.shape);
    model.inputs.try_emplace(input.name, input.type, dims,
                             zero_pages(element_count(dims) * size_of(input.type)));
  }
}

}  // namespace

LoadedModel load_model(const ModelRequest& request, Purpose purpose) {
  check_ranges(request.dims);
  LoadedModel model = read_any(request, purpose);
  model.inputs = inputs_by_name(model.graph, request);
  if (purpose == Purpose::bound) fix_at_maximum(model, request);
  for (size_t i = 0; i < model.graph.inputs.size() && !model.examples.empty(); ++i) {
    model.inputs.try_emplace(model.graph.tensor(model.graph.inputs[i]).name,
                             model.examples[0].inputs.at(i));
  }
  if (request.is_only_compiled && model.problem) leave_floats_blank(model);
  return model;
}

}  // namespace sunward
