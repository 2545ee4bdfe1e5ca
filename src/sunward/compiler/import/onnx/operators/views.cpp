#include "sunward/core/graph/ops/views.h"

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/elementwise.h"

namespace sunward::onnx {
namespace {

using ops::DimList;

void expect_count(std::string_view what, size_t found, size_t expected) {
  if (found != expected) throw InputError("expected {} {}, found {}", expected, what, found);
}

TensorId reshape(Call& call) {
  const Shape from = call.shape(0);
  Shape shape = call.extents(1);
  const bool zero_copies = !call.get_flag("allowzero");
  for (size_t i = 0; i < std::min(shape.size(), from.size()); ++i) {
    if (zero_copies && shape[i] == 0) shape[i] = from[i];
  }
  return ops::reshape(call.builder(), call.input(0), shape);
}

TensorId flatten_input(Call& call) {
  const Shape from = call.shape(0);
  const int64_t axis = call.get_int("axis", 1);
  const size_t dim = axis == std::ssize(from) ? from.size() : ops::dim_of(axis, from.size());
  return ops::reshape(call.builder(), call.input(0),
                      {product(ops::part(from, 0, dim)), product(ops::part(from, dim))});
}

TensorId transpose(Call& call) {
  const DimList forward = ops::dims_between(0, call.rank(0));
  const std::optional<Dims> order = call.find<Dims>("perm");
  return ops::transpose(
      call.builder(), call.input(0),
      order ? ops::dims_of(*order, forward.size()) : DimList(forward.rbegin(), forward.rend()));
}

DimList unit_dims(const Shape& shape) {
  DimList dims;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) dims.push_back(i);
    if (shape[i].is_constant() || shape[i].range().min > 1) continue;
    throw InputError("without axes, the rank depends on whether a size is 1; fix it with --dim");
  }
  return dims;
}

TensorId squeeze(Call& call) {
  const std::optional<Dims> axes = call.find_integers("axes", 1);
  return ops::squeeze(call.builder(), call.input(0),
                      axes ? ops::dims_of(*axes, call.rank(0)) : unit_dims(call.shape(0)));
}

TensorId unsqueeze(Call& call) {
  const Dims axes = call.has_input(1) ? call.integers(1) : call.get<Dims>("axes");
  return ops::unsqueeze(call.builder(), call.input(0),
                        ops::dims_of(axes, call.rank(0) + axes.size()));
}

TensorId expand(Call& call) {
  Builder& b = call.builder();
  return ops::expand(b, call.input(0), ops::broadcast_shapes(b, call.shape(0), call.extents(1)));
}

TensorId tile(Call& call) { return ops::tile(call.builder(), call.input(0), call.extents(1)); }

Shape extents_or_attribute(Call& call, size_t input, std::string_view name) {
  return call.has_input(input) ? call.extents(input) : to_shape(call.get<Dims>(name));
}

TensorId slice(Call& call) {
  const Shape from = call.shape(0);
  const Shape starts = extents_or_attribute(call, 1, "starts");
  const Shape ends = extents_or_attribute(call, 2, "ends");
  const std::optional<Dims> axes = call.find_integers("axes", 3);
  const DimList dims = axes ? ops::dims_of(*axes, from.size())
                            : ops::dims_between(0, std::min(starts.size(), from.size()));
  const Dims steps = call.has_input(4) ? call.integers(4) : Dims(dims.size(), 1);
  expect_count("starts", starts.size(), dims.size());
  expect_count("ends", ends.size(), dims.size());
  expect_count("steps", steps.size(), dims.size());
  std::vector<ops::Stride> strides;
  strides.reserve(dims.size());
  for (size_t i = 0; i < dims.size(); ++i) {
    strides.push_back(ops::clamped_stride(from, dims[i], starts[i], ends[i], steps[i]));
  }
  return ops::slice(call.builder(), call.input(0), strides);
}

std::vector<Size> split_sizes(Call& call, const Size& extent) {
  const auto count = static_cast<int64_t>(call.output_count());
  expect_count("outputs", count, call.get_int("num_outputs", count));
  if (call.has_input(1)) return call.sizes(1);
  if (const auto sizes = call.find<Dims>("split")) return to_shape(*sizes);
  const Size chunk = ceil_quotient(extent, count);
  std::vector<Size> sizes;
  sizes.reserve(count);
  for (int64_t i = 0; i < count; ++i) sizes.push_back(max(min(chunk, extent - chunk * i), 0));
  return sizes;
}

std::vector<TensorId> split(Call& call) {
  const size_t dim = call.get_axis(0, call.rank(0));
  const std::vector<Size> sizes = split_sizes(call, call.shape(0)[dim]);
  expect_count("sizes", sizes.size(), call.output_count());
  return ops::split(call.builder(), call.input(0), dim, sizes);
}

TensorId concat(Call& call) {
  return ops::concat(call.builder(), call.inputs(), call.get_axis(1, call.rank(0)));
}

DimList dims_or_all(const std::optional<Dims>& axes, size_t rank) {
  return axes ? ops::dims_of(*axes, rank) : ops::dims_between(0, rank);
}

TensorId pad(Call& call) {
  using enum ops::PadMode;
  const auto mode = call.choose<ops::PadMode>(
      "mode", {{"constant", constant}, {"edge", edge}, {"reflect", reflect}, {"wrap", wrap}});
  const Shape amounts = extents_or_attribute(call, 1, "pads");
  const DimList dims = dims_or_all(call.find_integers("axes", 3), call.rank(0));
  expect_count("pads", amounts.size(), 2 * dims.size());
  Shape before(call.rank(0));
  Shape after(call.rank(0));
  for (size_t i = 0; i < dims.size(); ++i) {
    before[dims[i]] = amounts[i];
    after[dims[i]] = amounts[dims.size() + i];
  }
  const Expr fill = call.has_input(2) && product(call.shape(2)) != 0
                        ? call.scalar(2)
                        : sunward::constant(call.type(0), call.get_real("value", 0));
  return ops::pad(call.builder(), call.input(0), before, after, mode, fill);
}

TensorId center_crop_pad(Call& call) {
  const Shape from = call.shape(0);
  const Shape extents = call.extents(1);
  const DimList dims = dims_or_all(call.find<Dims>("axes"), from.size());
  expect_count("extents", extents.size(), dims.size());
  Shape before(from.size());
  Shape after(from.size());
  for (size_t i = 0; i < dims.size(); ++i) {
    const Size growth = extents[i] - from[dims[i]];
    before[dims[i]] = max(growth, 0) / 2 - max(-growth, 0) / 2;
    after[dims[i]] = growth - before[dims[i]];
  }
  return ops::pad(call.builder(), call.input(0), before, after, ops::PadMode::constant,
                  constant(call.type(0), 0.0));
}

TensorId trilu(Call& call) {
  return ops::triangle(call.builder(), call.input(0), call.get_flag("upper", true),
                       call.has_input(1) ? call.size(1) : 0);
}

Operator by_blocks(decltype(&ops::depth_to_space) move) {
  return [move](Call& call) {
    const auto order = call.choose<ops::BlockOrder>(
        "mode", {{"DCR", ops::BlockOrder::block_major}, {"CRD", ops::BlockOrder::channel_major}});
    return move(call.builder(), call.input(0), call.get<int64_t>("blocksize"), order);
  };
}

}  // namespace

OperatorTable view_operators() {
  return {
      {"CenterCropPad", center_crop_pad},
      {"Concat", concat},
      {"DepthToSpace", by_blocks(ops::depth_to_space)},
      {"Expand", expand},
      {"Flatten", flatten_input},
      {"Pad", pad},
      {"Reshape", reshape},
      {"Slice", slice},
      {"SpaceToDepth", by_blocks(ops::space_to_depth)},
      {"Split", split},
      {"Squeeze", squeeze},
      {"Tile", tile},
      {"Transpose", transpose},
      {"Trilu", trilu},
      {"Unsqueeze", unsqueeze},
  };
}

}  // namespace sunward::onnx
