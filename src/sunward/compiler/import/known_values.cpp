#include "sunward/compiler/import/known_values.h"

#include <algorithm>
#include <set>
#include <utility>

#include "sunward/core/graph/interpreter.h"
#include "sunward/core/graph/ops/elementwise.h"

namespace sunward {
namespace {

// Steps of one node. Small ones are evaluated at once and large ones on demand; the rest are left
// to the compiler.
constexpr int64_t kSmallWork = 2 * kMaxRank;
constexpr int64_t kLargeWork = int64_t{1} << 20;

/// The number of elements, or more than kLargeWork if that is larger or not a constant.
int64_t work_of(const Shape& shape) {
  int64_t work = 1;
  for (const Size& size : shape) {
    if (!size.is_constant() || size.value() < 0 || size.value() > kLargeWork / work) {
      return kLargeWork + 1;
    }
    work *= std::max<int64_t>(size.value(), 1);
  }
  return work;
}

int64_t work_of(const Graph& graph, const Node& node) {
  return std::max(work_of(extents_of(node.all_axes())), work_of(graph.tensor(node.output).shape));
}

bool uses_symbols(const Graph& graph, const Node& node) {
  return std::ranges::any_of(graph.symbols, [&](const SizeSymbol& symbol) {
    const auto uses_it = [&](const Expr& expr) { return uses(expr, symbol.variable); };
    return std::ranges::any_of(node.expressions(), uses_it) ||
           (node.reduce() != nullptr && node.reduce()->domain.uses(symbol.variable));
  });
}

std::optional<Array> as_array(const SymbolicValues& values, const Tensor& tensor) {
  Array array(tensor.type, to_dims(tensor.shape));
  for (int64_t i = 0; i < array.size(); ++i) {
    const auto* scalar = std::get_if<Scalar>(&values[i]);
    if (scalar == nullptr) return std::nullopt;
    array.set(i, *scalar);
  }
  return array;
}

}  // namespace

TensorId KnownValues::simplified(TensorId id) {
  notice_new_nodes();
  if (entries_[id].effort != Effort::small || graph().tensor(id).data) return id;
  const Entry entry = evaluated(id);
  if (entry.array) return builder_->constant(*entry.array);
  const std::optional<std::vector<Size>> formulas = sizes(id);
  if (!formulas) return id;
  return ops::from_sizes(*builder_, builder_->type(id), to_dims(builder_->shape(id)), *formulas);
}

std::optional<Array> KnownValues::array(TensorId id) { return evaluated(id).array; }

std::optional<std::vector<Size>> KnownValues::sizes(TensorId id) {
  const Entry& entry = evaluated(id);
  const Tensor& tensor = graph().tensor(id);
  if (!is_integer(tensor.type) || (!entry.array && !entry.symbolic)) return std::nullopt;
  if (work_of(tensor.shape) > kLargeWork) return std::nullopt;
  std::vector<Size> sizes;
  const int64_t count = product(tensor.shape).value();
  for (int64_t i = 0; i < count; ++i) {
    const SymbolicValue value = entry.array ? entry.array->at(i) : (*entry.symbolic)[i];
    const auto* ratio = std::get_if<Ratio>(&value);
    sizes.push_back(ratio != nullptr ? ratio->numerator : std::get<Scalar>(value).integer);
  }
  return sizes;
}

bool KnownValues::has(TensorId id) {
  const Entry& entry = evaluated(id);
  return entry.array || entry.symbolic;
}

std::optional<Ratio> KnownValues::first_ratio(TensorId id) {
  evaluated(id);
  const std::optional<SymbolicValue> value = element(id, 0);
  return value ? as_ratio(*value, builder_->type(id)) : std::nullopt;
}

void KnownValues::notice_new_nodes() {
  for (; roll_backs_seen_ < builder_->roll_backs().size(); ++roll_backs_seen_) {
    const Builder::Mark& mark = builder_->roll_backs()[roll_backs_seen_];
    entries_.resize(std::min(entries_.size(), mark.tensors));
    nodes_seen_ = std::min(nodes_seen_, mark.nodes);
  }
  for (size_t id = entries_.size(); id < graph().tensors.size(); ++id) {
    const std::optional<Array>& data = graph().tensors[id].data;
    entries_.push_back({.effort = data ? Effort::small : Effort::impossible, .array = data});
  }
  for (; nodes_seen_ < graph().nodes.size(); ++nodes_seen_) {
    const Node& node = graph().nodes[nodes_seen_];
    Entry& entry = entries_[node.output];
    entry.effort = effort_of(node);
    if (entry.effort != Effort::impossible) entry.pending_node = nodes_seen_;
  }
}

KnownValues::Effort KnownValues::effort_of(const Node& node) const {
  const int64_t work = work_of(graph(), node);
  if (work > kLargeWork) return Effort::impossible;
  Effort effort = work > kSmallWork ? Effort::large : Effort::small;
  for (const TensorId id : node.inputs()) effort = std::max(effort, entries_[id].effort);
  return effort;
}

const KnownValues::Entry& KnownValues::evaluated(TensorId id) {
  notice_new_nodes();
  std::set<size_t> needed;
  for (std::vector<TensorId> open = {id}; !open.empty();) {
    const std::optional<size_t> place = std::exchange(entries_[open.back()].pending_node, {});
    open.pop_back();
    if (!place) continue;
    needed.insert(*place);
    std::ranges::copy(graph().nodes[*place].inputs(), std::back_inserter(open));
  }
  for (const size_t place : needed) evaluate(graph().nodes[place]);
  return entries_[id];
}

void KnownValues::evaluate(const Node& node) {
  Entry& entry = entries_[node.output];
  const auto has_array = [&](TensorId id) { return entries_[id].array.has_value(); };
  if (std::ranges::all_of(node.inputs(), has_array) && !uses_symbols(graph(), node)) {
    entry.array = evaluate_on_arrays(node);
  } else if (work_of(graph(), node) <= kSmallWork) {
    entry.symbolic = evaluate_symbolic(
        graph(), node, [&](TensorId id, int64_t offset) { return element(id, offset); });
    if (entry.symbolic) entry.array = as_array(*entry.symbolic, graph().tensor(node.output));
  }
}

// The interpreter reads constants from a graph, so the node moves to one that holds just its
// inputs.
Array KnownValues::evaluate_on_arrays(Node node) const {
  const Tensor& output = graph().tensor(node.output);
  Builder constants;
  std::map<TensorId, TensorId> moved;
  for (const TensorId id : node.inputs())
    moved[id] = constants.constant(entries_[id].array.value());
  if (auto* scatter = std::get_if<Scatter>(&node.kind)) scatter->base = moved.at(scatter->base);
  node = map_expressions(std::move(node), [&](const Expr& expr) {
    return replace_loads(expr, [&](const Expr& load) {
      ExprNode changed = *load;
      changed.source = moved.at(changed.source);
      return Expr(std::move(changed));
    });
  });
  return evaluate_constant(constants.graph(), node, output.type, to_dims(output.shape));
}

std::optional<SymbolicValue> KnownValues::element(TensorId id, int64_t offset) const {
  const Entry& entry = entries_[id];
  if (entry.array) return entry.array->at(offset);
  if (entry.symbolic) return entry.symbolic->at(offset);
  return std::nullopt;
}

}  // namespace sunward
