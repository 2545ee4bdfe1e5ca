#include "sunward/core/graph/flow.h"

#include <algorithm>
#include <set>

#include "sunward/error.h"

namespace sunward {
namespace {

/// For each tensor without a stage, those of the nodes that need it.
std::map<TensorId, std::set<size_t>> stages_of_readers(const Graph& graph) {
  std::map<TensorId, std::set<size_t>> readers;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const std::optional<size_t> stage = graph.tensor(node->output).stage;
    const std::set<size_t> own = stage ? std::set{*stage} : readers[node->output];
    for (const TensorId id : node->inputs()) {
      if (!graph.tensor(id).stage) readers[id].insert(own.begin(), own.end());
    }
  }
  return readers;
}

class Follower {
 public:
  Follower(const std::vector<Control>& flow, const std::vector<SizeSymbol>& symbols, Dims sizes,
           const FlowActions& actions)
      : flow_(flow),
        symbols_(symbols),
        sizes_(std::move(sizes)),
        actions_(actions),
        nesting_(flow) {}

  void run() {
    for (size_t i = given_sizes(symbols_); i < symbols_.size(); ++i)
      sizes_.at(i) = symbols_[i].range.min;
    size_t stage = 0;
    for (; stage < flow_.size(); stage = after(stage)) actions_.run_stage(stage, sizes_);
    actions_.run_stage(stage, sizes_);
  }

 private:
  /// Carries a control out, and gives the next stage.
  size_t after(size_t at) {
    switch (flow_[at].kind) {
      case Control::Kind::measure: set(at, actions_.read(at)); break;
      case Control::Kind::copy:
      case Control::Kind::rename: actions_.copy(at, sizes_); break;
      case Control::Kind::branch: return (actions_.read(at) != 0 ? at : nesting_.partner(at)) + 1;
      case Control::Kind::otherwise: return nesting_.partner(at) + 1;
      case Control::Kind::loop: return start_turn(at, 0);
      case Control::Kind::end:
        if (const size_t opener = nesting_.partner(at); flow_[opener].kind == Control::Kind::loop)
          return start_turn(opener, sizes_[place_of_symbol(symbols_, flow_[opener].count)] + 1);
    }
    return at + 1;
  }

  size_t start_turn(size_t at, int64_t turn) {
    const Control& loop = flow_[at];
    if ((loop.turns && turn >= value_of(*loop.turns)) || (loop.source && actions_.read(at) == 0))
      return nesting_.partner(at) + 1;
    set(at, turn);
    return at + 1;
  }

  int64_t value_of(const Size& size) const {
    return (size.is_constant() ? size : size.substitute(values_of(symbols_, sizes_))).value();
  }

  void set(size_t at, int64_t value) {
    const size_t place = place_of_symbol(symbols_, flow_[at].count);
    const SizeSymbol& count = symbols_[place];
    if (value < count.range.min || value > count.range.max)
      throw InputError("{}", capacity_message(count));
    sizes_[place] = value;
  }

  const std::vector<Control>& flow_;
  const std::vector<SizeSymbol>& symbols_;
  Dims sizes_;
  const FlowActions& actions_;
  Nesting nesting_;
};

/// The tensor of a node that a variable last got before a stage, in a call whose stages ran this
/// often.
std::optional<TensorId> last_copied(const Graph& graph, TensorId variable, size_t stage,
                                    const std::vector<int64_t>& visits) {
  for (size_t at = stage; at-- > 0;) {
    const Control& control = graph.flow[at];
    if (control.variable != variable || visits.at(at) == 0) continue;
    return control.kind == Control::Kind::rename ? last_copied(graph, *control.source, at, visits)
                                                 : control.source;
  }
  return std::nullopt;
}

}  // namespace

size_t given_sizes(const std::vector<SizeSymbol>& symbols) {
  return std::ranges::find(symbols, true, &SizeSymbol::is_count) - symbols.begin();
}

size_t place_of_symbol(const std::vector<SizeSymbol>& symbols, const Size& size) {
  const auto found = std::ranges::find(symbols, size.text(), &SizeSymbol::variable);
  if (found == symbols.end()) throw InputError("{} is not a count; declare one", size.text());
  return found - symbols.begin();
}

bool uses_counts(const std::vector<SizeSymbol>& symbols, const Shape& shape) {
  const auto first = symbols.begin() + static_cast<int64_t>(given_sizes(symbols));
  return std::ranges::any_of(shape, [&](const Size& size) {
    return !size.is_constant() && std::any_of(first, symbols.end(), [&](const SizeSymbol& count) {
      return size.uses(count.variable);
    });
  });
}

std::set<size_t> counts_in(const Graph& graph, const Node& node) {
  std::set<size_t> places;
  if (graph.flow.empty()) return places;
  const auto note = [&](const Indices& indices) {
    for (const Index& index : indices) {
      index.for_each_atom([&](const Atom& atom) {
        if (atom.kind != Atom::Kind::symbol) return;
        const auto symbol = std::ranges::find(graph.symbols, atom.text, &SizeSymbol::variable);
        if (symbol->is_count) places.insert(symbol - graph.symbols.begin());
      });
    }
  };
  note(extents_of(node.all_axes()));
  note(graph.tensor(node.output).shape);
  for (const TensorId id : node.inputs()) note(graph.tensor(id).shape);
  for (const Expr& expr : node.expressions()) note(indices_in(expr));
  if (node.reduce() != nullptr) note(node.reduce()->domain.non_negatives());
  return places;
}

Substitution values_of(const std::vector<SizeSymbol>& symbols, const Dims& sizes) {
  Substitution values;
  for (size_t i = 0; i < sizes.size(); ++i) values[symbols.at(i).variable] = sizes[i];
  return values;
}

std::string capacity_message(const SizeSymbol& count) {
  return fmt::format(
      "these inputs give a size or a number of turns, {0}, outside its range {1}:{2}; for more, "
      "optimize the model with the dimension {0} set to a larger capacity",
      printable(count.name), count.range.min, count.range.max);
}

bool is_variable(const Graph& graph, TensorId id) {
  return std::ranges::count(graph.flow, id, &Control::variable) > 0;
}

bool is_read_by_flow(const Graph& graph, TensorId id) {
  return std::ranges::count(graph.flow, id, &Control::source) > 0;
}

std::vector<TensorId> variables_of(const Graph& graph, std::optional<size_t> stage) {
  std::set<TensorId> all;
  for (const Control& control : graph.flow) {
    if (control.variable && (!stage || graph.tensor(*control.variable).stage == stage))
      all.insert(*control.variable);
  }
  return {all.begin(), all.end()};
}

size_t stage_of(const Graph& graph, TensorId id) {
  const Tensor& tensor = graph.tensor(id);
  return tensor.data ? 0 : tensor.stage.value_or(0);
}

void place_in_stages(Graph& graph) {
  if (graph.flow.empty()) return;
  auto readers = stages_of_readers(graph);
  for (const Node& node : graph.nodes) {
    std::optional<size_t>& stage = graph.tensors[node.output].stage;
    if (stage) continue;
    // Only the earliest possible stage is sure to be seen from several others.
    stage = readers[node.output].size() == 1 ? *readers[node.output].begin() : 0;
    for (const TensorId id : node.inputs()) stage = std::max(*stage, stage_of(graph, id));
  }
  std::ranges::stable_sort(graph.nodes, {},
                           [&](const Node& node) { return stage_of(graph, node.output); });
}

Nesting::Nesting(const std::vector<Control>& flow) : partners_(flow.size()), around_(1), loops_(1) {
  using enum Control::Kind;
  for (size_t at = 0; at < flow.size(); ++at) {
    std::vector<size_t> open = around_.back();
    const Control::Kind kind = flow[at].kind;
    if (kind == otherwise || kind == end) {
      if (open.empty() || (flow[open.back()].kind == branch) != (kind == otherwise))
        throw InputError("expected 'if', 'else' and 'end', or 'loop' and 'end', in that order");
      partners_[at] = open.back();
      partners_[open.back()] = at;
      open.pop_back();
    }
    if (kind == branch || kind == otherwise || kind == loop) open.push_back(at);
    around_.push_back(open);
    std::erase_if(open, [&](size_t opener) { return flow[opener].kind != loop; });
    loops_.push_back(open);
  }
  if (!around_.back().empty()) throw InputError("a branch or a loop has no 'end'; add one");
}

bool Nesting::sees(size_t stage, size_t earlier) const {
  const std::vector<size_t>& outer = around(earlier);
  return earlier <= stage && (outer.empty() || std::ranges::count(around(stage), outer.back()) > 0);
}

void follow(const std::vector<Control>& flow, const std::vector<SizeSymbol>& symbols, Dims sizes,
            const FlowActions& actions) {
  Follower(flow, symbols, std::move(sizes), actions).run();
}

Graph without_flow(Graph graph, const std::vector<int64_t>& visits) {
  if (graph.flow.empty()) return graph;
  std::vector<Node> views;
  for (const TensorId id : variables_of(graph)) {
    const Tensor variable = graph.tensor(id);
    const Axes axes = make_axes("i", variable.shape);
    const std::optional<TensorId> source = last_copied(graph, id, stage_of(graph, id), visits);
    const bool is_carried = last_copied(graph, id, graph.flow.size(), visits) != source;
    if (!source) {
      views.push_back({id, axes, constant(variable.type, 0.0), Map{}});
    } else if (!is_carried && graph.tensor(*source).shape == variable.shape) {
      views.push_back({id, axes, graph.at(*source, indices_of(axes)), Map{}});
    } else {
      // As a view of the first turn's zeros, it would make the work of all turns vanish.
      graph.inputs.push_back(id);
      if (!graph.is_output(*source)) graph.outputs.push_back(*source);
    }
  }
  graph.nodes.insert(graph.nodes.begin(), views.begin(), views.end());
  place_in_stages(graph);
  graph.flow.clear();
  return graph;
}

}  // namespace sunward
