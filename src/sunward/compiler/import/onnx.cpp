#include "sunward/compiler/import/onnx.h"

#include <algorithm>
#include <unordered_map>

#include "sunward/compiler/import/capacities.h"
#include "sunward/compiler/import/onnx/control.h"
#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/compiler/import/onnx/rows_read.h"
#include "sunward/compiler/import/onnx/survey.h"
#include "sunward/core/graph/ops/counts.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/passes.h"

namespace sunward {
namespace onnx {
namespace {

/// What the operations of one body can see.
struct Scope {
  const Scope* outer = nullptr;  ///< Set for a branch.
  int64_t opset = 0;
  Attributes arguments;  ///< Of the function call that it is in.
  std::string prefix;    ///< For the names of its layers.
  int depth = 0;
  BodyPlace place;
  std::unordered_map<std::string_view, Value> values;

  Value find(const std::string& name) const {
    if (name.empty()) return {};
    if (const auto found = values.find(name); found != values.end()) return found->second;
    if (outer != nullptr) return outer->find(name);
    throw InputError("nothing in the model defines {}; export it again", quote(name));
  }

  Values find(const Names& names) const {
    Values found;
    for (const std::string& name : names) found.push_back(find(name));
    return found;
  }

  Attributes resolve(const Attributes& attributes) const {
    Attributes resolved;
    for (const auto& [name, attribute] : attributes) {
      const auto* reference = std::get_if<AttributeReference>(&attribute);
      if (reference == nullptr) {
        resolved[name] = attribute;
      } else if (arguments.contains(reference->name)) {
        resolved[name] = arguments.at(reference->name);
      }
    }
    return resolved;
  }
};

void check_shape(const Builder& b, TensorId id) {
  Dims least;
  for (const Size& size : b.shape(id)) {
    const Range range = size.range();
    least.push_back(range.max < 0 ? range.max : std::max<int64_t>(range.min, 0));
  }
  element_count(least);
}

/// The index algebra knows size symbols only by their variables. This gives the model's names for
/// those in `message`.
std::string symbol_legend(const Graph& graph, std::string_view message) {
  std::string legend;
  for (const SizeSymbol& symbol : graph.symbols) {
    if (message.find(symbol.variable) == std::string_view::npos) continue;
    legend += fmt::format("; {} is {}", symbol.variable, quote(symbol.name));
  }
  return legend;
}

std::string at_node(const Operation& operation, const Error& error) {
  return fmt::format("node {} ({}): {}", quote(operation.label()), printable(operation.op),
                     error.what());
}

/// Gives the inputs that have the one size the other, which a call then checks.
bool equate_sizes(Builder& b, Values& inputs, const Size& from, const Size& to) {
  bool has_changed = false;
  for (Value& input : inputs) {
    auto* id = std::get_if<TensorId>(&input);
    if (id == nullptr || !ops::is_checked_in_calls(b, from)) continue;
    Shape shape = b.shape(*id);
    std::ranges::replace(shape, from, to);
    has_changed |= shape != b.shape(*id);
    *id = ops::with_shape(b, *id, shape);
  }
  return has_changed;
}

class Importer {
 public:
  Importer(const Model& model, bool only_counted, const FlowOptions& flow)
      : model_(&model), builder_(flow), requirements_(builder_, known_, only_counted) {}

  Graph import(const ImportOptions& options) && {
    const std::vector<TensorId> inputs = add_inputs(builder_, model_->inputs, options);
    for (const TensorId id : inputs) check_shape(builder_, id);
    const Body& body = model_->body;
    Values results;
    try {
      results = run(body, {inputs.begin(), inputs.end()}, {.opset = model_->opset});
    } catch (const InputError& error) {
      throw InputError("{}{}", error.what(), symbol_legend(builder_.graph(), error.what()));
    }
    if (results.empty()) throw InputError("the model has no outputs; export it again");
    for (size_t i = 0; i < results.size(); ++i) add_output(results[i], body.outputs[i]);
    return std::move(builder_).finish();
  }

 private:
  void add_output(const Value& value, const std::string& name) {
    const auto* id = std::get_if<TensorId>(&value);
    if (id == nullptr) {
      throw InputError("the output {} is not a tensor; export the model with tensors for outputs",
                       quote(name));
    }
    // A copy that the output may need belongs to it, and not to the last node.
    if (!builder_.is_fresh_result(*id)) builder_.begin_layer(name, "Output");
    builder_.output(*id, name);
  }

  Values run(const Body& body, const Values& inputs, Scope scope) {
    // A branch that is passed to a function as an attribute escapes the survey's count.
    operations_run_ += std::ssize(body.operations);
    if (scope.depth > kMaxNesting || operations_run_ > kMaxNodes) {
      throw InputError("the model is past the limit of {} nodes or {} levels of nesting; inline it",
                       kMaxNodes, kMaxNesting);
    }
    scope.place.body = &body;
    for (size_t i = 0; i < body.inputs.size(); ++i) {
      scope.values[body.inputs[i]] = i < inputs.size() ? inputs[i] : Value();
    }
    for (const auto& [name, data] : body.constants)
      scope.values[name] = builder_.constant(data, name);
    for (const Operation& operation : body.operations) {
      try {
        bind_outputs(operation, run_operation(operation, scope), scope);
      } catch (const ops::ShapeError& error) {
        throw ops::ShapeError("{}", at_node(operation, error));
      } catch (const InputError& error) {
        throw InputError("{}", at_node(operation, error));
      }
    }
    return scope.find(body.outputs);
  }

  static void bind_outputs(const Operation& operation, const Values& results, Scope& scope) {
    for (size_t i = 0; i < operation.outputs.size(); ++i) {
      const std::string& name = operation.outputs[i];
      if (name.empty()) continue;
      if (i >= results.size()) throw InputError("its output {} is not supported", quote(name));
      scope.values[name] = results[i];
    }
  }

  Values run_operation(const Operation& operation, const Scope& scope) {
    if (const auto found = model_->functions.find(operation.op); found != model_->functions.end()) {
      return run_function(found->second, operation, scope);
    }
    Values inputs = scope.find(operation.inputs);
    if (operation.op == "NonMaxSuppression") limit_boxes(operation, scope, inputs);
    for (size_t tries = 0;; ++tries) {
      try {
        return run_operator(operation, inputs, scope);
      } catch (const ops::ShapeError& error) {
        if (!error.unequal || tries == kMaxRank + inputs.size()) throw;
        auto [found, expected] = *error.unequal;
        // The shorter formula is the better one to keep.
        if (found.text().size() < expected.text().size()) std::swap(found, expected);
        if (!equate_sizes(builder_, inputs, found, expected) &&
            !equate_sizes(builder_, inputs, expected, found))
          throw;
      }
    }
  }

  /// The first rows of its result are among the first so many boxes of each class.
  void limit_boxes(const Operation& operation, const Scope& scope, Values& inputs) {
    auto* most = inputs.size() > 2 ? std::get_if<TensorId>(&inputs[2]) : nullptr;
    const std::optional<int64_t> rows = rows_read(scope.place, operation.outputs.at(0));
    if (most == nullptr || !rows) return;
    *most = known_.simplified(ops::unary(builder_, *most, [&](const Expr& boxes) {
      return apply(Op::min, boxes, constant(boxes.type(), Scalar{.integer = *rows}));
    }));
  }

  Values run_operator(const Operation& operation, const Values& inputs, const Scope& scope) {
    Call call(builder_, known_, requirements_, operation, scope.resolve(operation.attributes),
              inputs, scope.opset);
    const auto body = [&](std::string_view name) { return body_of(call, operation, name, scope); };
    if (operation.op == "If" && known_.array(call.input(0)))
      return body(call.real(0) != 0 ? "then_branch" : "else_branch")({});
    builder_.begin_layer(scope.prefix + operation.label(), operation.op);
    if (operation.op == "If") return run_if(call, body("then_branch"), body("else_branch"));
    if (operation.op == "Loop") return run_loop(call, known_, body("body"));
    if (operation.op == "Scan") return run_scan(call, body("body"));
    Values results = operators().at(operation.op)(call).values;
    call.ignore({"consumed_inputs"});  // A hint about memory, before opset 6.
    call.expect_all_attributes_read();
    for (Value& result : results) {
      auto* id = std::get_if<TensorId>(&result);
      if (id == nullptr) continue;
      check_shape(builder_, *id);
      *id = known_.simplified(*id);
    }
    return results;
  }

  Values run_function(const Function& function, const Operation& operation, const Scope& scope) {
    Attributes arguments = scope.resolve(operation.attributes);
    arguments.insert(function.defaults.begin(), function.defaults.end());
    return run(function.body, scope.find(operation.inputs),
               {.opset = function.opset,
                .arguments = std::move(arguments),
                .prefix = scope.prefix + operation.label() + "/",
                .depth = scope.depth + 1});
  }

  BodyRunner body_of(Call& call, const Operation& owner, std::string_view name,
                     const Scope& scope) {
    const auto body = call.get<std::shared_ptr<const Body>>(name);
    check_operators(*model_, *body);
    return [this, body, &owner, &scope](const Values& inputs) {
      return run(*body, inputs,
                 {&scope,
                  scope.opset,
                  scope.arguments,
                  scope.prefix,
                  scope.depth + 1,
                  {.owner = &owner, .outer = &scope.place}});
    };
  }

  const Model* model_;
  Builder builder_;
  KnownValues known_{builder_};
  Requirements requirements_;
  int64_t operations_run_ = 0;
};

}  // namespace
}  // namespace onnx

Graph import_onnx(const Path& path, const ImportOptions& options) {
  const onnx::Model model = onnx::read_model(path, options.only_counted);
  onnx::check_limits(model);
  onnx::check_operators(model, model.body);
  Graph graph = with_fitting_capacities(options, [&](const FlowOptions& flow) {
    return remove_dead_nodes(onnx::Importer(model, options.only_counted, flow).import(options));
  });
  validate(graph);
  return graph;
}

std::vector<std::string> supported_onnx_operators() {
  std::vector<std::string> names(onnx::kControlOperators.begin(), onnx::kControlOperators.end());
  for (const auto& [name, build] : onnx::operators()) names.push_back(name);
  std::ranges::sort(names);
  return names;
}

}  // namespace sunward
