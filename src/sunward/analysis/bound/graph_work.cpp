#include "sunward/analysis/bound/graph_work.h"

#include <numeric>
#include <unordered_map>

#include "sunward/analysis/bound/aliases.h"
#include "sunward/analysis/bound/exact.h"
#include "sunward/analysis/bound/gradients.h"
#include "sunward/analysis/bound/problem.h"
#include "sunward/core/graph/quantized.h"
#include "sunward/error.h"

namespace sunward {
namespace {

std::string label_of(const Graph& graph, const Node& node) {
  if (node.layers.empty()) return fmt::format("the node of tensor {}", node.output);
  const Layer& layer = graph.layers.at(node.layers.front());
  return fmt::format("layer {} ({})", quote(layer.name), printable(layer.operation));
}

void require_fixed_sizes(const Graph& graph) {
  const auto check = [&](const Atom& atom) {
    for (const SizeSymbol& symbol : graph.symbols) {
      if (symbol.variable != atom.text) continue;
      throw InputError("the dimension {} has no value; fix it with --dim {}=VALUE",
                       quote(symbol.name), printable(symbol.name));
    }
  };
  for (const Tensor& tensor : graph.tensors) {
    for (const Size& size : tensor.shape) size.for_each_atom(check);
  }
}

/// How many bits decide the value of a formula, given that for each tensor.
int64_t deciding_bits(const Expr& expr, const std::vector<int64_t>& bits) {
  std::unordered_map<Expr, int64_t, ExprHash> known;
  for (const Expr& part : post_order(expr)) {
    int64_t own = part->is_load() ? bits[part->source] : 0;
    for (const Expr& operand : part->operands) own += known.at(operand);
    known[part] = std::min<int64_t>(own, part.type() == DType::boolean ? 1 : bits_of(part.type()));
  }
  return known.at(expr);
}

/// Only products take a type of under 16 bits.
void change_precision(bound::NodeCount& count, DType precision) {
  const DType other = bits_of(precision) < 16 ? DType::f16 : precision;
  bound::LeastByType changed;
  for (const auto& [type, least] : count.arithmetic.least)
    changed[!is_float(type) ? type : count.product ? precision : other] += least;
  count.arithmetic.least = std::move(changed);
  if (!count.product) return;
  for (bound::Product::Operand& operand : count.product->operands)
    operand.bits = bits_of(precision);
}

/// What a graph's outputs write, when each is in place or an alias wherever it can be.
class OutputWrites {
 public:
  OutputWrites(const bound::Roles& roles, bound::PointCounter& points, bound::ReadFinder& finder)
      : updates_(bound::find_updates(roles, points)),
        written_(bound::find_aliases(roles, updates_, points)) {
    for (const auto& [id, update] : updates_) {
      int64_t scattered = 0;
      for (const std::vector<TensorId>& overlapping : update.scatters) {
        int64_t most = 0;
        for (const TensorId scatter : overlapping)
          most = std::max(most, finder.put_in_place(scatter));
        scattered += most;
      }
      // A scatter may write the very elements that the other changes do.
      written_[id] = std::max(update.changed_elements, scattered);
    }
  }

  bool is_state(TensorId output) const { return updates_.contains(output); }
  int64_t elements(TensorId output, int64_t all) const {
    return written_.contains(output) ? written_.at(output) : all;
  }

  std::vector<bound::Read> reads_of(const Node& node, bound::ReadFinder& finder) const {
    if (!is_state(node.output) || !node.is_map()) return finder.reads_of(node);
    std::vector<bound::Read> reads;
    for (const Node& change : updates_.at(node.output).changes)
      std::ranges::move(finder.reads_of(change), std::back_inserter(reads));
    return reads;
  }

 private:
  std::map<TensorId, bound::Update> updates_;
  std::map<TensorId, int64_t> written_;
};

}  // namespace

GraphWork::GraphWork(const Graph& graph, const Counting& counting)
    : tensors(graph.tensors.size()), layers(graph.layers), layer_tensors(layers.size()) {
  require_fixed_sizes(graph);
  const bound::Roles roles(graph);
  std::vector<int64_t> bits;
  for (TensorId id = 0; id < std::ssize(tensors); ++id) {
    const DType type = graph.tensors[id].type;
    bits.push_back(bits_of(is_float(type) ? counting.precision.value_or(type) : type));
    tensors[id].elements = element_count(to_dims(graph.tensors[id].shape));
    tensors[id].element_bits = tensors[id].least_bits = bits.back();
    if (roles.is_needed(id) && roles.producer(id) == nullptr)
      resident_bytes = bound::exact_sum(resident_bytes, tensors[id].bytes());
  }
  for (const TensorId id : graph.inputs) tensors[id].is_input = true;

  bound::PointCounter points;
  bound::ReadFinder finder(roles, points);
  const OutputWrites writes(roles, points, finder);
  for (const TensorId id : graph.outputs) {
    Entry& entry = tensors[id];
    entry.output_elements = writes.elements(id, entry.elements);
    if (!writes.is_state(id))
      resident_bytes =
          bound::exact_sum(resident_bytes, entry.output_elements * entry.element_bits / 8);
  }

  bound::ArithmeticCounter counter(roles, points);
  for (const Node& node : graph.nodes) {
    const TensorId id = node.output;
    if (!roles.is_needed(id)) continue;
    order.push_back(id);
    Entry& entry = tensors[id];
    entry.is_folded = roles.is_constant(id);
    entry.is_map = node.is_map();
    if (entry.is_map) {
      // Scales and zero points are shared by many elements, and do not count.
      const auto quantized = dequantized_by(node);
      entry.least_bits = bits[id] =
          std::min(bits[id], deciding_bits(quantized ? quantized->levels : node.body, bits));
    }
    entry.layer = node.layers.empty() ? -1 : node.layers.front();
    const bool runs = entry.output_elements > 0 || !(entry.is_folded || roles.is_view(id));
    try {
      bound::NodeCount count = counter.count(node);
      if (counting.precision) change_precision(count, *counting.precision);
      entry.arithmetic = std::move(count.arithmetic);
      entry.product = count.product;
      if (graph.is_output(id) || !roles.is_view(id)) entry.reads = writes.reads_of(node, finder);
    } catch (const InputError& error) {
      throw InputError("{} cannot be counted: {}", label_of(graph, node), error.what());
    }
    if (runs) enter(id);
  }
  waits = bound::find_waits(roles, bits);
  if (counting.is_problem) bound::take_shortcuts(roles, *this);
  if (counting.backward) bound::add_gradients(roles, counting.frozen, *this);
}

std::vector<LayerId> GraphWork::layer_ids() const {
  std::vector<LayerId> ids(layers.size());
  std::iota(ids.begin(), ids.end(), 0);
  if (!layerless.empty()) ids.push_back(-1);
  return ids;
}

void GraphWork::enter(TensorId id) {
  Entry& entry = tensors[id];
  entry.runs = true;
  (entry.layer < 0 ? layerless : layer_tensors[entry.layer]).push_back(id);
  for (size_t place = 0; place < entry.reads.size(); ++place)
    tensors[entry.reads[place].tensor].uses.push_back({id, place});
}

}  // namespace sunward
