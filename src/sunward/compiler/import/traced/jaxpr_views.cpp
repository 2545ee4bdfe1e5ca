#include "sunward/compiler/import/traced/operators.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::traced {
namespace {

TensorId reorder_and_reshape(Call& call) {
  Builder& b = call.builder();
  const TensorId x = call.tensor(0);
  return ops::reshape(b, call.has("dimensions") ? ops::transpose(b, x, call.dims("dimensions")) : x,
                      call.shape());
}

TensorId broadcast_in_dim(Call& call) {
  Builder& b = call.builder();
  const ops::DimList dims =
      ops::dims_of(call.integers("broadcast_dimensions"), call.shape().size());
  return b.map(call.shape(), [&](const Indices& at) {
    return ops::broadcast_at(b, call.tensor(0), ops::pick(at, dims));
  });
}

TensorId strided_slice(Call& call) {
  const Shape starts = call.sizes("start_indices");
  const Dims steps = call.integers("strides");
  std::vector<ops::Stride> strides;
  for (size_t dim = 0; dim < starts.size(); ++dim) {
    strides.push_back({dim, starts[dim], call.shape()[dim], steps.empty() ? 1 : steps[dim]});
  }
  return ops::slice(call.builder(), call.tensor(0), strides);
}

/// Each dimension has its amounts before, after and between the elements.
TensorId pad_with_gaps(Call& call) {
  Builder& b = call.builder();
  const Dims amounts = call.integers("padding_config");
  const Shape from = call.shape_of(0);
  std::vector<ops::Stride> strides;
  for (size_t dim = 0; dim < from.size(); ++dim) {
    strides.push_back({dim, amounts.at(3 * dim), from[dim], amounts.at((3 * dim) + 2) + 1});
  }
  return ops::overlay(b, ops::expand(b, call.tensor(1), call.shape()), call.tensor(0), strides);
}

TensorId stacked(Call& call) {
  Builder& b = call.builder();
  const size_t dim = ops::dim_of(call.integer("axis"), call.shape().size());
  std::vector<TensorId> parts;
  for (const TensorId id : call.tensors("operands")) parts.push_back(ops::unsqueeze(b, id, {dim}));
  return ops::concat(b, parts, dim);
}

std::vector<TensorId> unstacked(Call& call) {
  Builder& b = call.builder();
  const size_t dim = call.dim("axis");
  std::vector<TensorId> parts = ops::split(b, call.tensor(0), dim, Shape(call.result_count(), 1));
  for (TensorId& part : parts) part = ops::squeeze(b, part, {dim});
  return parts;
}

}  // namespace

OperatorRows jaxpr_view_operators() {
  return {
      {"reshape", reorder_and_reshape},
      {"squeeze", reshaped},
      {"transpose",
       [](Call& call) {
         return ops::transpose(call.builder(), call.tensor(0), call.dims("permutation"));
       }},
      {"broadcast_in_dim", broadcast_in_dim},
      {"slice", strided_slice},
      {"rev", flip_along("dimensions")},
      {"pad", pad_with_gaps},
      {"concatenate",
       [](Call& call) {
         return ops::concat(call.builder(), call.tensors("operands"), call.dim("dimension"));
       }},
      {"split",
       [](Call& call) {
         return ops::split(call.builder(), call.tensor(0), call.dim("axis"), call.sizes("sizes"));
       }},
      {"tile",
       [](Call& call) { return ops::tile(call.builder(), call.tensor(0), call.sizes("reps")); }},
      {"stack", stacked},
      {"unstack", unstacked},
  };
}

}  // namespace sunward::traced
