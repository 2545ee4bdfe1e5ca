#include "sunward/compiler/lower/register_life.h"

#include <algorithm>
#include <set>
#include <utility>

#include "sunward/compiler/lower/loops.h"
#include "sunward/compiler/lower/strip_mine.h"

namespace sunward::tile {
namespace {

/// The target comes first.
std::vector<Expr> accesses_of(const Operation& operation) {
  std::vector<Expr> accesses = loads_in(operation.value);
  accesses.insert(accesses.begin(), operation.target);
  return accesses;
}

bool mentions(const Statement& statement, const std::set<BufferId>& buffers) {
  return std::ranges::any_of(operations_in({statement}), [&](const Operation& operation) {
    return std::ranges::any_of(accesses_of(operation), [&](const Expr& access) {
      return buffers.contains(access->source);
    });
  });
}

/// An access to memory, by where its first lane is and how far the others follow.
struct Sweep {
  BufferId buffer = 0;
  Index start;
  Index step;
  bool writes = false;
};

/// Whether no lane of one meets another lane of the other.
bool keep_to_their_lanes(const Sweep& a, const Sweep& b, int64_t columns) {
  if (a.buffer != b.buffer || !(a.writes || b.writes)) return true;
  const Index gap = a.start - b.start;
  if (a.step != b.step || a.step == 0 || !gap.is_constant()) return false;
  return gap == 0 ||
         (a.step.is_constant() && std::abs(gap.value()) >= std::abs(a.step.value()) * columns);
}

class ColumnCheck {
 public:
  ColumnCheck(const Kernel& kernel, Block life) : kernel_(kernel) {
    for_each_statement(life, [&](Statement& statement) {
      if (const auto* loop = std::get_if<For>(&statement)) variables_.push_back(loop->variable);
      if (const auto* alloc = std::get_if<Alloc>(&statement)) {
        independent_ &= allocates_vectors(kernel, statement);
        vectors_.insert(alloc->buffer);
      }
      if (const auto* operation = std::get_if<Operation>(&statement)) add(*operation);
      independent_ &= !std::holds_alternative<Sort>(statement);
    });
  }

  std::optional<Size> columns() const {
    if (!independent_ || stored_.empty()) return std::nullopt;
    int64_t most = 0;
    for (const Size& extent : stored_) most = std::max(most, largest(extent));
    for (auto a = sweeps_.begin(); a != sweeps_.end(); ++a) {
      const auto apart = [&](const Sweep& b) { return keep_to_their_lanes(*a, b, most); };
      if (!std::all_of(a, sweeps_.end(), apart)) return std::nullopt;
    }
    const Size& first = stored_[0];
    const bool agree = std::ranges::count(stored_, first) == std::ssize(stored_) &&
                       std::ranges::none_of(variables_, [&](auto& own) { return first.uses(own); });
    return agree ? first : most;
  }

 private:
  void add(const Operation& operation) {
    const Axis* lane = vector_axis(operation.axes);
    if (lane == nullptr || !runs_on_lanes(kernel_, operation, *lane)) {
      independent_ = false;
      return;
    }
    if (!vectors_.contains(operation.target->source)) stored_.push_back(lane->extent);
    bool writes = true;
    for (const Expr& access : accesses_of(operation))
      add(access, *lane, std::exchange(writes, false));
  }

  void add(const Expr& access, const Axis& lane, bool writes) {
    const Index offset = flatten(access->indices, kernel_.buffers[access->source].shape);
    const Index step = offset.step_of(lane.name).value_or(0);
    if (vectors_.contains(access->source)) {
      independent_ &= step == 1 && access->indices.back().substitute({{lane.name, 0}}) == 0;
    } else {
      sweeps_.push_back({access->source, offset.substitute({{lane.name, 0}}), step, writes});
    }
  }

  const Kernel& kernel_;
  bool independent_ = true;
  std::set<BufferId> vectors_;
  std::vector<std::string> variables_;
  std::vector<Size> stored_;  ///< The widths of the stores to memory.
  std::vector<Sweep> sweeps_;
};

}  // namespace

bool allocates_vectors(const Kernel& kernel, const Statement& statement) {
  const auto* alloc = std::get_if<Alloc>(&statement);
  if (alloc == nullptr) return false;
  const Buffer& buffer = kernel.buffers[alloc->buffer];
  return buffer.scope == Scope::registers && !buffer.shape.empty() && buffer.shape.back() != 1;
}

size_t life_length(const Kernel& kernel, std::span<const Statement> statements) {
  std::set<BufferId> live{std::get<Alloc>(statements[0]).buffer};
  size_t length = 1;
  for (size_t next = 1; next < statements.size(); ++next) {
    if (!mentions(statements[next], live)) continue;
    for (; length <= next; ++length) {
      if (allocates_vectors(kernel, statements[length]))
        live.insert(std::get<Alloc>(statements[length]).buffer);
    }
  }
  return length;
}

std::optional<Size> independent_columns(const Kernel& kernel, Block life) {
  return ColumnCheck(kernel, std::move(life)).columns();
}

std::vector<Operation> operations_in(Block block) {
  std::vector<Operation> operations;
  for_each_statement(block, [&](Statement& statement) {
    if (const auto* operation = std::get_if<Operation>(&statement))
      operations.push_back(*operation);
  });
  return operations;
}

}  // namespace sunward::tile
