#pragma once

#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "sunward/array.h"
#include "sunward/core/tile/kernel.h"
#include "sunward/error.h"

namespace sunward::tile {

/// Runs a kernel one element at a time, lowered or not, and writes into the output arguments. Each
/// argument has its parameter's type and number of elements. Floats are rounded only when stored.
///
/// A KernelFault names the first access outside a buffer, use of an element that this task has
/// not written, or element to which two tasks give different values. An indirect index outside
/// its dimension is an InputError.
void run_kernel(const Kernel& kernel, const std::vector<Array>& arguments);

/// The variables of the grid, the loops and the operation, outermost first.
using Iteration = std::vector<std::pair<std::string, int64_t>>;

class KernelFault : public VerificationError {
 public:
  enum class Kind : uint8_t { outside, unwritten, overwritten, other };

  KernelFault(Kind fault, std::string deed, int at_line, Iteration at);

  Kind kind;
  std::string cause;  ///< What the kernel does, such as "touches x[8], outside [8]".
  int line;
  Iteration iteration;
};

/// Where the interpreter stands.
class Position {
 public:
  Position() = default;
  Position(const Position&) = delete;
  Position& operator=(const Position&) = delete;
  virtual ~Position() = default;

  virtual int64_t value_of(const Index& index) const = 0;
  virtual Iteration iteration() const = 0;
  /// Those of the iteration alone.
  virtual std::span<const int64_t> values() const = 0;
};

/// One element that a point reads.
struct Touch {
  /// A `flag` only says whether a store happens, so its labels do not reach the result.
  enum class Side : uint8_t { neither, left, right, flag };

  BufferId buffer = 0;
  int64_t offset = 0;
  Side side = Side::neither;  ///< In an `mma`.
};

/// Whether it is `target = select(flag[0], value, target)`, with one boolean for all its points.
bool is_flagged_store(const Operation& operation);

/// Follows a run. It may end it by throwing.
class Watcher {
 public:
  Watcher() = default;
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  virtual ~Watcher() = default;

  /// At every turn of a loop or an axis.
  virtual void step() = 0;
  /// Before the store. `reads` leaves out a reduction's target, and what a test of indices does not
  /// choose.
  virtual void point(const Operation& operation, int64_t target, std::span<const Touch> reads,
                     const Position& position) = 0;
  virtual void collective(const Collective& collective, const Position& position) = 0;
  virtual void sort(const Sort& sort) = 0;
};

/// Runs tasks one by one, in the caller's order. Both branches of a select on data count as used.
class WatchedRun {
 public:
  WatchedRun(const Kernel& kernel, const std::vector<Array>& arguments, Watcher& watcher);

  /// Tasks are numbered in row-major order of the grid.
  void run_task(int64_t task) const { run_task_(task); }

 private:
  std::function<void(int64_t)> run_task_;
};

}  // namespace sunward::tile
