#include "sunward/analysis/bound/problem.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace sunward::bound {
namespace {

using Entry = GraphWork::Entry;
using MaybeType = std::optional<DType>;

bool is_quantized_type(DType type) { return type != DType::boolean && bits_of(type) <= 8; }

MaybeType narrower_of(MaybeType a, MaybeType b) {
  return !a || (b && bits_of(*b) < bits_of(*a)) ? b : a;
}

/// For each tensor, the type of at most 8 bits that its values are a scaled copy of.
class QuantizedTypes {
 public:
  explicit QuantizedTypes(const Roles& roles) : types_(roles.graph().tensors.size()) {
    const Graph& graph = roles.graph();
    for (size_t id = 0; id < types_.size(); ++id) {
      const DType type = graph.tensors[id].type;
      if (is_quantized_type(type) && !roles.is_stand_in(static_cast<TensorId>(id)))
        types_[id] = type;
    }
    for (const Node& node : graph.nodes) {
      if (node.is_map()) types_[node.output] = narrower_of(types_[node.output], of(node.body));
    }
  }

  /// Of a product, the narrower of its operands'. The other may be quantised to match.
  MaybeType of(const Product& product) const {
    const MaybeType type =
        narrower_of(types_[product.operands[0].tensor], types_[product.operands[1].tensor]);
    return type && is_integer(*type) ? DType::i8 : type;
  }

 private:
  MaybeType of(const Expr& expr) const {
    if (expr->is_load()) return types_[expr->source];
    if (expr->kind == ExprNode::Kind::cast || expr->is(Op::div)) return of(expr->operands[0]);
    if (expr->kind == ExprNode::Kind::select)
      return expr->operands[0]->kind == ExprNode::Kind::test
                 ? narrower_of(of(expr->operands[1]), of(expr->operands[2]))
                 : std::nullopt;
    if (expr->is(Op::mul)) return narrower_of(of(expr->operands[0]), of(expr->operands[1]));
    // Only integers have a zero point.
    const MaybeType levels = expr->is(Op::sub) ? of(expr->operands[0]) : std::nullopt;
    return levels && is_integer(*levels) ? levels : std::nullopt;
  }

  std::vector<MaybeType> types_;
};

/// Gives whether its operands are quantised.
bool narrow_product(Entry& entry, const QuantizedTypes& quantized) {
  if (!entry.product) return false;
  const MaybeType type = quantized.of(*entry.product);
  for (Product::Operand& operand : entry.product->operands)
    operand.bits = std::min<int64_t>(operand.bits, bits_of(type.value_or(DType::f16)));
  if (!type) return false;
  Least all;
  for (const auto& [own, least] : entry.arithmetic.least) all += least;
  entry.arithmetic.least = {{*type, all}};
  return true;
}

/// The share of a tensor's elements that the outputs need, once its readers have been trimmed.
double needed_share(const Roles& roles, const GraphWork& work, const Entry& entry) {
  if (entry.output_elements > 0 || entry.elements == 0) return 1;
  std::vector<const Footprint*> footprints;
  for (const auto& [reader, place] : entry.uses) {
    if (roles.is_stand_in(reader)) return 1;
    footprints.push_back(&work.tensors[reader].reads[place].footprint);
  }
  return static_cast<double>(count_union(footprints, entry.elements)) /
         static_cast<double>(entry.elements);
}

void trim_to_share(Entry& entry, double share) {
  const auto part = [&](int64_t count) {
    return static_cast<int64_t>(std::llround(share * static_cast<double>(count)));
  };
  Arithmetic& arithmetic = entry.arithmetic;
  arithmetic.contraction_flops = part(arithmetic.contraction_flops);
  arithmetic.other_flops = part(arithmetic.other_flops);
  for (auto& [type, least] : arithmetic.least)
    least = {share * least.multiply_adds, share * least.operations, share * least.transcendentals};
  for (Read& read : entry.reads) read.footprint = {part(read.footprint.count)};
}

/// The node that makes a tensor's elements, behind any casts and reshapes.
const Node* maker_of(const Roles& roles, const GraphWork& work, TensorId id) {
  const Node* node = roles.producer(id);
  if (node == nullptr || !node->is_map()) return node;
  const Expr body = node->body->kind == ExprNode::Kind::cast ? node->body->operands[0] : node->body;
  const bool is_copy = body->is_load() && body->operands.empty() &&
                       work.tensors[body->source].elements == work.tensors[id].elements;
  return is_copy ? maker_of(roles, work, body->source) : node;
}

/// A result that is one scatter of few elements into a constant, such as zeros, writes only those.
/// A solution can keep the rest from call to call.
void leave_out_fills(const Roles& roles, GraphWork& work) {
  PointCounter points;
  ReadFinder finder(roles, points);
  for (const TensorId id : roles.graph().outputs) {
    const Node* node = maker_of(roles, work, id);
    const auto* scatter = node != nullptr ? std::get_if<Scatter>(&node->kind) : nullptr;
    Entry& entry = work.tensors[id];
    if (scatter != nullptr && roles.is_constant(scatter->base) &&
        product(extents_of(node->axes)).value() < entry.output_elements)
      entry.output_elements = finder.put_in_place(node->output);
  }
}

}  // namespace

void take_shortcuts(const Roles& roles, GraphWork& work) {
  leave_out_fills(roles, work);
  const QuantizedTypes quantized(roles);
  // The quantised products, and the maps that only prepare their operands. Hardware that has such
  // products converts and scales as part of them, however many steps the reference takes.
  std::vector<bool> is_of_quantized_product(work.tensors.size());
  const auto only_prepares = [&](const GraphWork::Use& use) -> bool {
    return is_of_quantized_product[use.reader];
  };
  for (size_t place = work.order.size(); place-- > 0;) {
    const TensorId id = work.order[place];
    Entry& entry = work.tensors[id];
    if (!entry.runs) continue;
    if (narrow_product(entry, quantized)) {
      is_of_quantized_product[id] = true;
    } else if (entry.is_map && !entry.product && entry.output_elements == 0 &&
               std::ranges::all_of(entry.uses, only_prepares)) {
      is_of_quantized_product[id] = true;
      entry.arithmetic.least.clear();
    }
    if (const double share = needed_share(roles, work, entry); share < 1)
      trim_to_share(entry, share);
  }
  // A problem has no weights. Its constants follow from the source or from small inputs.
  for (TensorId id = 0; id < std::ssize(work.tensors); ++id) {
    if (roles.is_constant(id) && !work.tensors[id].runs) work.tensors[id].element_bits = 0;
  }
}

HalfProducts::HalfProducts(double absolute, double relative)
    : absolute_(absolute), relative_(relative) {
  // TF32 and fp16 both keep 11 bits. Three products of such parts give about fp32's 24.
  constexpr double kErrorOfHalves = 1.0 / 2048;
  // The results are not computed, so they are taken to be small, which admits the most.
  constexpr double kSmallResult = 1.0 / 16;
  passes_ = relative + (absolute / kSmallResult) >= kErrorOfHalves ? 1 : 3;
}

Machine HalfProducts::allowed_on(Machine machine) const {
  for (Engine& engine : machine.engines) {
    double best = 0;
    for (const Engine::Rate& rate : engine.rates) {
      if (is_float(rate.type) && bits_of(rate.type) == 16)
        best = std::max(best, rate.flops_per_second);
    }
    if (best > 0) engine.rates.push_back({DType::f32, best / passes_});
  }
  return machine;
}

std::string HalfProducts::describe(const LeastByType& least) const {
  std::vector<std::string> parts;
  for (const auto& [type, own] : least) {
    if (own.multiply_adds == 0) continue;
    std::string& part = parts.emplace_back(fmt::format("{} products", name_of(type)));
    if (is_quantized_type(type)) part += ", since their operands are quantised";
    if (type != DType::f32) continue;
    part += fmt::format(" {} where a machine has that, since a tolerance of {:.2g} + {:.2g} |x| {}",
                        passes_ == 1 ? "at the rate of f16" : "as three of f16 each", absolute_,
                        relative_,
                        passes_ == 1 ? "admits the 11 bits of TF32 and f16" : "rules TF32 out");
  }
  return parts.empty() ? "no products" : fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace sunward::bound
