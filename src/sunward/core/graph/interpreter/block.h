#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "sunward/core/graph/interpreter/index_lanes.h"
#include "sunward/core/graph/interpreter/tensor_source.h"

namespace sunward::interpreter {

class Shaker;

struct Context {
  const Graph* graph = nullptr;
  TensorSource* source = nullptr;
  Precision precision = Precision::fp64;
  Shaker* shaker = nullptr;  ///< Set for a shaken run.
};

/// `value` rounded to `type`, if that is a float.
inline Scalar rounded(Scalar value, DType type) {
  if (type == DType::f32) return {.real = static_cast<float>(value.real)};
  return is_float(type) ? convert(value, type, type) : value;
}

/// Which lanes of a block are on.
class Mask {
 public:
  bool all() const { return off_.empty(); }
  bool on(int64_t lane) const { return off_.empty() || off_[lane] == 0; }
  void reset() { off_.clear(); }
  /// Switches off the lanes, of `count`, in which `index` is negative.
  void require(const IndexLanes::Column& index, int64_t count);

 private:
  std::vector<uint8_t> off_;
};

/// Evaluates expressions at a block of points, one operation after another.
class Block {
 public:
  Block(const Context& context, const Axes& axes, const std::vector<Expr>& expressions,
        const Predicate& domain = {});

  /// Where the caller puts the points.
  IndexLanes& indices() { return indices_; }
  void evaluate(int64_t count);

  /// The lanes inside the domain. The values of the others mean nothing.
  const Mask& live() const { return live_; }
  std::span<const Scalar> values(size_t expression = 0) const;
  /// The shaker, if this run has one and the values depend on the inputs.
  Shaker* shaker() const { return steps_[results_[0]].varies ? context_.shaker : nullptr; }

 private:
  struct Step {
    Expr expr;
    std::vector<size_t> operands;
    std::vector<FlatIndices::Slot> guard;
    FlatIndices::Slot index = 0;            ///< An index's value, or a load's direct offset.
    const StridedValues* stored = nullptr;  ///< What a load reads, if it is in memory.
    Dims dims;
    Dims strides;
    std::vector<Scalar> values;
    bool varies = false;  ///< With the inputs. It is known only in a shaken run.
  };

  FlatIndices::Slot add(const Index& index);
  std::vector<FlatIndices::Slot> add(const Predicate& predicate);
  void prepare_load(Step& step);
  void evaluate(Step& step);
  void shake(Step& step);
  void evaluate_apply(Step& step);
  void evaluate_load(Step& step);
  void narrow_to_guard(const Step& step);
  int64_t indirect_offset(const Step& step, int64_t lane) const;
  const Scalar* operand(const Step& step, size_t i) const;

  Context context_;
  IndexLanes indices_;
  Substitution tables_;  ///< Those that have been read.
  std::vector<FlatIndices::Slot> domain_;
  std::vector<Step> steps_;
  std::vector<size_t> results_;
  int64_t count_ = 0;
  Mask live_;
  Mask guarded_;
  std::vector<int64_t> offsets_;
};

/// Takes a Block over all points of the axes from `first` on, in row-major order.
class Sweep {
 public:
  Sweep(const Context& context, const Axes& axes, size_t first,
        const std::vector<Expr>& expressions, const Predicate& domain = {});

  int64_t block_count() const { return block_count_; }
  /// Sets the axes before `first` to the point at this row-major offset.
  void move_to(int64_t offset);
  /// Evaluates a block, and returns the row-major offset of its first lane in the sweep.
  int64_t evaluate(int64_t number);
  const Block& block() const { return block_; }

 private:
  void set_bases(size_t begin, size_t end, int64_t offset);

  Block block_;
  Dims dims_;
  size_t first_;
  // A block holds `rows_` values of the axis `split_`, each with all points of the later axes.
  size_t split_ = 0;
  int64_t row_size_ = 1;
  int64_t rows_ = 1;
  int64_t blocks_per_split_ = 1;
  int64_t block_count_ = 1;
};

/// Reads a whole table. Throws InputError for a value outside its range.
Substitution::value_type read_table(const Context& context, TensorId id);

/// `position`, if it is inside the dimension. Else an InputError.
int64_t checked_position(const Graph& graph, TensorId tensor, size_t dim, int64_t extent,
                         int64_t position);

}  // namespace sunward::interpreter
