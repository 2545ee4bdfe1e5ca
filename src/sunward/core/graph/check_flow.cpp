#include <algorithm>
#include <set>

#include "sunward/core/graph/flow.h"
#include "sunward/error.h"

namespace sunward {
namespace {

class FlowChecker {
 public:
  explicit FlowChecker(Graph graph) : graph_(std::move(graph)), nesting_(graph_.flow) {
    place_in_stages(graph_);
    producers_ = producers_of(graph_);
    for (const SizeSymbol& symbol : graph_.symbols) {
      if (symbol.is_count) count_stages_[symbol.variable] = std::nullopt;
    }
  }

  void check() {
    for (size_t at = 0; at < graph_.flow.size(); ++at) check_control(at);
    for (const TensorId id : graph_.inputs) check_sizes(graph_.tensor(id).shape, 0);
    for (const TensorId id : variables_of(graph_))
      check_sizes(graph_.tensor(id).shape, stage_of(graph_, id));
    for (const Node& node : graph_.nodes) check_node(node);
    for (const TensorId id : graph_.outputs) check_seen(id, graph_.flow.size());
  }

 private:
  void check_control(size_t at) {
    const Control& control = graph_.flow[at];
    switch (control.kind) {
      case Control::Kind::measure:
        check_scalar(*control.source, DType::i64);
        check_computed(*control.source, at);
        return note_count(control.count, at);
      case Control::Kind::copy:
        check_computed(*control.source, at);
        return check_alike(*control.source, *control.variable);
      case Control::Kind::rename: return check_rename(at);
      case Control::Kind::branch:
        check_scalar(*control.source, DType::boolean);
        return check_computed(*control.source, at);
      case Control::Kind::loop:
        if (!control.source && !control.turns)
          throw InputError("a loop has no end; give it a number of turns, or a condition");
        if (control.source) check_scalar(*control.source, DType::boolean);
        if (control.turns) check_sizes({*control.turns}, at);
        return note_count(control.count, at);
      default: return;
    }
  }

  void note_count(const Size& count, size_t at) {
    if (count.is_constant()) return;  // It was fixed, to check or count one call.
    const auto found = count_stages_.find(count.text());
    if (found == count_stages_.end() || found->second)
      throw InputError("{} must be a count that no other control sets", count.text());
    found->second = at + 1;
  }

  void check_scalar(TensorId id, DType type) const {
    if (graph_.tensor(id).type == type && graph_.tensor(id).shape.empty()) return;
    throw InputError("a control expects {}[], found tensor {}", name_of(type), id);
  }

  /// Rewrites may take a reduction apart, and would then leave the control nothing to read.
  void check_computed(TensorId id, size_t stage) const {
    if (producers_[id] < 0 || graph_.nodes[producers_[id]].reduce() != nullptr) {
      throw InputError(
          "a control reads tensor {}, which is a reduction or no node; copy it with a node first",
          id);
    }
    check_seen(id, stage);
  }

  void check_alike(TensorId source, TensorId variable) const {
    const Tensor& from = graph_.tensor(source);
    const Tensor& to = graph_.tensor(variable);
    const auto may_equal = [](const Size& a, const Size& b) {
      return a == b || !a.is_constant() || !b.is_constant();
    };
    // Once the counts are fixed for one turn, those of the next need not agree with them.
    if (from.type != to.type || from.shape.size() != to.shape.size() || to.values ||
        !(has_fixed_counts() || std::ranges::equal(from.shape, to.shape, may_equal)))
      throw InputError("tensor {} differs in its type or shape from its variable", source);
  }

  bool has_fixed_counts() const {
    return std::ranges::any_of(graph_.flow, [](const Control& control) {
      return control.kind == Control::Kind::measure && control.count.is_constant();
    });
  }

  void check_rename(size_t at) const {
    const Control& control = graph_.flow[at];
    if (!is_variable(graph_, *control.source) ||
        nesting_.sees(at, stage_of(graph_, *control.source)) ||
        std::ranges::count(graph_.flow, control.variable, &Control::variable) > 1)
      throw InputError("only a variable of a loop that has ended can be renamed, and to a new one");
    check_alike(*control.source, *control.variable);
  }

  void check_node(const Node& node) const {
    const size_t stage = stage_of(graph_, node.output);
    for (const TensorId id : node.inputs()) check_seen(id, stage);
    check_sizes(extents_of(node.all_axes()), stage);
    for (const Expr& expr : node.expressions()) check_sizes(indices_in(expr), stage);
  }

  void check_seen(TensorId id, size_t stage) const {
    if (nesting_.sees(stage, stage_of(graph_, id))) return;
    throw InputError("tensor {} is read outside its branch or loop; copy it to a variable", id);
  }

  void check_sizes(const Indices& indices, size_t stage) const {
    for (const Index& index : indices) {
      index.for_each_atom([&](const Atom& atom) {
        const auto found = count_stages_.find(atom.text);
        if (found == count_stages_.end() || (found->second && nesting_.sees(stage, *found->second)))
          return;
        throw InputError("the count {} is used where nothing has set it", atom.text);
      });
    }
  }

  Graph graph_;
  Nesting nesting_;
  std::vector<int> producers_;
  std::map<std::string, std::optional<size_t>> count_stages_;  ///< From which each is set.
};

}  // namespace

void check_flow(const Graph& graph) {
  if (!graph.flow.empty() || given_sizes(graph) < graph.symbols.size()) FlowChecker(graph).check();
}

}  // namespace sunward
