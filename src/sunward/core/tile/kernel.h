#pragma once

#include <array>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "sunward/core/graph/expr.h"
#include "sunward/core/tile/invariants.h"

// The tile IR. Schedules write it, lowering rewrites it, and targets print it. The comment on each
// statement shows its `.tile` syntax.

namespace sunward::tile {

/// A place in Kernel::buffers.
using BufferId = SourceId;

/// On a device every buffer starts at a multiple of this many bytes, which is also the widest
/// access.
constexpr int64_t kDeviceAlignment = 16;
constexpr int64_t kWarp = 32;
constexpr int64_t kWarpgroup = 4 * kWarp;
/// The elements of f32 in a cache line.
constexpr int64_t kLine = 16;

enum class Scope : uint8_t {
  input,      ///< A parameter that is only read.
  output,     ///< A parameter that is written, and may be read back by the same task.
  local,      ///< A task's own memory.
  shared,     ///< The same, but on the chip: CUDA's shared memory, and OpenCL's local.
  registers,  ///< Indexed by constants and the vector axis, once lowered. Rows start a new vector.
};

/// Dense and row-major.
struct Buffer {
  std::string name;
  DType type = DType::f32;
  Shape shape;
  Scope scope = Scope::input;
  bool is_preloaded = false;  ///< `inout`: an output that holds values from the start.
  bool is_streamed = false;   ///< Set by lowering: fetch it ahead, or store past the caches.
  bool is_swizzled = false;   ///< `in shared swizzled`: see warpgroup.h.

  bool is_parameter() const { return scope <= Scope::output; }
  /// Whether indices may read it, which know it by its name.
  bool can_be_table() const {
    return scope == Scope::input && (type == DType::i32 || type == DType::i64) &&
           product(shape).range().min > 0;
  }
};

struct Statement;
using Block = std::vector<Statement>;

/// `alloc acc: f32[6, 64] in registers`. It holds nothing yet, and lives to the end of the block.
struct Alloc {
  BufferId buffer = 0;
};

/// `for k in 2..min(n, 9):` or `unrolled for ...`. `begin` is never negative.
struct For {
  std::string variable;
  Index begin;
  Index end;
  bool unrolled = false;
  Block body;

  Index index() const { return Index::axis(variable, end.range().max); }
};

/// `if i - 1 >= 0:`, with an optional `else:`.
struct If {
  Predicate condition;
  Block then;
  Block otherwise;
};

enum class Mode : uint8_t { serial, unrolled, vector, spread, dot };

/// `k < 64`, `m < 6 unrolled` or `n < 64 vector`. An unrolled axis has a fixed extent.
/// The points of the `spread` axes, counted in row-major order, are dealt to the threads in turn.
/// `d < 4 dot`, as the last axis of a sum of narrow products, is one step of it: see dot_product.h.
struct TileAxis {
  Axis axis;
  Mode mode = Mode::serial;
};
using TileAxes = std::vector<TileAxis>;

/// One operation on a whole tile, with at most one vector axis:
///
///     map (m < 6, n < 64 vector): y[64 * m + n] = max(acc[m, n], 0.0)
///     copy (k < 32, n < 64 vector): panel[k, n] = x[k + 32 * n]
///     reduce max (m < 6) over (k < 128 vector) where k - 1 >= 0: top[m] <- x[128 * m + k]
///     mma (m < 6 unrolled, n < 64 vector) over (r < 3, k < 192): acc[m, n] <- x[...] * w[...]
///
/// A reduction joins `value` to what the target already holds, in any order. `copy` is a map of one
/// load and `mma` a sum of a product; both are found from the form, not declared. Once lowered, an
/// operation has no axis, or only a vector axis that fits one register.
struct Operation {
  TileAxes axes;
  TileAxes reduce_axes;
  std::optional<Reducer> reducer;
  Predicate domain;  ///< Points outside it do nothing.
  Expr target;       ///< A load without a guard, naming the element that is written.
  Expr value;
  std::vector<Expr> prefetches;  ///< `... prefetch w[k + 4096]`: Prefetch statements in its loops.
  /// `async copy ...`, into shared memory. It may land at any time up to the `wait` for it.
  bool asynchronous = false;
  /// `distinct map ...`: the caller promises that no two of its points, in any task, take the same
  /// position from the data. The prover assumes that.
  bool is_distinct = false;
  std::vector<Assertion> assertions;  ///< `... assert a.depth == b.depth`, at every point.
  int line = 0;                       ///< In the file that it was read from.
};

/// Whether it is an `mma`.
inline bool is_product(const Operation& operation) {
  return operation.reducer == Reducer::sum && operation.value->is(Op::mul);
}

/// `prefetch w[k + 4096]`. A hint that has no effect on results, and may lie outside the buffer.
struct Prefetch {
  Expr element;
};

/// `sort order by keys`, with an optional `descending`. Fills the one-dimensional i64 buffer with
/// the positions that put `keys` in order, stably and with NaN largest. A shorter one gets the
/// first of those, without a whole sort: top-k.
struct Sort {
  BufferId order = 0;
  BufferId keys = 0;
  bool descending = false;
  int line = 0;
};

/// What a task's threads do together. All must reach it. An element of registers here stands for a
/// run that starts with it, and fragments are laid out as in the PTX manual.
struct Collective {
  enum class Kind : uint8_t {
    /// `barrier`: what any thread wrote before it, all can read after it.
    barrier,
    /// `commit`: makes a batch of the thread's asynchronous copies since the last one.
    commit,
    /// `wait 1`: until no more than `count` of the thread's batches are under way.
    wait,
    /// `join max top[0] among 32`: gives each thread of a run of `count`, which is a power of two,
    /// the reducer over the run's values of that register.
    join,
    /// `load_fragments a[0], x[r, c]`: a warp loads four 8x8 matrices of 16-bit elements from
    /// shared memory, each thread naming one row.
    load_fragments,
    load_transposed_fragments,
    /// `mma_fragments upper[0], lower[0], a[0], b[0]`: a warp adds a product to a 16x8 tile of f32.
    /// Its depth is 16 for f16 and bf16, and 8 for f32, which is rounded to TF32. For i8 it is 32,
    /// and the sums are i32.
    mma_fragments,
    /// `mma_warpgroup upper[0], lower[0], a[r, c], transposed b[0, r, 0] columns 128`: four warps
    /// add a product to a tile of 64 by `count`. See warpgroup.h.
    mma_warpgroup,
  };

  Kind kind = Kind::barrier;
  std::vector<Expr> elements;
  int64_t count = 0;
  Reducer reducer = Reducer::sum;
  int line = 0;
  Predicate arrivals;                ///< After `lockstep`: the threads that reach it.
  std::array<bool, 2> transposed{};  ///< A warpgroup's left and right operand.
};

/// In the order of Collective::Kind.
constexpr std::array<std::string_view, 8> kCollectiveNames{
    "barrier",       "commit",       "wait", "join", "load_fragments", "load_transposed_fragments",
    "mma_fragments", "mma_warpgroup"};

struct Statement : std::variant<Alloc, For, If, Operation, Prefetch, Sort, Collective> {
  using variant::variant;
};

/// `size n in 1..512`, before the kernel: a number that the caller gives.
struct SizeParameter {
  std::string name;
  Range range;
};

///     kernel (x: f32[4096], out y: f32[4096]):
///       grid (i < 4, j < 2):
///         ...
///
/// Each point of the grid is a task. Tasks run in any order, or at once. After `threads 256`, each
/// is run by that many threads, which have their own registers and their number in `thread`.
struct Kernel {
  std::vector<Buffer> buffers;  ///< The parameters come first.
  Axes grid;
  Block body;
  std::vector<SizeParameter>
      sizes;  ///< Only parameters, and no other buffers, have them in their shapes.
  int64_t threads = 1;
  int64_t lmul = 1;  ///< `lmul 4`: how many RISC-V registers make one vector.
  Invariants invariants;
  /// `schedule rows=6`: what generated it, and so how its weights are packed.
  std::map<std::string, int64_t> schedule;

  size_t parameter_count() const;
  Size task_count() const { return product(extents_of(grid)); }
};

inline Index thread_of(int64_t threads) { return Index::axis("thread", threads); }

/// A statement without axes: `map (): target = value`.
Operation store(const Expr& target, const Expr& value);

/// Applies `change` to the operation's target, value and prefetches.
Operation map_expressions(Operation operation, const std::function<Expr(const Expr&)>& change);
/// Replaces variables. What that decides goes away: dead branches, empty loops and domains.
Block substitute(const Block& block, const Substitution& values);
/// The kernel for these values of all its sizes.
Kernel specialize(Kernel kernel, const Substitution& sizes);
/// Visits every statement, outer ones first.
void for_each_statement(Block& block, const std::function<void(Statement&)>& visit);
void for_each_operation(const Block& block, const std::function<void(const Operation&)>& visit);
/// Visits the loops' bounds, the conditions, the extents, and every index of an expression.
void for_each_index(const Block& block, const std::function<void(const Index&)>& visit);
/// The tables that those read, by name, each with the range of a lookup.
std::map<std::string, Range> tables_in(const Block& block);
/// Gives every lookup of the kernel the top of its range.
Substitution tables_at_most(const Kernel& kernel);
/// Puts the block that `change` gives in the place of each statement that it gives one for.
Block replace_statements(Block block,
                         const std::function<std::optional<Block>(const Statement&)>& change);
/// `body`, where the condition holds.
Block only_if(const Predicate& condition, Block body);
/// Applies `change` to every expression of the operations and collectives.
void map_expressions(Block& block, const std::function<Expr(const Expr&)>& change);
void append(Block& block, Block more);

}  // namespace sunward::tile
