#include "sunward/graph/ops/indexing.h"
#include "sunward/graph/ops/views.h"
#include "sunward/import/traced/operators.h"

namespace sunward::traced {
namespace {

// Only subscripts count from the end in PyTorch. For these a negative position is an error.
constexpr ops::Negative kStrict = ops::Negative::is_an_error;

TensorId embedding(Call& call) {
  return ops::gather(call.builder(), call.tensor("weight"), call.tensor("indices"), 0, kStrict);
}

TensorId index_select(Call& call) {
  Builder& b = call.builder();
  const TensorId taken =
      ops::gather(b, call.tensor(0), call.tensor("index"), call.dim("dim"), kStrict);
  return ops::reshape(b, taken, call.shape());
}

TensorId gather(Call& call) {
  return ops::gather_elements(call.builder(), call.tensor(0), call.tensor("index"), call.dim("dim"),
                              kStrict);
}

TensorId subscript(Call& call) {
  return ops::gather_subscripts(call.builder(), call.tensor(0), call.optional_tensors("indices"));
}

TensorId index_put(Call& call) {
  Builder& b = call.builder();
  const auto indices = call.optional_tensors("indices");
  const TensorId x = call.tensor(0);
  const TensorId values = call.operand("values", call.type());
  const bool accumulate = call.flag("accumulate");
  const bool by_mask = indices.size() == 1 && b.type(indices[0].value()) == DType::boolean;
  if (!by_mask || product(b.shape(values)) != 1) {
    return ops::scatter_subscripts(b, x, indices, values,
                                   accumulate ? std::optional(Reducer::sum) : std::nullopt);
  }
  const size_t mask_rank = b.shape(*indices[0]).size();
  return b.map(call.shape(), [&](const Indices& at) {
    const Expr value = call.scalar("values", call.type());
    return select(b.at(*indices[0], ops::part(at, 0, mask_rank)),
                  accumulate ? b.at(x, at) + value : value, b.at(x, at));
  });
}

/// The updates may be a number, or larger than the positions.
TensorId scatter_with(Call& call, TensorId x, std::optional<Reducer> combine) {
  Builder& b = call.builder();
  const TensorId updates = b.map(call.shape_of("index"), [&](const Indices& at) {
    return call.has("src") ? b.at(call.tensor("src"), at) : call.scalar("value", call.type());
  });
  return ops::scatter_elements(b, x, call.tensor("index"), updates, call.dim("dim"), combine);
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
  Builder& b = call.builder();
  TensorId x = call.tensor(0);
  if (!call.flag("include_self")) {
    const Expr neutral = constant(call.type(), identity_of(found->second, call.type()));
    x = ops::scatter_elements(b, x, call.tensor("index"),
                              ops::full(b, call.shape_of("index"), neutral), call.dim("dim"),
                              std::nullopt);
  }
  return scatter_with(call, x, found->second);
}

std::vector<TensorId> in_order(Call& call) {
  const size_t dim = call.dim("dim");
  const ops::TopK top = ops::top_k(call.builder(), call.tensor(0), dim, call.shape().at(dim),
                                   call.flag("largest") || call.flag("descending"));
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
      {"scatter.src scatter.value",
       [](Call& call) { return scatter_with(call, call.tensor(0), std::nullopt); }},
      {"scatter_add.default",
       [](Call& call) { return scatter_with(call, call.tensor(0), Reducer::sum); }},
      {"scatter_reduce.two", scatter_reduce},
      {"topk.default sort.default sort.stable", in_order},
  };
}

}  // namespace sunward::traced
