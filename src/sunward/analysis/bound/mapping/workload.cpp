#include "sunward/analysis/bound/mapping/workload.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "sunward/analysis/bound/footprint.h"
#include "sunward/error.h"

namespace sunward::mapping {
namespace {

/// Whether both give each tile of `axis` the same part of their tensor.
bool index_alike(const Operand& a, const Operand& b, int axis) {
  const Subscript alone{{{axis, 1}}};
  const auto place = [&](const Operand& operand) {
    return std::ranges::find(operand.subscripts, alone) - operand.subscripts.begin();
  };
  return place(a) < std::ssize(a.subscripts) && place(a) == place(b) &&
         place(b) < std::ssize(b.subscripts);
}

}  // namespace

int64_t Subscript::values(const PerAxis& extents) const {
  if (terms.empty()) return 1;
  if (terms.size() == 1) return extents[terms[0].axis];
  std::array<bound::Steps, kMaxAxes> steps;
  for (size_t i = 0; i < terms.size(); ++i) steps[i] = {terms[i].stride, extents[terms[i].axis]};
  return bound::count_sums({steps.data(), terms.size()});
}

int64_t Operand::bytes(const PerAxis& extents) const {
  int64_t total = size_of(type);
  for (const Subscript& subscript : subscripts) total *= subscript.values(extents);
  return total;
}

int Workload::axis(std::string_view name) const {
  const auto found = std::ranges::find(axes, name);
  if (found != axes.end()) return static_cast<int>(found - axes.begin());
  throw InputError("{} is not an axis; the einsum has {}", quote(name), fmt::join(axes, ", "));
}

std::bitset<kMaxOperands> Workload::uses_of(std::string_view tensor) const {
  std::bitset<kMaxOperands> uses;
  std::set<std::string> names;
  for (size_t i = 0; i < operands.size(); ++i) {
    uses[i] = operands[i].tensor == tensor;
    names.insert(operands[i].tensor);
  }
  if (uses.any()) return uses;
  throw InputError("{} is not a tensor; the einsum has {}", quote(tensor), fmt::join(names, ", "));
}

int64_t Workload::points(const AxisSet& among, const PerAxis& extents) const {
  int64_t total = 1;
  for (int axis = 0; axis < axis_count(); ++axis) total *= among[axis] ? extents[axis] : 1;
  return total;
}

double Workload::flops(const PerAxis& extents) const {
  double total = 0;
  for (const Statement& statement : statements)
    total += static_cast<double>(points(statement.axes, extents)) * statement.flops_per_point;
  return total;
}

AxisSet Workload::shareable_axes() const {
  AxisSet shared = ~AxisSet();
  for (const Statement& statement : statements) shared &= statement.axes;
  for (const Operand& made : operands) {
    if (!made.is_intermediate || !made.is_written) continue;
    for (const Operand& used : operands) {
      for (int axis = 0; used.tensor == made.tensor && axis < axis_count(); ++axis)
        shared[axis] = shared[axis] && index_alike(made, used, axis);
    }
  }
  return shared;
}

Workload workload_of(std::string_view einsum, const std::vector<int64_t>& sizes, DType type) {
  Workload workload;
  add_statement(workload, einsum);
  if (sizes.size() != workload.axes.size())
    throw InputError("{} needs {} sizes", quote(einsum), workload.axes.size());
  std::ranges::copy(sizes, workload.sizes.begin());
  for (Operand& operand : workload.operands) operand.type = type;
  return workload;
}

}  // namespace sunward::mapping
