#include "sunward/compiler/import/traced/pairs.h"

#include <algorithm>
#include <array>
#include <bit>

namespace sunward::traced {
namespace {

/// ATen's names for the arguments that an operator is linear in, which may be real beside a pair.
bool is_summand(std::string_view name) {
  constexpr std::array kNames{"self",   "input",  "other", "tensors",    "src",
                              "source", "values", "value", "fill_value", "s"};
  return std::ranges::count(kNames, name) > 0;
}

TensorId zeros_like(Builder& b, TensorId x) {
  return ops::full(b, b.shape(x), constant(b.type(x), 0.0));
}

/// Changes each item of nested lists.
Argument with_leaves(const Argument& argument,
                     const std::function<Argument(const Argument&)>& change) {
  const auto* list = std::get_if<std::vector<Argument>>(&argument);
  if (list == nullptr) return change(argument);
  std::vector<Argument> items;
  for (const Argument& item : *list) items.push_back(with_leaves(item, change));
  return items;
}

Argument second_part(Builder& b, const Argument& leaf, bool is_summed) {
  const auto* tensor = std::get_if<TensorArgument>(&leaf);
  if (tensor != nullptr && tensor->second) return TensorArgument{*tensor->second};
  if (!is_summed || std::holds_alternative<std::monostate>(leaf)) return leaf;
  return tensor != nullptr ? Argument(TensorArgument{zeros_like(b, tensor->id)}) : Size(0);
}

/// Runs the ordinary operator on each part.
Results by_parts(Call& call, const Operator& on_reals) {
  Arguments seconds = call.arguments();
  for (auto& [name, argument] : seconds) {
    if (name == "alpha" && holds_pair(argument))
      throw InputError("a complex alpha is not supported");
    const bool is_summed = is_summand(name);
    argument = with_leaves(argument, [&](const Argument& leaf) {
      return second_part(call.builder(), leaf, is_summed);
    });
  }
  const Results firsts = on_reals(call);
  if (!call.gives_pair()) {  // A conversion, which drops the imaginary part.
    if (call.type() == DType::boolean) throw InputError("compare complex numbers with 0 instead");
    return firsts;
  }
  Call second_call = call.with(std::move(seconds));
  const Results others = on_reals(second_call);
  Results results;
  for (size_t i = 0; i < firsts.size(); ++i) results.insert(results.end(), {firsts[i], others[i]});
  return results;
}

/// The ordinary operator on the imaginary parts of the factors whose bits are set in `chosen`, and
/// on the real parts of the others. Also gives the number of complex factors.
std::pair<TensorId, unsigned> product_of_parts(Call& call, const Operator& on_reals,
                                               unsigned chosen) {
  unsigned count = 0;
  Arguments arguments = call.arguments();
  for (auto& [name, argument] : arguments) {
    if (name == "operands") continue;  // JAX's, once more.
    argument = with_leaves(argument, [&](const Argument& leaf) {
      const bool is_imaginary = holds_pair(leaf) && ((chosen >> count++) & 1) != 0;
      return is_imaginary ? second_part(call.builder(), leaf, false) : leaf;
    });
  }
  Call own = call.with(std::move(arguments));
  return {ops::cast_to(call.builder(), on_reals(own)[0], call.type()), count};
}

Results multiplied_out(Call& call, const Operator& on_reals) {
  constexpr unsigned kMostFactors = 4;
  Builder& b = call.builder();
  const auto [first, factors] = product_of_parts(call, on_reals, 0);
  if (factors == 0 || factors > kMostFactors || call.has("bias"))
    throw InputError("expected 1 to {} complex factors, and no bias", kMostFactors);
  Results parts{first};
  for (unsigned chosen = 1; chosen < 1U << factors; ++chosen) {
    const TensorId term = product_of_parts(call, on_reals, chosen).first;
    const int power = std::popcount(chosen);  // Of the imaginary unit.
    if (chosen == 1) {
      parts.push_back(term);
    } else {
      parts[power % 2] = ops::binary(b, parts[power % 2], term, power % 4 < 2 ? Op::add : Op::sub);
    }
  }
  return parts;
}

}  // namespace

PairRows linear_pair_operators(std::string_view dialect) {
  if (dialect == "jaxpr") {
    return {
        {"reshape squeeze transpose broadcast_in_dim slice rev pad concatenate split tile stack "
         "unstack dynamic_slice dynamic_update_slice gather scatter scatter-add select_n copy "
         "copy_p stop_gradient device_put sharding_constraint name add add_any sub neg reduce_sum "
         "cumsum",
         by_parts},
        {"mul dot_general conv_general_dilated", multiplied_out}};
  }
  return {
      {"view.default _unsafe_view.default reshape.default squeeze.default squeeze.dim squeeze.dims "
       "unsqueeze.default permute.default expand.default repeat.default slice.Tensor select.int "
       "slice_scatter.default select_scatter.default split_with_sizes.default cat.default "
       "flip.default roll.default pad.default constant_pad_nd.default diagonal.default "
       "unfold.default tril.default triu.default index_select.default gather.default index.Tensor "
       "_unsafe_index.Tensor index_put.default index_add.default index_copy.default scatter.src "
       "scatter_add.default where.self _to_copy.default clone.default alias.default detach.default "
       "lift_fresh_copy.default copy.default full.default full_like.default fill.Scalar "
       "fill.Tensor "
       "scalar_tensor.default empty.memory_format empty_strided.default empty_permuted.default "
       "add.Tensor add.Scalar sub.Tensor sub.Scalar neg.default _neg_view.default sum.default "
       "sum.dim_IntList mean.default mean.dim cumsum.default",
       by_parts},
      {"mul.Tensor mul.Scalar matmul.default mm.default bmm.default linear.default einsum.default "
       "convolution.default",
       multiplied_out}};
}

PairOperator on_pairs(const Operator& build) {
  return [build](Call& call, const Operator&) { return build(call); };
}

bool holds_pair(const Argument& argument) {
  if (const auto* list = std::get_if<std::vector<Argument>>(&argument))
    return std::ranges::any_of(*list, holds_pair);
  const auto* tensor = std::get_if<TensorArgument>(&argument);
  return tensor != nullptr && tensor->second;
}

ops::Pair pair_of(const Call& call, Key key, DType type) {
  Builder& b = call.builder();
  const TensorId first = call.operand(key, type);
  const std::optional<TensorId> second = call.second(key);
  return {first, call.folded(second ? ops::cast_to(b, *second, type) : zeros_like(b, first))};
}

Results taken_apart(Call& call) {
  const auto [first, second] = ops::split_pairs(call.builder(), call.tensor(0));
  return {first, second};
}

Results put_together(Call& call) {
  return ops::join_pairs(call.builder(), pair_of(call, 0, call.type()));
}

}  // namespace sunward::traced
