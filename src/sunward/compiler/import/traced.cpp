#include "sunward/compiler/import/traced.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "sunward/compiler/import/capacities.h"
#include "sunward/compiler/import/stand_in.h"
#include "sunward/compiler/import/traced/counted.h"
#include "sunward/compiler/import/traced/pairs.h"
#include "sunward/core/graph/flow.h"
#include "sunward/core/graph/ops/counts.h"
#include "sunward/core/graph/ops/views.h"
#include "sunward/core/graph/passes.h"

namespace sunward {
namespace traced {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kListVersion = 2;

/// Either may be empty.
struct Implementation {
  Operator on_reals;
  PairOperator on_pairs;
};
using OperatorTable = std::map<std::string, Implementation>;

OperatorTable table_of(const std::vector<OperatorRows>& families,
                       const std::vector<PairRows>& pair_families) {
  OperatorTable table;
  const auto add = [&](const auto& all, auto member) {
    for (const auto& rows : all) {
      for (const auto& [names, build] : rows) {
        std::istringstream words(names);
        for (std::string name; words >> name;) table[name].*member = build;
      }
    }
  };
  add(families, &Implementation::on_reals);
  add(pair_families, &Implementation::on_pairs);
  return table;
}

const OperatorTable& operators_of(std::string_view dialect) {
  static const OperatorTable aten =
      table_of({aten_elementwise_operators(), aten_indexing_operators(), aten_layer_operators(),
                aten_reduction_operators(), aten_resize_operators(), aten_view_operators(),
                aten_window_operators(), aten_random_operators(), aten_matrix_operators(),
                aten_special_operators(), aten_gradient_operators(), aten_selection_operators(),
                control_operators()},
               {linear_pair_operators("aten"), aten_complex_operators()});
  static const OperatorTable jaxpr =
      table_of({jaxpr_elementwise_operators(), jaxpr_indexing_operators(), jaxpr_linear_operators(),
                jaxpr_view_operators(), jaxpr_special_operators(), control_operators()},
               {linear_pair_operators("jaxpr"), jaxpr_complex_operators(), jaxpr_key_operators()});
  return dialect == "aten" ? aten : jaxpr;
}

Results build(const Implementation& implementation, Call& call) {
  const bool has_pairs =
      (call.result_count() > 0 && call.gives_pair()) ||
      std::ranges::any_of(call.arguments(), holds_pair, &Arguments::value_type::second);
  if (implementation.on_reals && !has_pairs) return implementation.on_reals(call);
  if (!implementation.on_pairs) throw InputError("it is not supported on complex numbers or keys");
  return implementation.on_pairs(call, implementation.on_reals);
}

Declared of_type(const std::string& name) {
  static const std::map<std::string, DType> kPairs{
      {"complex64", DType::f32}, {"complex128", DType::f64}, {"key<fry>", DType::u32}};
  if (kPairs.contains(name)) return {.type = kPairs.at(name), .is_pair = true};
  if (const auto type = parse_dtype(name)) return {*type};
  throw InputError("the element type {} is not supported", quote(name));
}

/// The shape in memory.
Shape stored_shape(const Declared& tensor) {
  return tensor.is_pair ? ops::joined(tensor.shape, {2}) : tensor.shape;
}

std::string origin_of(const Json& operation) {
  return printable(operation.value("source", operation.at("layer").get<std::string>()));
}

const Json& bodies_in(const Json& operation) {
  static const Json kNone = Json::array();
  return operation.contains("bodies") ? operation["bodies"] : kNone;
}

class ListImporter {
 public:
  ListImporter(const OperatorList& list, const ImportOptions& options, const FlowOptions& flow)
      : json_(Json::parse(list.json)),
        buffers_(list.buffers),
        options_(options),
        operators_(operators_of(json_.at("dialect").get<std::string>())),
        builder_(flow) {}

  TracedModel import() && {
    if (json_.at("version") != kListVersion) {
      throw Error(
          "the Python package is of another version than this program; install Sunward again");
    }
    if (options_.left_out == nullptr) check_operators();
    if (options_.left_out != nullptr) options_.left_out->clear();  // Of an earlier attempt.
    for (const Json& symbol : json_.at("symbols")) {
      const Range range{symbol.at("min"), symbol.at("max")};
      symbols_.push_back(range.min == range.max ? range.min
                                                : builder_.symbol(symbol.at("name"), range));
    }
    for (const Json& input : json_.at("inputs")) {
      const Declared own = declared(input);
      bind(input, builder_.input(input.at("name"), own.type, stored_shape(own)));
    }
    for (const Json& weight : json_.at("constants")) {
      const TensorId id = builder_.constant(data_of(weight), weight.at("name"));
      if (weight.value("frozen", false)) frozen_.insert(id);
      bind(weight, id);
    }
    for (const Json& operation : json_.at("operations")) run_or_leave_out(operation);
    for (const Json& output : json_.at("outputs")) add_output(output);
    Graph graph = remove_dead_nodes(std::move(builder_).finish());
    validate(graph);
    return {std::move(graph), examples(), json_.value("mode", ""), frozen_, problem()};
  }

 private:
  /// Names every operator that is missing, with the first line that uses it.
  void check_operators() const {
    std::map<std::string, std::string> missing;
    find_missing(json_, missing);
    if (missing.empty()) return;
    std::string lines;
    for (const auto& [name, origin] : missing)
      lines += fmt::format("\n  {} at {}", quote(name), origin);
    throw InputError("the model uses operators that are not supported; rewrite these lines:{}",
                     lines);
  }

  void find_missing(const Json& body, std::map<std::string, std::string>& missing) const {
    for (const Json& operation : body.at("operations")) {
      const std::string name = operation.at("op");
      if (!operators_.contains(name)) missing.try_emplace(name, origin_of(operation));
      for (const Json& inner : bodies_in(operation)) find_missing(inner, missing);
    }
  }

  /// A number from data, as a count.
  Size measured(const Json& json) {
    const TensorId number = values_.at(json["element"]);
    if (!json.contains("most") || ops::known_element(builder_, number, 0))
      return ops::element_as_size(builder_, number, 0);
    return builder_.remembered(fmt::format("limited number {}", number), [&] {
      return ops::measure(builder_, builder_.at(number, {}), 0, json["most"].get<int64_t>());
    });
  }

  Size size_of(const Json& json) {
    if (!json.is_object())
      return json.is_boolean() ? int64_t{json.get<bool>()} : json.get<int64_t>();
    if (json.contains("symbol")) return symbols_.at(json["symbol"]);
    if (json.contains("element")) return measured(json);
    if (json.contains("size_of"))
      return builder_.shape(values_.at(json["size_of"])).at(json["dim"]);
    const std::string function = json.at("apply");
    const Size a = size_of(json.at("to").at(0));
    const Size b = size_of(json.at("to").at(1));
    if (function == "add") return a + b;
    if (function == "multiply") return a * b;
    // A count may be 0 for the prover, even where a check has ruled that out.
    const Size divisor = ops::is_from_data(builder_, b) ? max(b, 1) : b;
    if (function == "divide") return a / divisor;
    if (function == "remainder") return a % divisor;
    return function == "min" ? min(a, b) : max(a, b);
  }

  Size extent_of(const Json& json) {
    const Size size = json.is_null() ? 0 : size_of(json);
    return ops::is_from_data(builder_, size) ? max(size, 0) : size;
  }

  Declared declared(const Json& json) {
    if (!json.contains("type")) return {};
    Declared result = of_type(json.at("type"));
    result.used = json.contains("value");
    for (const Json& size : json.at("shape")) result.shape.push_back(extent_of(size));
    return result;
  }

  /// Gives an input or a constant its value.
  void bind(const Json& json, TensorId stored) {
    values_[json.at("value")] = stored;
    if (!declared(json).is_pair) return;
    builder_.begin_layer(json.at("name"), "parts");
    const auto [first, second] = ops::split_pairs(builder_, stored);
    values_[json.at("value")] = known_.simplified(first);
    seconds_[json.at("value")] = known_.simplified(second);
  }

  Array data_of(const Json& json) {
    const DType type = declared(json).type;
    const Dims dims = to_dims(stored_shape(declared(json)));
    const int64_t bytes = element_count(dims) * sunward::size_of(type);
    if (!json.contains("buffer")) {
      if (options_.only_counted) return {type, dims, zero_pages(bytes)};
      throw InputError("{} is on the meta device, so the model has only a bound; load its weights",
                       quote(json.at("name").get<std::string>()));
    }
    const Array& buffer = buffers_.at(json["buffer"]);
    if (buffer.byte_size() != bytes)
      throw Error("a traced tensor has {} bytes, not {}", buffer.byte_size(), bytes);
    return {type, dims, {std::make_shared<Array>(buffer), buffer.data()}};
  }

  TensorArgument tensor_of(int64_t value) const {
    if (!seconds_.contains(value)) return {values_.at(value)};
    return {values_.at(value), seconds_.at(value)};
  }

  Argument argument_of(const Json& json) {
    if (json.is_null()) return {};
    if (json.is_number_float()) return json.get<double>();
    if (json.is_string()) return json.get<std::string>();
    if (json.is_array()) {
      std::vector<Argument> items;
      for (const Json& item : json) items.push_back(argument_of(item));
      return items;
    }
    if (json.contains("tensor")) return tensor_of(json["tensor"]);
    if (json.contains("real")) return std::stod(json["real"].get<std::string>());
    return size_of(json);
  }

  /// The operators that one call of the framework was decomposed into are one layer.
  void begin_layer(const Json& operation) {
    const std::string name = operation.at("op");
    const std::string own_call = operation.value("call", "");
    if (own_call.empty() || std::exchange(call_, own_call) != own_call)
      builder_.begin_layer(operation.at("layer"),
                           operation.value("called", name.substr(0, name.find('.'))));
  }

  /// A body that is built again gives its values new tensors.
  Body body_of(const Json& body, const Json& operation) {
    return [this, &body, &operation](const std::vector<TensorId>& inputs) {
      for (size_t i = 0; i < inputs.size(); ++i) values_[body.at("inputs").at(i)] = inputs[i];
      call_.clear();
      for (const Json& inner : body.at("operations")) run(inner);
      call_.clear();
      begin_layer(operation);
      std::vector<TensorId> outputs;
      for (const Json& output : body.at("outputs")) {
        if (seconds_.contains(output))
          throw InputError("it is not supported on complex numbers or keys");
        outputs.push_back(values_.at(output));
      }
      return outputs;
    };
  }

  Call call_of(const Json& operation) {
    Arguments arguments;
    for (const auto& [key, value] : operation.at("arguments").items())
      arguments.emplace_back(key, argument_of(value));
    std::vector<Declared> results;
    for (const Json& result : operation.at("results")) results.push_back(declared(result));
    std::vector<Body> bodies;
    for (const Json& body : bodies_in(operation)) bodies.push_back(body_of(body, operation));
    return {builder_,           known_,           requirements_, draws_, std::move(arguments),
            std::move(results), std::move(bodies)};
  }

  void run(const Json& operation) {
    const std::string name = operation.at("op");
    try {
      begin_layer(operation);
      Call call = call_of(operation);
      const Results built = with_equal_sizes(builder_, call.operands(),
                                             [&] { return build(operators_.at(name), call); });
      for (size_t i = 0, place = 0; i < call.result_count();
           place += call.gives_pair(i++) ? 2 : 1) {
        if (!call.wants(i)) continue;
        if (place >= built.size()) throw InputError("its result number {} is not supported", i);
        const Json& result = operation["results"][i];
        TensorId& id = values_[result["value"]] = built[place];
        if (result.contains("type")) id = conformed(id, result);
        if (call.gives_pair(i)) seconds_[result["value"]] = conformed(built.at(place + 1), result);
        if (options_.only_counted &&
            (name == "stop_gradient" || operation.value("called", "") == "detach"))
          stop_gradient(id);
      }
    } catch (const ops::ShapeError& error) {  // A branch tells these from the others.
      throw ops::ShapeError("{} at {}: {}", quote(name), origin_of(operation), error.what());
    } catch (const InputError& error) {
      throw InputError("{} at {}: {}", quote(name), origin_of(operation), error.what());
    }
  }

  void run_or_leave_out(const Json& operation) {
    if (options_.left_out == nullptr) return run(operation);
    if (!operators_.contains(operation.at("op"))) {
      return leave_out(operation, operation.value("why", "it is not supported") + ", at " +
                                      origin_of(operation));
    }
    const Builder::Mark start = builder_.mark();
    try {
      run(operation);
    } catch (const InputError& error) {
      builder_.roll_back(start);  // A branch or a loop may be open.
      call_.clear();
      leave_out(operation, error.what());
    }
  }

  void collect_tensors(const Json& argument, std::vector<TensorId>& tensors) const {
    if (argument.is_object() && argument.contains("tensor")) {
      tensors.push_back(values_.at(argument["tensor"]));
    } else if (argument.is_structured()) {
      for (const Json& item : argument) collect_tensors(item, tensors);
    }
  }

  void leave_out(const Json& operation, const std::string& reason) {
    const std::string name = operation.at("op");
    const std::string own_call = operation.value("call", "");
    if (own_call.empty() || std::exchange(call_, own_call) != own_call)
      builder_.begin_layer(operation.at("layer"), operation.value("called", name));
    std::vector<TensorId> operands;
    collect_tensors(operation.at("arguments"), operands);
    for (Json result : operation.at("results")) {
      if (!result.contains("value")) continue;
      // A type that we lack takes at least a byte.
      if (!result.contains("type")) throw InputError("{}", reason);
      if (!parse_dtype(result.at("type").get<std::string>())) result["type"] = "u8";
      const Declared own = declared(result);
      values_[result["value"]] = add_stand_in(builder_, operands, own.type, own.shape);
    }
    options_.left_out->push_back({operation.at("layer"), name, reason});
  }

  std::optional<ProblemTerms> problem() const {
    if (!json_.contains("problem")) return std::nullopt;
    const Json& terms = json_["problem"];
    return ProblemTerms{terms.at("absolute"), terms.at("relative"), terms.at("notes")};
  }

  void stop_gradient(TensorId& id) {
    id = builder_.map(builder_.shape(id), [&](const Indices& at) { return builder_.at(id, at); });
    frozen_.insert(id);
  }

  /// The framework's formulas for sizes are kept, so that equal sizes stay plainly equal.
  TensorId conformed(TensorId id, const Json& result) {
    const Shape shape = builder_.shape(id);
    Declared wanted = declared(result);
    for (size_t dim = 0; dim < std::min(shape.size(), wanted.shape.size()); ++dim) {
      if (result["shape"][dim].is_null()) wanted.shape[dim] = shape[dim];
    }
    const auto agrees = [](const Size& a, const Size& b) {
      return a == b || !a.is_constant() || !b.is_constant();
    };
    if (!std::ranges::equal(shape, wanted.shape, agrees)) {
      throw InputError("this use is not supported: it would give {}, not {}",
                       ops::text_of(builder_, shape), ops::text_of(builder_, wanted.shape));
    }
    if (uses_counts(builder_.graph().symbols, ops::joined(shape, wanted.shape))) {
      id = ops::with_shape(builder_, id, wanted.shape);
    } else if (shape != wanted.shape) {
      id = builder_.map(wanted.shape, [&](const Indices& at) { return builder_.at(id, at); });
    }
    return known_.simplified(ops::cast_to(builder_, id, wanted.type));
  }

  /// A state that the model also returns keeps the original, so that it can be written in place.
  bool is_copy_of_state(const Json& output) const {
    return !output.contains("updates") &&
           std::ranges::any_of(json_.at("outputs"), [&](const Json& other) {
             return other.contains("updates") && other.at("value") == output.at("value");
           });
  }

  void add_output(const Json& output) {
    TensorId id = values_.at(output.at("value"));
    if (const auto second = tensor_of(output.at("value")).second) {
      builder_.begin_layer(output.at("name"), "output");
      id = ops::join_pairs(builder_, {id, *second});
    } else if (!builder_.is_fresh_result(id) || is_copy_of_state(output)) {
      builder_.begin_layer(output.at("name"), "output");
      id = builder_.map(builder_.shape(id), [&](const Indices& at) { return builder_.at(id, at); });
    }
    builder_.output(id, output.at("name"));
    if (output.contains("updates")) builder_.update_in_place(output["updates"]);
  }

  std::vector<Example> examples() {
    std::vector<Example> all;
    for (const Json& json : json_.at("examples")) {
      Example& example = all.emplace_back(Example{json.at("framework")});
      for (const Json& input : json.at("inputs")) example.inputs.push_back(data_of(input));
      for (const Json& output : json.at("outputs")) example.outputs.push_back(data_of(output));
      for (const Json& output : json.at("exact")) example.exact.push_back(data_of(output));
      example.trouble = json.at("trouble");
    }
    return all;
  }

  const Json json_;
  const std::vector<Array>& buffers_;
  const ImportOptions& options_;
  const OperatorTable& operators_;
  Builder builder_;
  KnownValues known_{builder_};
  Requirements requirements_{builder_, known_, options_.only_counted};
  int64_t draws_ = 0;
  std::vector<Size> symbols_;
  std::map<int64_t, TensorId> values_;
  std::map<int64_t, TensorId> seconds_;  ///< Of the values that are pairs.
  std::set<TensorId> frozen_;
  std::string call_;
};

}  // namespace
}  // namespace traced

OperatorList read_operator_list(const Path& folder) {
  OperatorList list{read_file(folder / "operators.json")};
  for (Path next; std::filesystem::exists(next = folder / std::to_string(list.buffers.size()));) {
    const MappedFile file = map_file(next);
    list.buffers.emplace_back(DType::u8, Dims{file.size}, file.data);
  }
  return list;
}

TracedModel import_traced(const OperatorList& list, const ImportOptions& options) {
  TracedModel model;
  // The last import may be one that is not kept, but all differ only in their graphs.
  model.graph = with_fitting_capacities(options, [&](const FlowOptions& flow) {
    model = traced::ListImporter(list, options, flow).import();
    return std::move(model.graph);
  });
  return model;
}

std::vector<std::string> supported_traced_operators(const std::string& dialect) {
  std::vector<std::string> names;
  for (const auto& [name, build] : traced::operators_of(dialect)) names.push_back(name);
  return names;
}

}  // namespace sunward
