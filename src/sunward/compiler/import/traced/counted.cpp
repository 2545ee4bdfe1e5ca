#include "sunward/compiler/import/traced/counted.h"

#include <algorithm>

#include "sunward/core/graph/flow.h"
#include "sunward/core/graph/ops/counts.h"

namespace sunward::traced {
namespace {

/// Where Python's `start:end` begins or ends, between 0 and `extent`.
Size slice_end(Call& call, Key key, const Size& extent, const Size& otherwise) {
  if (!call.has(key)) return otherwise;
  if (!call.is_tensor(key)) {
    const Size place = call.size(key);
    if (place.range().min > kMaxElements) return extent;
    if (place.range().max < -kMaxElements) return 0;
    if (place.never_negative()) return min(place, extent);
    if ((-place - 1).never_negative()) return max(place + extent, 0);
  }
  Builder& b = call.builder();
  const auto measured = [&] {
    return ops::slice_bound(b, call.scalar(key, DType::i64), extent, 1);
  };
  if (!call.is_tensor(key)) return measured();
  return b.remembered(fmt::format("slice at {} of {}", call.tensor(key), extent.text()), measured);
}

/// Split sizes add up to the extent, so that limits each.
Size size_of_part(Call& call, const Argument& size, const Size& extent) {
  const auto* number = std::get_if<TensorArgument>(&size);
  if (number == nullptr) return std::get<Size>(size);
  Builder& b = call.builder();
  call.require().between(number->id, 0, extent + 1, "the size of a part");
  return b.remembered(fmt::format("part of size {} in {}", number->id, largest(extent)),
                      [&] { return ops::measure(b, b.at(number->id, {}), 0, largest(extent)); });
}

bool equate_counts(Builder& b, const std::vector<TensorId*>& operands, const Size& from,
                   const Size& to) {
  if (!ops::is_from_data(b, from)) return false;
  bool has_changed = false;
  for (TensorId* id : operands) {
    Shape shape = b.shape(*id);
    std::ranges::replace(shape, from, to);
    has_changed |= shape != b.shape(*id);
    *id = ops::with_shape(b, *id, shape);
  }
  return has_changed;
}

}  // namespace

bool is_counted(const Call& call, const std::vector<Key>& numbers) {
  const auto is_from_data = [&](const Argument& number) {
    const auto* size = std::get_if<Size>(&number);
    return size == nullptr || ops::is_from_data(call.builder(), *size);
  };
  const auto has_data = [&](Key key) {
    return std::ranges::any_of(call.leaves(key), is_from_data);
  };
  return uses_counts(call.builder().graph().symbols, call.shape_of(0)) ||
         std::ranges::any_of(numbers, has_data);
}

void require_at_most(Call& call, const Size& small, const Size& large, const std::string& message) {
  const Predicate holds = Predicate::at_least(large, small);
  if (!holds.always()) call.require().all_true(ops::full(call.builder(), {}, test(holds)), message);
}

void require_elements(Call& call, const ops::DimList& dims) {
  for (const Size& size : ops::pick(call.shape_of(0), dims)) {
    if (ops::is_from_data(call.builder(), size))
      require_at_most(call, 1, size, "the largest or least of no elements is asked for");
  }
}

ops::Stride counted_stride(Call& call) {
  const size_t dim = call.dim("dim");
  const Size extent = call.shape_of(0).at(dim);
  if (call.has("index")) {
    call.require().positions(call.operand("index", DType::i64), extent,
                             ops::Negative::from_the_end);
    return {dim, slice_end(call, "index", extent, 0), 1};
  }
  const int64_t step = call.integer("step");
  const Size start = slice_end(call, "start", extent, 0);
  const Size end = slice_end(call, "end", extent, extent);
  return {dim, start, ceil_quotient(max(end - start, 0), step), step};
}

TensorId guarded_slice(Builder& b, TensorId x, const ops::Stride& stride) {
  const Shape from = b.shape(x);
  const Shape shape = ops::replaced(from, stride.dim, stride.count);
  if (shape == from && stride.start == 0 && stride.step == 1) return x;
  return b.map(shape, [&](const Indices& at) {
    const Index place = stride.start + (at[stride.dim] * stride.step);
    return b.graph().at(x, ops::replaced(at, stride.dim, place),
                        Predicate::inside(place, from[stride.dim]));
  });
}

std::vector<TensorId> counted_split(Call& call) {
  const size_t dim = call.dim("dim");
  const Size extent = call.shape_of(0).at(dim);
  std::vector<TensorId> parts;
  Size start = 0;
  for (const Argument& given : call.leaves("split_sizes")) {
    const Size size = size_of_part(call, given, extent);
    parts.push_back(guarded_slice(call.builder(), call.tensor(0), {dim, start, max(size, 0)}));
    start = start + size;
    // One count in the place of a growing sum keeps the proofs short.
    if (start.terms().size() > 2) {
      require_at_most(call, start, extent, "the sizes of a split add up to too much");
      start = ops::measure(call.builder(), index_value(start), 0, largest(extent));
    }
  }
  ops::require_equal(call.builder(), start, extent);
  return parts;
}

ops::TopK counted_top_k(Call& call, bool largest) {
  Builder& b = call.builder();
  const size_t dim = call.dim("dim");
  const Size extent = call.shape_of(0).at(dim);
  if (!call.has("k")) return ops::top_k(b, call.tensor(0), dim, extent, largest);
  call.require().between(call.operand("k", DType::i64), 0, extent + 1, "the k of topk");
  const Size count = call.is_tensor("k") ? slice_end(call, "k", extent, 0) : call.size("k");
  if (count.never_negative() && (extent - count).never_negative())
    return ops::top_k(b, call.tensor(0), dim, count, largest);
  const ops::TopK all = ops::top_k(b, call.tensor(0), dim, extent, largest);
  const ops::Stride first{dim, 0, max(count, 0)};
  return {guarded_slice(b, all.values, first), guarded_slice(b, all.positions, first)};
}

Results with_equal_sizes(Builder& b, const std::vector<TensorId*>& operands,
                         const std::function<Results()>& build) {
  for (size_t tries = 0;; ++tries) {
    try {
      return build();
    } catch (const ops::ShapeError& error) {
      if (!error.unequal || tries == kMaxRank + operands.size()) throw;
      const auto& [found, expected] = *error.unequal;
      if (!equate_counts(b, operands, found, expected) &&
          !equate_counts(b, operands, expected, found))
        throw;
    }
  }
}

}  // namespace sunward::traced
