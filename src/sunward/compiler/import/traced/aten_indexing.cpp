#include "sunward/compiler/import/traced/counted.h"
#include "sunward/compiler/import/traced/operators.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/selection.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::traced {
namespace {

// Only subscripts count from the end in PyTorch. For these a negative position is an error.
constexpr ops::Negative kStrict = ops::Negative::is_an_error;

/// The argument "index", checked against the dimension that it indexes.
TensorId checked_index(Call& call, ops::Negative negative = kStrict) {
  const Size extent = call.rank_of(0) == 0 ? 1 : call.shape_of(0)[call.dim("dim")];
  call.require().positions(call.tensor("index"), extent, negative);
  return call.tensor("index");
}

/// PyTorch takes bytes for a mask too.
bool is_mask(const Builder& b, const std::optional<TensorId>& x) {
  return x && (b.type(*x) == DType::boolean || b.type(*x) == DType::u8);
}

void expect_mask_fits(const Call& call, TensorId mask, size_t first) {
  const Shape shape = call.builder().shape(mask);
  ops::expect_shape(call.builder(), "indexing", "a mask", shape,
                    ops::part(call.shape_of(0), first, first + shape.size()));
}

/// A mask becomes the positions that it selects, in each of its dimensions.
ops::Subscripts checked_subscripts(Call& call) {
  Builder& b = call.builder();
  ops::Subscripts subscripts;
  for (const std::optional<TensorId>& given : call.optional_tensors("indices")) {
    const size_t dim = subscripts.size();
    if (is_mask(b, given)) {
      expect_mask_fits(call, *given, dim);
      const TensorId columns = ops::transpose(b, ops::nonzero(b, *given), {1, 0});
      for (int64_t i = 0; i < std::ssize(b.shape(*given)); ++i)
        subscripts.emplace_back(ops::unstack(b, columns, i));
      continue;
    }
    if (given && dim < call.rank_of(0))
      call.require().positions(*given, call.shape_of(0)[dim], ops::Negative::from_the_end);
    subscripts.push_back(given);
  }
  return subscripts;
}

std::vector<TensorId*> positions_in(ops::Subscripts& subscripts) {
  std::vector<TensorId*> all;
  for (std::optional<TensorId>& positions : subscripts) {
    if (positions) all.push_back(&*positions);
  }
  return all;
}

/// Operators along a dimension take a scalar for a vector of one.
TensorId at_least_vector(Builder& b, TensorId x) {
  return b.shape(x).empty() ? ops::reshape(b, x, {1}) : x;
}

TensorId embedding(Call& call) {
  call.require().positions(call.tensor("indices"), call.shape_of("weight").at(0), kStrict);
  return ops::gather(call.builder(), call.tensor("weight"), call.tensor("indices"), 0, kStrict);
}

TensorId index_select(Call& call) {
  Builder& b = call.builder();
  const TensorId x = at_least_vector(b, call.tensor(0));
  return ops::reshape(b, ops::gather(b, x, checked_index(call), call.dim("dim"), kStrict),
                      call.shape());
}

TensorId gather(Call& call) {
  Builder& b = call.builder();
  if (product(call.shape()) == 0) return ops::full(b, call.shape(), constant(call.type(), 0.0));
  const TensorId x = at_least_vector(b, call.tensor(0));
  const TensorId positions = at_least_vector(b, checked_index(call));
  return ops::reshape(b, ops::gather_elements(b, x, positions, call.dim("dim"), kStrict),
                      call.shape());
}

Results subscript(Call& call) {
  ops::Subscripts subscripts = checked_subscripts(call);
  return with_equal_sizes(call.builder(), positions_in(subscripts), [&] {
    return ops::gather_subscripts(call.builder(), call.tensor(0), subscripts);
  });
}

/// x[:, index] = values, or +=, with as many colons as the argument "dim" says.
TensorId write_slices(Call& call, ops::Negative negative, TensorId values,
                      std::optional<Reducer> combine) {
  Builder& b = call.builder();
  ops::Subscripts subscripts(call.dim("dim"));
  subscripts.emplace_back(at_least_vector(b, checked_index(call, negative)));
  const TensorId x = at_least_vector(b, call.tensor(0));
  return ops::reshape(b, ops::scatter_subscripts(b, x, subscripts, values, combine), call.shape());
}

TensorId index_add(Call& call) {
  Builder& b = call.builder();
  TensorId source = call.tensor("source");
  if (call.real("alpha") != 1) {
    const Op times = call.type() == DType::boolean ? Op::bit_and : Op::mul;
    source = ops::binary(b, source, call.operand("alpha", call.type()), times);
  }
  return write_slices(call, kStrict, source, Reducer::sum);
}

TensorId index_copy(Call& call) {
  return write_slices(call, kStrict, call.tensor("source"), std::nullopt);
}

TensorId index_fill(Call& call) {
  return write_slices(call, ops::Negative::from_the_end, call.operand("value", call.type()),
                      std::nullopt);
}

/// x[mask] = value, which needs no count.
TensorId fill_by_mask(Call& call, TensorId mask) {
  Builder& b = call.builder();
  expect_mask_fits(call, mask, 0);
  return b.map(call.shape_of(0), [&](const Indices& at) {
    const Expr value = call.scalar("values", call.type());
    const Expr old = b.at(call.tensor(0), at);
    return select(cast(b.at(mask, ops::part(at, 0, b.shape(mask).size())), DType::boolean),
                  call.flag("accumulate") ? old + value : value, old);
  });
}

Results index_put(Call& call) {
  Builder& b = call.builder();
  const ops::Subscripts given = call.optional_tensors("indices");
  if (given.size() == 1 && is_mask(b, given[0]) && product(call.shape_of("values")) == 1)
    return fill_by_mask(call, given[0].value());
  ops::Subscripts subscripts = checked_subscripts(call);
  TensorId values = call.operand("values", call.type());
  std::vector<TensorId*> operands = positions_in(subscripts);
  operands.push_back(&values);
  const auto combine = call.flag("accumulate") ? std::optional(Reducer::sum) : std::nullopt;
  return with_equal_sizes(b, operands, [&] {
    return ops::scatter_subscripts(b, call.tensor(0), subscripts, values, combine);
  });
}

/// The updates may be a number, or larger than the positions.
TensorId scatter_with(Call& call, TensorId x, std::optional<Reducer> combine,
                      const std::optional<Expr>& value = {}) {
  Builder& b = call.builder();
  if (product(call.shape_of("index")) == 0) return x;
  const TensorId positions = at_least_vector(b, checked_index(call));
  const TensorId updates = b.map(b.shape(positions), [&](const Indices& at) {
    if (value) return *value;
    if (!call.has("src")) return call.scalar("value", call.type());
    return b.at(call.tensor("src"), ops::part(at, 0, call.rank_of("src")));
  });
  const TensorId written =
      ops::scatter_elements(b, at_least_vector(b, x), positions, updates, call.dim("dim"), combine);
  return ops::reshape(b, written, call.shape());
}

TensorId scatter_reduce(Call& call) {
  static const std::map<std::string, Reducer> reducers{{"sum", Reducer::sum},
                                                       {"prod", Reducer::product},
                                                       {"amax", Reducer::max},
                                                       {"amin", Reducer::min}};
  const auto found = reducers.find(call.text("reduce"));
  if (found == reducers.end()) {
    throw InputError("the reduction {} is not supported", quote(call.text("reduce")));
  }
  TensorId x = call.tensor(0);
  if (!call.flag("include_self")) {
    const Expr neutral = constant(call.type(), identity_of(found->second, call.type()));
    x = scatter_with(call, x, std::nullopt, neutral);
  }
  return scatter_with(call, x, found->second);
}

std::vector<TensorId> in_order(Call& call) {
  if (call.rank_of(0) == 0) return {call.tensor(0), ops::full(call.builder(), {}, index_value(0))};
  const size_t dim = call.dim("dim");
  const bool falls = call.flag("largest") || call.flag("descending");
  const ops::TopK top = is_counted(call, {"k"}) ? counted_top_k(call, falls)
                                                : ops::top_k(call.builder(), call.tensor(0), dim,
                                                             call.shape().at(dim), falls);
  return {top.values, top.positions};
}

}  // namespace

OperatorRows aten_indexing_operators() {
  return {
      {"embedding.default", embedding},
      {"index_select.default", index_select},
      {"gather.default", gather},
      {"index.Tensor _unsafe_index.Tensor", subscript},
      {"index_put.default _unsafe_index_put.default", index_put},
      {"index_add.default", index_add},
      {"index_copy.default", index_copy},
      {"index_fill.int_Scalar index_fill.int_Tensor", index_fill},
      {"scatter.src scatter.value",
       [](Call& call) { return scatter_with(call, call.tensor(0), std::nullopt); }},
      {"scatter_add.default",
       [](Call& call) { return scatter_with(call, call.tensor(0), Reducer::sum); }},
      {"scatter_reduce.two", scatter_reduce},
      {"topk.default sort.default sort.stable", in_order},
  };
}

}  // namespace sunward::traced
