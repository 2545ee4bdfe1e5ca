#include <algorithm>

#include "sunward/compiler/import/traced/counted.h"
#include "sunward/compiler/import/traced/operators.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::traced {
namespace {

TensorId permute(Call& call) {
  return ops::transpose(call.builder(), call.tensor(0), call.dims("dims"));
}

/// Export takes a count for other than 1, and the rank must not change with the data.
TensorId squeeze_ones(Call& call) {
  const Shape shape = call.shape_of(0);
  for (const Size& size : call.has("dim") ? ops::pick(shape, call.dims("dim")) : shape) {
    if (size.is_constant() || !is_counted(call)) continue;
    require_at_most(call, 1, max(size - 1, 1 - size),
                    "squeeze would drop a size that is 1 only for these inputs; name the "
                    "dimension to squeeze, or use flatten");
  }
  return reshaped(call);
}

TensorId expand(Call& call) { return ops::expand(call.builder(), call.tensor(0), call.shape()); }

TensorId repeat(Call& call) {
  Builder& b = call.builder();
  const Shape repeats = call.sizes("repeats");
  const ops::DimList added = ops::dims_between(0, repeats.size() - call.rank_of(0));
  return ops::tile(b, ops::unsqueeze(b, call.tensor(0), added), repeats);
}

/// The elements that a slice or a select covers, given the shape that they have.
ops::Stride covered(const Call& call, const Shape& part) {
  const size_t dim = call.dim("dim");
  const Shape whole = call.shape_of(0);
  if (call.has("index")) {
    const Size index = call.size("index");
    return {dim, index.never_negative() ? index : index + whole[dim], 1};
  }
  const Size start = call.has("start") ? call.size("start") : 0;
  ops::Stride stride = ops::clamped_stride(whole, dim, start, whole[dim], call.integer("step"));
  stride.count = part.at(dim);
  return stride;
}

bool has_counted_part(const Call& call) { return is_counted(call, {"index", "start", "end"}); }

TensorId take_part(Call& call) {
  Builder& b = call.builder();
  if (has_counted_part(call)) {
    const TensorId part = guarded_slice(b, call.tensor(0), counted_stride(call));
    return call.has("index") ? ops::squeeze(b, part, {call.dim("dim")}) : part;
  }
  return ops::reshape(b, ops::slice(b, call.tensor(0), {covered(call, call.shape())}),
                      call.shape());
}

TensorId replace_part(Call& call) {
  Builder& b = call.builder();
  const ops::Stride stride =
      has_counted_part(call) ? counted_stride(call) : covered(call, call.shape_of("src"));
  const TensorId part = ops::reshape(b, call.operand("src", call.type()),
                                     ops::replaced(call.shape(), stride.dim, stride.count));
  return ops::overlay(b, call.tensor(0), part, {stride});
}

std::vector<TensorId> split_with_sizes(Call& call) {
  if (is_counted(call, {"split_sizes"})) return counted_split(call);
  return ops::split(call.builder(), call.tensor(0), call.dim("dim"), call.sizes("split_sizes"));
}

TensorId cat(Call& call) {
  Builder& b = call.builder();
  std::vector<TensorId> parts;
  for (const TensorId id : call.tensors(0)) {
    // PyTorch lets an empty vector stand for an empty tensor of any shape.
    if (b.shape(id).size() == call.shape().size())
      parts.push_back(ops::cast_to(b, id, call.type()));
  }
  return ops::concat(b, parts, ops::dim_of(call.integer("dim"), call.shape().size()));
}

TensorId roll(Call& call) {
  Builder& b = call.builder();
  const Shape shifts = call.sizes("shifts");
  const bool flat = call.sizes("dims").empty();
  TensorId x = flat ? ops::reshape(b, call.tensor(0), {product(call.shape())}) : call.tensor(0);
  for (size_t i = 0; i < shifts.size() && product(call.shape()) != 0; ++i) {
    const size_t dim = flat ? 0 : ops::dim_of(call.integers("dims").at(i), call.rank_of(0));
    const Size extent = b.shape(x)[dim];
    const Size moved = shifts[i] % extent;
    const std::vector<TensorId> parts = ops::split(b, x, dim, {extent - moved, moved});
    x = ops::concat(b, {parts[1], parts[0]}, dim);
  }
  return ops::reshape(b, x, call.shape());
}

TensorId pad(Call& call) {
  static const std::map<std::string, ops::PadMode> modes{{"constant", ops::PadMode::constant},
                                                         {"reflect", ops::PadMode::reflect},
                                                         {"replicate", ops::PadMode::edge},
                                                         {"circular", ops::PadMode::wrap}};
  const Shape amounts = call.sizes("pad");
  Shape before(call.rank_of(0));
  Shape after = before;
  for (size_t i = 0; i < amounts.size(); ++i) {
    (i % 2 == 0 ? before : after).at(before.size() - 1 - (i / 2)) = amounts[i];
  }
  return ops::pad(
      call.builder(), call.tensor(0), before, after,
      modes.at(call.has("mode") ? call.text("mode") : "constant"),
      call.has("value") ? call.scalar("value", call.type()) : constant(call.type(), 0.0));
}

TensorId diagonal(Call& call) {
  Builder& b = call.builder();
  const int64_t offset = call.integer("offset");
  return b.map(call.shape(), [&](const Indices& at) {
    Indices source(call.rank_of(0));
    for (size_t dim = 0, next = 0; dim < source.size(); ++dim) {
      if (dim != call.dim("dim1") && dim != call.dim("dim2")) source[dim] = at[next++];
    }
    source[call.dim("dim1")] = at.back() + std::max<int64_t>(-offset, 0);
    source[call.dim("dim2")] = at.back() + std::max<int64_t>(offset, 0);
    return b.at(call.tensor(0), source);
  });
}

TensorId unfold(Call& call) {
  Builder& b = call.builder();
  const size_t dim = call.dim("dimension");
  return b.map(call.shape(), [&](const Indices& at) {
    const Index place = (at[dim] * call.size("step")) + at.back();
    return b.at(call.tensor(0), ops::replaced(ops::part(at, 0, at.size() - 1), dim, place));
  });
}

}  // namespace

OperatorRows aten_view_operators() {
  return {
      {"view.default _unsafe_view.default reshape.default unsqueeze.default", reshaped},
      {"squeeze.default squeeze.dim squeeze.dims", squeeze_ones},
      {"permute.default", permute},
      {"expand.default", expand},
      {"repeat.default", repeat},
      {"slice.Tensor select.int", take_part},
      {"slice_scatter.default select_scatter.default", replace_part},
      {"split_with_sizes.default", split_with_sizes},
      {"cat.default", cat},
      {"flip.default", flip_along("dims")},
      {"roll.default", roll},
      {"pad.default constant_pad_nd.default", pad},
      {"diagonal.default", diagonal},
      {"unfold.default", unfold},
  };
}

}  // namespace sunward::traced
