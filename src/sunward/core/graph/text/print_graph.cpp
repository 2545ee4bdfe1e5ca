#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "sunward/core/graph/flow.h"
#include "sunward/core/graph/syntax/formulas.h"
#include "sunward/core/graph/text.h"
#include "sunward/core/graph/text/constants.h"
#include "sunward/core/graph/text/identifiers.h"

namespace sunward {
namespace {

using namespace syntax;

std::string range_text(const ValueRange& values) {
  using enum ValueRange::Example;
  std::string text = fmt::format(" in {}..{}", values.range.min, values.range.max);
  if (values.example != any) text += fmt::format(" example {}", name_of(values.example));
  return values.example == total ? fmt::format("{} {}", text, values.total) : text;
}

class GraphPrinter {
 public:
  GraphPrinter(const Graph& graph, const PrintOptions& options)
      : graph_(&graph), options_(options), written_(graph.tensors.size()) {
    std::set<std::string_view> taken;
    for (TensorId id = 0; id < std::ssize(graph.tensors); ++id) {
      const std::string& name = graph.tensor(id).name;
      // Lookups know a table by its number.
      const bool usable = !graph.tensor(id).values && is_identifier(name) &&
                          !is_numbered_identifier(name) && taken.insert(name).second;
      identifiers_.push_back(usable ? name : numbered_identifier(id));
    }
  }

  std::string print() && {
    text_ = fmt::format("sunward graph {}\n", kGraphTextVersion);
    for (const SizeSymbol& symbol : graph_->symbols) {
      line(fmt::format("{} {} {}: {} to {}", symbol.is_count ? "count" : "size", symbol.variable,
                       string_text(symbol.name), symbol.range.min, symbol.range.max));
    }
    for (const TensorId id : graph_->inputs) line("input " + declaration(id));
    for (const Node& node : graph_->nodes) {
      enter_stage(stage_of(*graph_, node.output));
      enter_layers(node.layers);
      // In the order of their ids where possible, so that reading gives the same ids.
      write_constants_before(node.output);
      for (const TensorId id : node.inputs()) write_constant(id);
      line(std::visit([&](const auto& kind) { return node_text(node, kind); }, node.kind));
    }
    enter_stage(graph_->flow.size());
    write_constants_before(static_cast<TensorId>(written_.size()));
    declare_layers_before(static_cast<LayerId>(graph_->layers.size()));
    layers_.clear();
    for (const TensorId id : graph_->outputs) {
      const auto state = std::ranges::find(graph_->states, id, &State::output);
      const bool updates = state != graph_->states.end();
      line("output " + identifiers_.at(id) +
           (updates ? " updates " + identifiers_.at(state->input) : ""));
    }
    for (const auto& [id, message] : graph_->requirements)
      line(fmt::format("require {} {}", identifiers_.at(id), string_text(message)));
    return std::move(text_);
  }

 private:
  void line(const std::string& text) { text_ += (layers_.empty() ? "" : "  ") + text + '\n'; }

  std::string declaration(TensorId id, const std::string& inside) const {
    const Tensor& tensor = graph_->tensor(id);
    const bool quoted = !tensor.name.empty() && tensor.name != identifiers_[id];
    return fmt::format("{}{}: {}[{}]{}", identifiers_[id],
                       quoted ? " " + string_text(tensor.name) : "", name_of(tensor.type), inside,
                       tensor.values ? range_text(*tensor.values) : "");
  }

  std::string declaration(TensorId id) const {
    return declaration(id, indices_text(graph_->tensor(id).shape));
  }

  void write_constant(TensorId id) {
    const std::optional<Array>& data = graph_->tensor(id).data;
    if (!data || written_[id]) return;
    written_[id] = true;
    line(fmt::format("const {} = {}", declaration(id),
                     data->size() > options_.largest_constant ? "elided" : values_text(*data)));
  }

  void write_constants_before(TensorId end) {
    while (next_tensor_ < end) write_constant(next_tensor_++);
  }

  void declare_layers_before(LayerId end) {
    for (; next_layer_ < end; ++next_layer_) {
      const auto& [name, operation] = graph_->layers.at(next_layer_);
      text_ += fmt::format("layer {} {}\n", string_text(name),
                           is_identifier(operation) ? operation : string_text(operation));
      layers_ = {next_layer_};
    }
  }

  void enter_layers(const std::vector<LayerId>& layers) {
    if (!layers.empty()) declare_layers_before(std::ranges::max(layers) + 1);
    if (layers == layers_) return;
    layers_ = layers;
    text_ += layers.empty() ? "layers\n" : fmt::format("layers {}\n", fmt::join(layers, ", "));
  }

  void enter_stage(size_t stage) {
    while (stage_ < stage) {
      line(control_text(graph_->flow[stage_++]));
      for (const TensorId id : variables_of(*graph_, stage_)) line("variable " + declaration(id));
    }
  }

  std::string control_text(const Control& control) const {
    const std::string source = control.source ? identifiers_.at(*control.source) : "";
    const std::string variable = control.variable ? identifiers_.at(*control.variable) : "";
    switch (control.kind) {
      case Control::Kind::measure:
        return fmt::format("measure {} = {}", control.count.text(), source);
      case Control::Kind::copy: return fmt::format("copy {} to {}", source, variable);
      case Control::Kind::rename: return fmt::format("rename {} to {}", source, variable);
      case Control::Kind::branch: return "if " + source;
      case Control::Kind::otherwise: return "else";
      case Control::Kind::loop:
        return "loop " + control.count.text() +
               (control.turns ? " < " + control.turns->text() : "") +
               (control.source ? " while " + source : "");
      case Control::Kind::end: break;
    }
    return "end";
  }

  std::string text_of(const Expr& expr) const {
    return expr_text(expr, [&](SourceId id) { return identifiers_.at(id); });
  }

  std::string head(const Node& node) const {
    return declaration(node.output, axes_text(node.axes));
  }

  std::string node_text(const Node& node, const Map& /*map*/) const {
    return fmt::format("{} = {}", head(node), text_of(node.body));
  }

  std::string node_text(const Node& node, const Reduce& reduce) const {
    return fmt::format("{} = {}({}) {}{}", head(node), name_of(reduce.reducer),
                       axes_text(reduce.axes), text_of(node.body),
                       reduce.domain.always() ? "" : " where " + reduce.domain.text());
  }

  std::string node_text(const Node& node, const Scan& scan) const {
    return fmt::format("{} = scan {}({}) {}", head(node), name_of(scan.reducer),
                       node.axes.at(scan.dim).name, text_of(node.body));
  }

  std::string node_text(const Node& node, const Sort& sort) const {
    Axes kept = node.axes;
    kept.at(sort.dim).extent = graph_->tensor(node.output).shape.at(sort.dim);
    return fmt::format("{} = argsort({}{}) {}", declaration(node.output, axes_text(kept)),
                       axis_text(node.axes[sort.dim]), sort.descending ? " descending" : "",
                       text_of(node.body));
  }

  std::string node_text(const Node& node, const Scatter& scatter) const {
    std::vector<std::string> position;
    position.reserve(scatter.position.size());
    for (const Expr& part : scatter.position) position.push_back(text_of(part));
    const std::string how = scatter.combine       ? fmt::format(" {}", name_of(*scatter.combine))
                            : scatter.is_distinct ? " distinct"
                                                  : "";
    return fmt::format("{} = scatter{}({}) {}[{}] <- {}", declaration(node.output), how,
                       axes_text(node.axes), identifiers_.at(scatter.base),
                       fmt::join(position, ", "), text_of(node.body));
  }

  const Graph* graph_;
  PrintOptions options_;
  std::vector<std::string> identifiers_;
  std::vector<bool> written_;
  std::vector<LayerId> layers_;
  TensorId next_tensor_ = 0;
  LayerId next_layer_ = 0;
  size_t stage_ = 0;
  std::string text_;
};

}  // namespace

std::string print_graph(const Graph& graph, const PrintOptions& options) {
  if (graph.flow.empty()) return GraphPrinter(graph, options).print();
  Graph staged = graph;
  place_in_stages(staged);
  return GraphPrinter(staged, options).print();
}

}  // namespace sunward
