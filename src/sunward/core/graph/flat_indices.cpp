#include "sunward/core/graph/flat_indices.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

#include "sunward/core/base/integers.h"
#include "sunward/error.h"

namespace sunward {
namespace {

using Step = FlatIndices::Step;

int64_t checked_multiply_add(int64_t a, int64_t b, int64_t c) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result)) {
    throw InputError("an index overflows 64 bits; use smaller sizes or coefficients");
  }
  return result;
}

int64_t value_of(const Step& step, const std::vector<int64_t>& slots) {
  const auto operand = [&](size_t i) { return slots[step.operands[i].slot]; };
  switch (step.kind) {
    case Step::Kind::product: return checked_multiply_add(operand(0), operand(1), 0);
    case Step::Kind::minimum: return std::min(operand(0), operand(1));
    case Step::Kind::exclusive_or: return operand(0) ^ operand(1);
    case Step::Kind::quotient: return floor_div(operand(0), step.constant);
    case Step::Kind::remainder: return floor_mod(operand(0), step.constant);
    case Step::Kind::lookup: return looked_up(*step.table, operand(0), step.range);
    default: break;
  }
  int64_t sum = step.constant;
  for (const auto& [slot, coefficient] : step.operands) {
    sum = checked_multiply_add(coefficient, slots[slot], sum);
  }
  return sum;
}

Range product_of(Range a, Range b) {
  const auto times = [](int64_t x, int64_t y) { return checked_multiply_add(x, y, 0); };
  const auto [low, high] = std::minmax(
      {times(a.min, b.min), times(a.min, b.max), times(a.max, b.min), times(a.max, b.max)});
  return {low, high};
}

Range remainder_of(Range a, int64_t divisor) {
  if (floor_div(a.min, divisor) != floor_div(a.max, divisor)) return {0, divisor - 1};
  return {floor_mod(a.min, divisor), floor_mod(a.max, divisor)};
}

/// The bits above those that vary in either range are fixed.
Range exclusive_or_of(Range a, Range b) {
  const int bits = std::bit_width(static_cast<uint64_t>((a.min ^ a.max) | (b.min ^ b.max)));
  if (bits == std::numeric_limits<uint64_t>::digits) {
    const int64_t most = 2 * std::max({a.max, b.max, -a.min, -b.min});
    return {-most, most};
  }
  const auto varying = static_cast<int64_t>((uint64_t{1} << bits) - 1);
  return {(a.min ^ b.min) & ~varying, (a.min ^ b.min) | varying};
}

Range range_of_lookup(const Step& step, Range offsets) {
  const int64_t value = looked_up(*step.table, offsets.min, step.range);
  return offsets.min == offsets.max ? Range{value, value} : step.range;
}

Range range_of(const Step& step, const std::vector<Range>& slots) {
  const auto operand = [&](size_t i) { return slots[step.operands[i].slot]; };
  switch (step.kind) {
    case Step::Kind::product: return product_of(operand(0), operand(1));
    case Step::Kind::minimum:
      return {std::min(operand(0).min, operand(1).min), std::min(operand(0).max, operand(1).max)};
    case Step::Kind::quotient:
      return {floor_div(operand(0).min, step.constant), floor_div(operand(0).max, step.constant)};
    case Step::Kind::exclusive_or: return exclusive_or_of(operand(0), operand(1));
    case Step::Kind::remainder: return remainder_of(operand(0), step.constant);
    case Step::Kind::lookup: return range_of_lookup(step, operand(0));
    default: break;
  }
  Range sum{step.constant, step.constant};
  for (const auto& [slot, coefficient] : step.operands) {
    const auto [low, high] = slots[slot];
    sum.min = checked_multiply_add(coefficient, coefficient > 0 ? low : high, sum.min);
    sum.max = checked_multiply_add(coefficient, coefficient > 0 ? high : low, sum.max);
  }
  return sum;
}

}  // namespace

FlatIndices::FlatIndices(const Axes& axes) {
  for (const Axis& axis : axes) atoms_[axis.name] = push({});
}

FlatIndices::Slot FlatIndices::push(Step step) {
  steps_.push_back(std::move(step));
  return steps_.size() - 1;
}

FlatIndices::Slot FlatIndices::add(const Index& index) {
  Step sum{.kind = Step::Kind::sum, .constant = index.constant_term()};
  for (const Index::Term& term : index.terms()) {
    Slot product = add(*term.factors.front());
    for (size_t i = 1; i < term.factors.size(); ++i) {
      product = push({Step::Kind::product, {{product}, {add(*term.factors[i])}}});
    }
    sum.operands.push_back({product, term.coefficient});
  }
  const bool is_atom =
      sum.constant == 0 && sum.operands.size() == 1 && sum.operands[0].coefficient == 1;
  return is_atom ? sum.operands[0].slot : push(std::move(sum));
}

FlatIndices::Slot FlatIndices::add(const Atom& atom) {
  if (const auto found = atoms_.find(atom.text); found != atoms_.end()) return found->second;
  if (atom.is_variable()) {
    throw InputError("the size {} has no value; fix it with --dim", quote(atom.text));
  }
  Step step{.operands = {{add(atom.left)}}};
  if (atom.kind == Atom::Kind::lookup) {
    if (!atom.table.values) throw InputError("{} depends on data that is not known", atom.text);
    step = {Step::Kind::lookup, step.operands, 0, atom.table.values, atom.range};
  } else if (atom.kind == Atom::Kind::minimum || atom.kind == Atom::Kind::exclusive_or) {
    step.kind = atom.kind == Atom::Kind::minimum ? Step::Kind::minimum : Step::Kind::exclusive_or;
    step.operands.push_back({add(atom.right)});
  } else {
    step.kind = atom.kind == Atom::Kind::quotient ? Step::Kind::quotient : Step::Kind::remainder;
    step.constant = atom.right.value();
  }
  return atoms_[atom.text] = push(std::move(step));
}

void FlatIndices::evaluate(std::vector<int64_t>& slots) const {
  slots.resize(steps_.size());
  for (Slot slot = 0; slot < steps_.size(); ++slot) {
    if (steps_[slot].kind != Step::Kind::axis) slots[slot] = value_of(steps_[slot], slots);
  }
}

void FlatIndices::evaluate(std::vector<Range>& slots) const {
  slots.resize(steps_.size());
  for (Slot slot = 0; slot < steps_.size(); ++slot) {
    if (steps_[slot].kind != Step::Kind::axis) slots[slot] = range_of(steps_[slot], slots);
  }
}

std::vector<CoupledAxes> couple_axes(const Axes& axes, const Indices& formulas) {
  // Each formula starts in a group of its own, and each axis merges the groups that use it.
  std::vector<size_t> group_of(formulas.size());
  std::iota(group_of.begin(), group_of.end(), 0);
  std::vector<std::optional<size_t>> first_user(axes.size());
  for (size_t a = 0; a < axes.size(); ++a) {
    for (size_t f = 0; f < formulas.size(); ++f) {
      if (!formulas[f].uses(axes[a].name)) continue;
      const size_t first = first_user[a].value_or(f);
      first_user[a] = first;
      std::ranges::replace(group_of, size_t{group_of[f]}, size_t{group_of[first]});
    }
  }
  std::vector<CoupledAxes> groups(formulas.size());
  for (size_t f = 0; f < formulas.size(); ++f) groups[group_of[f]].formulas.push_back(f);
  for (size_t a = 0; a < axes.size(); ++a) {
    if (const auto user = first_user[a]) groups[group_of[*user]].axes.push_back(axes[a]);
  }
  std::erase_if(groups, [](const CoupledAxes& group) { return group.formulas.empty(); });
  return groups;
}

}  // namespace sunward
