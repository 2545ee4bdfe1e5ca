#include "sunward/core/graph/interpreter/index_lanes.h"

#include <algorithm>

#include "sunward/core/base/integers.h"
#include "sunward/error.h"

namespace sunward::interpreter {
namespace {

using Step = FlatIndices::Step;

void lanes_changed(IndexLanes::Column& column) {
  Range spread;
  if (!column.lanes.empty()) spread = {column.lanes[0], column.lanes[0]};
  for (const int64_t part : column.lanes) {
    spread = {std::min(spread.min, part), std::max(spread.max, part)};
  }
  column.spread = spread;
  column.stale = true;
}

/// Replaces each part by the quotient or the remainder of `residue + part`.
void divide_lanes(std::vector<int64_t>& parts, int64_t residue, int64_t divisor, bool is_quotient) {
  // Neighbours mostly share a quotient, which saves dividing.
  int64_t quotient = 0;
  for (int64_t& part : parts) {
    const int64_t dividend = wrapping_add(residue, part);
    int64_t remainder = wrapping_add(dividend, wrapping_multiply(quotient, -divisor));
    if (remainder < 0 || remainder >= divisor) {
      quotient = floor_div(dividend, divisor);
      remainder = floor_mod(dividend, divisor);
    }
    part = is_quotient ? quotient : remainder;
  }
}

}  // namespace

FlatIndices::Slot IndexLanes::add(const Index& index) {
  const FlatIndices::Slot slot = flat_.add(index);
  columns_.resize(flat_.steps().size());
  return slot;
}

void IndexLanes::place_lanes(size_t first, std::span<const int64_t> dims,
                             std::span<const int64_t> offsets) {
  std::vector<int64_t> rest(offsets.begin(), offsets.end());
  for (size_t d = dims.size(); d-- > 0;) {
    Column& axis = columns_[first + d];
    const int64_t extent = dims[d];
    if (extent <= 1) continue;
    axis.lanes.resize(rest.size());
    for (size_t i = 0; i < rest.size(); ++i) {
      const int64_t outer = rest[i] < extent ? 0 : rest[i] / extent;
      axis.lanes[i] = rest[i] - (outer * extent);
      rest[i] = outer;
    }
    lanes_changed(axis);
  }
}

void IndexLanes::update() {
  for (size_t slot = 0; slot < columns_.size(); ++slot) {
    const Step& step = flat_.steps()[slot];
    switch (step.kind) {
      case Step::Kind::axis: break;
      case Step::Kind::sum: update_sum(step, columns_[slot]); break;
      case Step::Kind::quotient:
      case Step::Kind::remainder: update_division(step, columns_[slot]); break;
      case Step::Kind::product:
      case Step::Kind::minimum: update_pair(step, columns_[slot]); break;
      case Step::Kind::lookup: update_lookup(step, columns_[slot]); break;
      case Step::Kind::exclusive_or: throw Error("a swizzle stands outside a kernel");
    }
  }
  for (Column& column : columns_) column.stale = false;
}

void IndexLanes::update_sum(const Step& step, Column& result) const {
  bool stale = false;
  result.base = step.constant;
  for (const auto& [slot, coefficient] : step.operands) {
    result.base = wrapping_add(result.base, wrapping_multiply(coefficient, columns_[slot].base));
    stale |= columns_[slot].stale;
  }
  if (!stale) return;
  result.lanes.clear();
  for (const auto [slot, coefficient] : step.operands) {
    const std::vector<int64_t>& parts = columns_[slot].lanes;
    if (!parts.empty()) result.lanes.resize(parts.size());
    for (size_t i = 0; i < parts.size(); ++i) {
      result.lanes[i] = wrapping_add(result.lanes[i], wrapping_multiply(coefficient, parts[i]));
    }
  }
  lanes_changed(result);
}

// With base = q * d + r: (base + part) / d is q + (r + part) / d, so the lanes depend on r alone,
// and not even on that while no r + part reaches d.
void IndexLanes::update_division(const Step& step, Column& result) const {
  const Column& a = columns_[step.operands[0].slot];
  const int64_t divisor = step.constant;
  const int64_t residue = floor_mod(a.base, divisor);
  const bool is_quotient = step.kind == Step::Kind::quotient;
  const bool carries = a.spread.min < -residue || a.spread.max >= divisor - residue;
  const int64_t kept_residue = carries ? 0 : residue;
  result.base = is_quotient ? floor_div(a.base, divisor) : kept_residue;
  const int64_t key = carries ? residue : -1;
  if (!a.stale && result.made_for.min == key) return;
  result.made_for.min = key;
  result.lanes = a.lanes;
  if (carries) {
    divide_lanes(result.lanes, residue, divisor, is_quotient);
  } else if (is_quotient) {
    result.lanes.clear();
  }
  lanes_changed(result);
}

void IndexLanes::update_lookup(const Step& step, Column& result) const {
  const Column& offset = columns_[step.operands[0].slot];
  const auto value = [&](int64_t lane) {
    return looked_up(*step.table, offset.at(lane), step.range);
  };
  result.base = offset.lanes.empty() ? value(0) : 0;
  if (!offset.stale && (offset.lanes.empty() || result.made_for.min == offset.base)) return;
  result.made_for.min = offset.base;
  result.lanes.resize(offset.lanes.size());
  for (int64_t i = 0; i < std::ssize(result.lanes); ++i) result.lanes[i] = value(i);
  lanes_changed(result);
}

void IndexLanes::update_pair(const Step& step, Column& result) const {
  const Column& a = columns_[step.operands[0].slot];
  const Column& b = columns_[step.operands[1].slot];
  const auto join = [&](int64_t x, int64_t y) {
    return step.kind == Step::Kind::product ? wrapping_multiply(x, y) : std::min(x, y);
  };
  const int64_t width = std::max(std::ssize(a.lanes), std::ssize(b.lanes));
  result.base = width == 0 ? join(a.base, b.base) : 0;
  const bool moved = result.made_for.min != a.base || result.made_for.max != b.base;
  if (!a.stale && !b.stale && (width == 0 || !moved)) return;
  result.made_for = {a.base, b.base};
  result.lanes.resize(width);
  for (int64_t i = 0; i < width; ++i) result.lanes[i] = join(a.at(i), b.at(i));
  lanes_changed(result);
}

}  // namespace sunward::interpreter
