#pragma once

#include "sunward/systems/tables/operators/conjunction.h"

namespace sunward::tables {

/// A stage of a pipeline. Threads call it at once, each with its own batches.
class Step {
 public:
  explicit Step(Operator& own) : operator_(own) {}
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  virtual ~Step() = default;

  /// Takes a batch that is not empty.
  virtual void push(const Batch& batch, Worker& worker) = 0;
  /// A sink is told when a thread's morsel ends.
  virtual void end_morsel(Worker& /*worker*/) {}
  /// After all input, a join may give some of these rows of its own.
  virtual int64_t late_rows() const { return 0; }
  virtual void push_late(int64_t /*first*/, int64_t /*n*/, Worker& /*worker*/) {}
  /// The input column that an output column copies, if input rows may be dropped by it. Else -1.
  virtual int input_of(int /*column*/) const { return -1; }
  /// The same, but only if it is that very column, read at the rows that the input came with.
  virtual int carried_from(int column) const { return input_of(column); }
  /// Writes the variant and the statistics in the operator's report.
  virtual void describe() {}

 protected:
  void emit(const Batch& batch, Worker& worker);

  Operator& operator_;

 private:
  friend class Pipeline;
  Step* next_ = nullptr;
};

/// A table and the steps that its rows pass through, batch by batch, on their way to a sink.
class Pipeline {
 public:
  /// The table's rows or, with `order`, those rows of its only chunk.
  Pipeline(Context& context, Table table, const std::string& label,
           std::shared_ptr<Array<Row>> order = nullptr);
  /// The rows that `compute` makes of another pipeline, when they are first needed. Their first
  /// columns copy the `copied` columns of that one, or none where that is -1, and a row depends
  /// only on the input rows that agree with it there.
  Pipeline(Pipeline input, std::vector<Type> types, std::vector<int> copied,
           std::function<Table(Pipeline&)> compute);

  Context& context() const { return *context_; }
  const std::vector<Type>& types() const { return types_; }

  void add(std::unique_ptr<Step> step, std::vector<Type> types);
  void add_filter(const ExpressionPtr& predicate, const std::string& label);
  /// Computes only the outputs that are needed.
  void add_projection(const std::vector<ExpressionPtr>& outputs, const std::vector<bool>& needed,
                      const std::string& label);

  /// Whether a filter on the column could run where its values are read.
  bool takes_hint(int column) const { return source_of(column) >= 0; }
  /// Lets it drop, as early as it can, rows whose value in the column is null or not in the filter.
  void add_hint(int column, const std::shared_ptr<const KeyFilter>& filter);

  /// Whether it begins with rows that are yet to be computed.
  bool is_pending() const { return pending_ != nullptr; }
  /// The rows that its first table has. It computes nothing.
  int64_t rows_read() const;
  /// The rows that it gives, judged from a sample. If it is pending, the rows that go in.
  double estimate_rows();
  /// Runs a few rows into a sink, and gives how many of the source's each stands for. It must not
  /// be pending.
  double sample(Step& sink);
  bool looks_sorted(int column);
  /// The table that it gives, if it does nothing to it.
  const Table* as_table();
  /// The table that it starts from.
  const Table& source();
  /// The column of that table which this one reads with no change, or -1.
  int stored_column(int column) const;

  /// Stops handing out morsels once `is_full` says so.
  void run(Step& sink, const std::function<bool()>& is_full = nullptr);

 private:
  struct Pending {
    std::unique_ptr<Pipeline> input;
    std::vector<int> copied;
    std::function<Table(Pipeline&)> compute;
  };
  struct Morsel {
    const Chunk* chunk;
    int64_t first;
    int64_t rows;
  };

  void resolve();
  int source_of(int column) const;
  Operator& scan_operator();
  std::vector<Morsel> morsels(int64_t most_rows) const;
  Step& link(Step& sink);
  void scan(const Morsel& morsel, Step& first, Worker& worker);
  static void deliver(const Batch& batch, Operator& from, Step& to, Worker& worker);
  friend class Step;

  Context* context_;
  Table source_;
  std::string label_;
  std::shared_ptr<Array<Row>> order_;
  std::unique_ptr<Pending> pending_;
  Conjunction filter_;  ///< On the source's columns.
  Operator* scan_ = nullptr;
  std::vector<std::unique_ptr<Step>> steps_;
  std::vector<Type> types_;
};

}  // namespace sunward::tables
