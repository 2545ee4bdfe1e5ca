#include "sunward/core/graph/ops/views.h"

#include <algorithm>
#include <utility>

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/counts.h"
#include "sunward/core/graph/ops/elementwise.h"

namespace sunward::onnx {
namespace {

using ops::DimList;

void expect_count(std::string_view what, size_t found, size_t expected) {
  if (found != expected) throw InputError("expected {} {}, found {}", expected, what, found);
}

/// For an element of the second input, a shape, that comes from data.
void require_one_of(Call& call, size_t dim, const Shape& sizes) {
  const Expr given = cast(call.element(1, static_cast<int64_t>(dim)), DType::i64);
  Expr fits = constant(DType::boolean, 0.0);
  for (const Size& size : sizes)
    fits = apply(Op::bit_or, fits, apply(Op::equal, given, index_value(size)));
  call.require().all_true(ops::full(call.builder(), {}, fits),
                          fmt::format("size {} of a shape does not fit its tensor", dim));
}

TensorId reshape(Call& call) {
  const Shape from = call.shape(0);
  const std::vector<std::optional<Size>> known = call.known_sizes(1);
  const auto open = std::ranges::find(known, std::optional<Size>());
  if (std::ranges::count(known, std::optional<Size>()) > 1) call.refuse_unknown(1);
  const bool zero_copies = !call.get_flag("allowzero");
  // One size from data follows from the others, unless one of those is open too.
  const bool follows =
      open != known.end() && std::ranges::count(known, std::optional(Size(-1))) == 0;
  Shape shape = follows ? Shape(known.size(), -1) : call.counts(1);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (known[i]) shape[i] = *known[i];
    if (zero_copies && shape[i] == 0 && i < from.size()) shape[i] = from[i];
  }
  const TensorId result = ops::reshape(call.builder(), call.input(0), shape);
  if (!follows) return result;
  const size_t dim = open - known.begin();
  const Size size = call.builder().shape(result)[dim];
  const bool may_copy = zero_copies && dim < from.size() && from[dim] == size;
  require_one_of(call, dim, {size, -1, may_copy ? 0 : size});
  return result;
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
  const Shape from = call.shape(0);
  const std::vector<std::optional<Size>> known = call.known_sizes(1);
  Shape shape = call.counts(1);
  for (size_t back = 1; back <= std::min(from.size(), shape.size()); ++back) {
    const size_t dim = shape.size() - back;
    const Size& own = from[from.size() - back];
    if (known[dim] || own == 1 || own == shape[dim]) continue;
    require_one_of(call, dim, {own, 1});
    shape[dim] = own;
  }
  return ops::expand(b, call.input(0), ops::broadcast_shapes(b, from, shape));
}

TensorId tile(Call& call) { return ops::tile(call.builder(), call.input(0), call.counts(1)); }

Shape extents_or_attribute(Call& call, size_t input, std::string_view name) {
  return call.has_input(input) ? call.extents(input) : to_shape(call.get<Dims>(name));
}

std::vector<std::optional<Size>> slice_bounds(Call& call, size_t input, std::string_view name) {
  if (call.has_input(input)) return call.known_sizes(input);
  const Dims bounds = call.get<Dims>(name);
  return {bounds.begin(), bounds.end()};
}

TensorId slice(Call& call) {
  const Shape from = call.shape(0);
  const std::vector<std::optional<Size>> starts = slice_bounds(call, 1, "starts");
  const std::vector<std::optional<Size>> ends = slice_bounds(call, 2, "ends");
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
    const auto bound = [&](size_t input, const std::optional<Size>& known) {
      if (known && (known->range().min >= 0 || known->range().max < 0 || known->never_negative()))
        return *known;
      const Expr place = call.element(input, static_cast<int64_t>(i));
      return ops::slice_bound(call.builder(), place, from[dims[i]], steps[i]);
    };
    const Size start = bound(1, starts[i]);
    strides.push_back(ops::clamped_stride(from, dims[i], start, bound(2, ends[i]), steps[i]));
  }
  return ops::slice(call.builder(), call.input(0), strides);
}

/// Each is cut to what is left, so that the prover sees the parts stay inside.
std::vector<Size> sizes_from_data(Call& call, const Size& extent) {
  Builder& b = call.builder();
  std::vector<Size> sizes;
  Size given = 0;
  Size start = 0;
  for (const std::optional<Size>& known : call.known_sizes(1)) {
    const int64_t i = std::ssize(sizes);
    given = ops::measure(b, index_value(given) + (known ? index_value(*known) : call.element(1, i)),
                         0, largest(extent));
    const Size end = i + 1 == product(call.shape(1)) ? extent : max(min(given, extent), start);
    sizes.push_back(end - std::exchange(start, end));
  }
  call.require().between(call.input(1), 0, extent + 1, "a size of a part");
  ops::require_equal(b, given, extent);
  return sizes;
}

std::vector<Size> split_sizes(Call& call, const Size& extent) {
  const auto count = static_cast<int64_t>(call.output_count());
  expect_count("outputs", count, call.get_int("num_outputs", count));
  if (call.has_input(1)) return call.is_known(1) ? call.sizes(1) : sizes_from_data(call, extent);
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
