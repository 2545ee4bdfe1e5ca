#include "sunward/core/graph/ops/views.h"

#include <algorithm>
#include <span>

#include "sunward/core/graph/find_point.h"
#include "sunward/core/graph/ops/counts.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/error.h"

namespace sunward::ops {
namespace {

/// A longer concatenation is built in stages, to keep each formula small.
constexpr size_t kMaxConcatParts = 32;

/// With more parts than this whose sizes come from data, one formula is too much to prove.
constexpr int64_t kMostCountedParts = 3;

using Source = std::function<Indices(const Indices& at)>;

bool is_empty(const Shape& shape) { return std::ranges::count(shape, Size(0)) > 0; }

TensorId view(Builder& b, TensorId x, const Shape& shape, const Source& source) {
  // An empty result reads nothing, and its index formulas could divide by zero.
  if (is_empty(shape)) return full(b, shape, constant(b.type(x), 0.0));
  return b.map(shape, [&](const Indices& at) { return b.at(x, source(at)); });
}

/// The extent that gives `known` as many elements as `whole`. Equal factors cancel first, since
/// the index algebra does not divide by a sum.
Size missing_extent(Shape whole, const Shape& known) {
  Size divisor = 1;
  for (const Size& size : known) {
    const auto match = std::ranges::find(whole, size);
    if (match == whole.end()) {
      divisor = divisor * size;
    } else {
      whole.erase(match);
    }
  }
  return product(whole) / divisor;
}

/// Equal extents cancel first, which leaves fewer symbols to search through.
bool have_equal_counts(Shape first, const Shape& second) {
  if (product(first) == product(second)) return true;
  Shape rest;
  for (const Size& size : second) {
    const auto match =
        std::ranges::find_if(first, [&](auto& own) { return always_equal(own, size); });
    if (match == first.end()) {
      rest.push_back(size);
    } else {
      first.erase(match);
    }
  }
  return always_equal(product(first), product(rest));
}

Shape resolved_shape(const Builder& b, const Shape& from, const Shape& wanted) {
  Shape shape = wanted;
  Shape known = wanted;
  const size_t open = std::erase(known, Size(-1));
  const bool sound = std::ranges::none_of(known, [](const Size& s) { return s.range().max < 0; });
  if (sound && open == 1 && !is_empty(known)) {
    *std::ranges::find(shape, Size(-1)) = missing_extent(from, known);
  }
  const bool calls_decide =
      is_checked_in_calls(b, product(shape)) || is_checked_in_calls(b, product(from));
  if (!sound || std::ranges::count(shape, Size(-1)) > 0 ||
      (!calls_decide && !have_equal_counts(shape, from))) {
    throw ShapeError("reshape expects a shape with as many elements as {}, found {}",
                     text_of(b, from), text_of(b, wanted));
  }
  return shape;
}

Size clamped_place(const Size& place, const Size& extent, const Size& low, const Size& high) {
  // Exporters write the ends of int64 for "to the end", which would overflow below.
  if (place.range().min > kMaxElements) return high;
  if (place.range().max < -kMaxElements) return low;
  const bool from_end = (-place - 1).never_negative();
  if (!from_end && !place.never_negative()) {
    throw InputError("slice expects a bound of known sign; fix the dimensions that it depends on");
  }
  return min(max(from_end ? place + extent : place, low), high);
}

TensorId concat_few(Builder& b, std::span<const TensorId> parts, size_t dim) {
  if (parts.size() == 1) return parts[0];
  std::vector<Size> starts = {0};
  for (const TensorId id : parts) starts.push_back(starts.back() + b.shape(id)[dim]);
  return b.map(replaced(b.shape(parts[0]), dim, starts.back()), [&](const Indices& at) {
    const auto element = [&](size_t i) {
      const Index place = at[dim] - starts[i];
      return b.graph().at(parts[i], replaced(at, dim, place),
                          Predicate::inside(place, starts[i + 1] - starts[i]));
    };
    Expr value = element(parts.size() - 1);
    for (size_t i = parts.size() - 1; i-- > 0;) {
      value = select(test(Predicate::below(at[dim], starts[i + 1])), element(i), value);
    }
    return value;
  });
}

Index reflected(const Index& place, const Size& extent) {
  if (extent == 1) return 0;
  const Size period = 2 * extent - 2;
  const bool reflects_once = Predicate::inside(place + extent - 1, 3 * extent - 2).always();
  const Index ahead = reflects_once ? max(place, -place) : place % period;
  return min(ahead, period - ahead);
}

Index padded_source(const Index& place, const Size& extent, PadMode mode) {
  if (Predicate::inside(place, extent).always()) return place;
  if (extent.range().max <= 0)
    throw InputError("pad expects elements to repeat, found an empty dimension");
  if (mode == PadMode::wrap) return place % extent;
  // Clamping a reflection changes no value, and lets ranges prove that it stays inside.
  return min(max(mode == PadMode::reflect ? reflected(place, extent) : place, 0), extent - 1);
}

void expect_block(int64_t block) {
  if (block < 1) throw InputError("expected a positive block size, found {}", block);
}

}  // namespace

TensorId reshape(Builder& b, TensorId x, Shape shape) {
  const Shape from = b.shape(x);
  shape = resolved_shape(b, from, shape);
  if (shape == from) return x;
  if (!have_equal_counts(shape, from))
    return reshape(b, with_shape(b, reshape(b, x, {product(from)}), {product(shape)}), shape);
  // Dimensions that both ends share pass straight through, whatever formulas their extents are.
  const size_t common = std::min(from.size(), shape.size());
  size_t front = 0;
  size_t back = 0;
  while (front < common && always_equal(from[front], shape[front])) ++front;
  while (front + back < common &&
         always_equal(from[from.size() - 1 - back], shape[shape.size() - 1 - back])) {
    ++back;
  }
  return view(b, x, shape, [&](const Indices& at) {
    const size_t end = shape.size() - back;
    const Index offset = flatten(part(at, front, end), part(shape, front, end));
    const Indices middle = unflatten(offset, part(from, front, from.size() - back));
    return joined(joined(part(at, 0, front), middle), part(at, end));
  });
}

TensorId transpose(Builder& b, TensorId x, const DimList& order) {
  const Shape from = expect_rank(b, "transpose", x, order.size());
  if (std::ranges::is_sorted(order)) return x;
  return view(b, x, pick(from, order), [&](const Indices& at) {
    Indices source(at.size());
    for (size_t i = 0; i < at.size(); ++i) source[order[i]] = at[i];
    return source;
  });
}

TensorId squeeze(Builder& b, TensorId x, const DimList& dims) {
  const Shape from = b.shape(x);
  expect_shape(b, "squeeze", "dimensions", pick(from, dims), Shape(dims.size(), 1));
  DimList kept = dims_between(0, from.size());
  std::erase_if(kept, [&](size_t dim) { return contains(dims, dim); });
  return view(b, x, pick(from, kept), [&](const Indices& at) {
    Indices source(from.size());
    for (size_t i = 0; i < kept.size(); ++i) source[kept[i]] = at[i];
    return source;
  });
}

TensorId unsqueeze(Builder& b, TensorId x, const DimList& dims) {
  const Shape from = b.shape(x);
  Shape shape(from.size() + dims.size(), 1);
  DimList kept = dims_between(0, shape.size());
  std::erase_if(kept, [&](size_t dim) { return contains(dims, dim); });
  for (size_t i = 0; i < from.size(); ++i) shape[kept[i]] = from[i];
  return view(b, x, shape, [&](const Indices& at) { return pick(at, kept); });
}

TensorId expand(Builder& b, TensorId x, const Shape& shape) {
  if (b.shape(x) == shape) return x;
  expect_broadcast(b, "expand", b.shape(x), shape);
  return b.map(shape, [&](const Indices& at) { return broadcast_at(b, x, at); });
}

TensorId tile(Builder& b, TensorId x, const Shape& repeats) {
  const Shape from = expect_rank(b, "tile", x, repeats.size());
  Shape shape = from;
  for (size_t i = 0; i < from.size(); ++i) shape[i] = from[i] * repeats[i];
  return view(b, x, shape, [&](Indices at) {
    for (size_t i = 0; i < at.size(); ++i) {
      if (repeats[i] != 1) at[i] = at[i] % from[i];
    }
    return at;
  });
}

Stride clamped_stride(const Shape& shape, size_t dim, const Size& start, const Size& end,
                      int64_t step) {
  if (step == 0) throw InputError("slice expects a step other than 0");
  step = std::clamp(step, -kMaxElements, kMaxElements);
  const Size& extent = shape.at(dim);
  const Size low = step > 0 ? 0 : -1;
  const Size first = clamped_place(start, extent, 0, extent + low);
  const Size last = clamped_place(end, extent, low, extent + low);
  const Size length = max(step > 0 ? last - first : first - last, 0);
  return {dim, first, ceil_quotient(length, std::abs(step)), step};
}

TensorId slice(Builder& b, TensorId x, const std::vector<Stride>& strides) {
  Shape shape = b.shape(x);
  for (const Stride& stride : strides) shape.at(stride.dim) = stride.count;
  const auto forward = [](const Stride& stride) { return stride.step > 0; };
  if (shape == b.shape(x) && std::ranges::all_of(strides, forward)) return x;
  return view(b, x, shape, [&](Indices at) {
    for (const Stride& s : strides) at[s.dim] = s.start + at[s.dim] * s.step;
    return at;
  });
}

TensorId flip(Builder& b, TensorId x, size_t dim) {
  const Size extent = b.shape(x).at(dim);
  return slice(b, x, {{dim, extent - 1, extent, -1}});
}

std::vector<TensorId> split(Builder& b, TensorId x, size_t dim, const std::vector<Size>& sizes) {
  Size total = 0;
  for (const Size& size : sizes) total = total + size;
  const auto negative = [](const Size& size) { return size.range().max < 0; };
  if (!always_equal(total, b.shape(x).at(dim)) || std::ranges::any_of(sizes, negative)) {
    throw ShapeError("split expects sizes that add up to dimension {} of {}, found {}", dim,
                     text_of(b, b.shape(x)), text_of(b, sizes));
  }
  std::vector<TensorId> parts;
  Size start = 0;
  for (const Size& size : sizes) {
    parts.push_back(slice(b, x, {{dim, start, size}}));
    start = start + size;
  }
  return parts;
}

TensorId concat(Builder& b, const std::vector<TensorId>& parts, size_t dim) {
  if (parts.empty()) throw InputError("concat expects at least one tensor, found none");
  const Shape first = expect_min_rank(b, "concat", parts[0], dim + 1);
  std::vector<TensorId> filled;
  for (const TensorId id : parts) {
    const Shape shape = expect_rank(b, "concat", id, first.size());
    expect_shape(b, "concat", "a part", shape, replaced(first, dim, shape[dim]));
    if (shape[dim] != 0) filled.push_back(id);
  }
  if (filled.empty()) return parts[0];
  const auto is_counted = [&](TensorId id) { return is_from_data(b, b.shape(id)[dim]); };
  if (std::ranges::count_if(filled, is_counted) > kMostCountedParts)
    return concat_in_turn(b, filled, dim);
  std::vector<TensorId> stages;
  for (size_t i = 0; i < filled.size(); i += kMaxConcatParts) {
    const size_t count = std::min(kMaxConcatParts, filled.size() - i);
    stages.push_back(concat_few(b, std::span(filled).subspan(i, count), dim));
  }
  return stages.size() == 1 ? stages[0] : concat(b, stages, dim);
}

TensorId stack(Builder& b, const std::vector<TensorId>& parts) {
  std::vector<TensorId> slices = parts;
  for (TensorId& id : slices) id = unsqueeze(b, id, {0});
  return concat(b, slices, 0);
}

TensorId unstack(Builder& b, TensorId x, const Size& position) {
  return view(b, x, part(expect_min_rank(b, "unstack", x, 1), 1),
              [&](const Indices& at) { return joined({position}, at); });
}

TensorId overlay(Builder& b, TensorId x, TensorId part, const std::vector<Stride>& strides) {
  return b.map(b.shape(x), [&](const Indices& at) {
    Indices source = at;
    Predicate inside;
    for (const auto& [dim, start, count, step] : strides) {
      const Index offset = at[dim] - start;
      source[dim] = offset / step;
      inside =
          inside & Predicate::inside(source[dim], count) & Predicate::at_least(0, offset % step);
    }
    return select(test(inside), b.graph().at(part, source, inside), b.at(x, at));
  });
}

TensorId pad(Builder& b, TensorId x, const Shape& before, const Shape& after, PadMode mode,
             const Expr& fill) {
  const Shape from = expect_rank(b, "pad", x, before.size());
  Shape shape = from;
  for (size_t i = 0; i < from.size(); ++i) shape[i] = before[i] + from[i] + after.at(i);
  if (shape == from && before == after) return x;
  return b.map(shape, [&](Indices at) {
    Predicate inside;
    for (size_t i = 0; i < at.size(); ++i) {
      at[i] = at[i] - before[i];
      if (mode == PadMode::constant) {
        inside = inside & Predicate::inside(at[i], from[i]);
      } else {
        // Cropping comes first, so only what is left repeats.
        const Size first = max(-before[i], 0);
        at[i] = first + padded_source(at[i] - first, from[i] - first + min(after[i], 0), mode);
      }
    }
    return mode == PadMode::constant ? guarded(inside, b.at(x, at), fill) : b.at(x, at);
  });
}

TensorId depth_to_space(Builder& b, TensorId x, int64_t block, BlockOrder order) {
  expect_block(block);
  const Shape from = expect_rank(b, "depth to space", x, 4);
  const Size area = Size(block) * block;
  const Size channels = from[1] / area;
  expect_shape(b, "depth to space", "an input", from, replaced(from, 1, channels * area));
  return view(b, x, {from[0], channels, from[2] * block, from[3] * block}, [&](const Indices& at) {
    const Index place = at[2] % block * block + at[3] % block;
    const Index channel =
        order == BlockOrder::block_major ? place * channels + at[1] : at[1] * area + place;
    return Indices{at[0], channel, at[2] / block, at[3] / block};
  });
}

TensorId space_to_depth(Builder& b, TensorId x, int64_t block, BlockOrder order) {
  expect_block(block);
  const Shape from = expect_rank(b, "space to depth", x, 4);
  const Size area = Size(block) * block;
  const Shape shape = {from[0], from[1] * area, from[2] / block, from[3] / block};
  expect_shape(b, "space to depth", "an input", from,
               {from[0], from[1], shape[2] * block, shape[3] * block});
  return view(b, x, shape, [&](const Indices& at) {
    const bool block_major = order == BlockOrder::block_major;
    const Index place = block_major ? at[1] / from[1] : at[1] % area;
    const Index channel = block_major ? at[1] % from[1] : at[1] / area;
    return Indices{at[0], channel, at[2] * block + place / block, at[3] * block + place % block};
  });
}

}  // namespace sunward::ops
