#include "sunward/systems/tables/operators/pipeline.h"

namespace sunward::tables {
namespace {

constexpr int64_t kMorselRows = 32 * kBatchRows;
/// A morsel's rows take positions from its number shifted by this.
constexpr int kPositionBits = 40;

class FilterStep : public Step {
 public:
  FilterStep(Context& context, const ExpressionPtr& predicate, const std::string& label)
      : Step(context.add_operator("filter", label)), terms_(context) {
    terms_.add(predicate);
  }

  void push(const Batch& batch, Worker& worker) override {
    emit(terms_.apply(batch, worker), worker);
  }
  int input_of(int column) const override { return column; }
  void describe() override { operator_.report.statistics = terms_.describe(); }

 private:
  Conjunction terms_;
};

class ProjectStep : public Step {
 public:
  /// An output that is not needed is null.
  ProjectStep(Context& context, Operator& own, std::vector<ExpressionPtr> outputs)
      : Step(own), outputs_(std::move(outputs)), fusion_(context, outputs_) {
    for (const ExpressionPtr& output : outputs_) columns_.push_back(output ? output->column : -1);
  }

  void push(const Batch& batch, Worker& worker) override {
    Evaluator evaluate(batch, worker.strings, worker.take_positions(batch.size()));
    fusion_.run(evaluate, worker);
    auto* computed = worker.scratch.make<Vector>(std::ssize(outputs_));
    for (size_t i = 0; i < outputs_.size(); ++i)
      computed[i] = outputs_[i] && columns_[i] < 0 ? evaluate(outputs_[i]) : Vector{};
    emit(batch.project(columns_, computed), worker);
  }
  int input_of(int column) const override { return columns_[column]; }
  void describe() override { fusion_.describe(); }

 private:
  std::vector<ExpressionPtr> outputs_;
  Fusion fusion_;
  std::vector<int> columns_;
};

class RowCounter : public Step {
 public:
  using Step::Step;

  void push(const Batch& batch, Worker& worker) override {
    rows += batch.size();
    worker.has_enough = rows > kMorselRows;  // A join may multiply even a sample without end.
  }

  int64_t rows = 0;
};

}  // namespace

void Step::emit(const Batch& batch, Worker& worker) {
  Pipeline::deliver(batch, operator_, *next_, worker);
}

void Pipeline::deliver(const Batch& batch, Operator& from, Step& to, Worker& worker) {
  if (batch.size() == 0) return;
  worker.tally(from).rows_out += batch.size();
  worker.tally(to.operator_).rows_in += batch.size();
  const Charge charge(worker, to.operator_);
  to.push(batch, worker);
}

Pipeline::Pipeline(Context& context, Table table, const std::string& label,
                   std::shared_ptr<Array<Row>> order)
    : context_(&context),
      source_(std::move(table)),
      label_(label),
      order_(std::move(order)),
      filter_(context),
      types_(source_.types) {}

Pipeline::Pipeline(Pipeline input, std::vector<Type> types, std::vector<int> copied,
                   std::function<Table(Pipeline&)> compute)
    : Pipeline(input.context(), Table{std::move(types)}, "") {
  pending_ = std::make_unique<Pending>(
      Pending{std::make_unique<Pipeline>(std::move(input)), std::move(copied), std::move(compute)});
}

void Pipeline::resolve() {
  if (const auto pending = std::move(pending_)) source_ = pending->compute(*pending->input);
}

Operator& Pipeline::scan_operator() {
  if (!scan_) scan_ = &context_->add_operator("scan", label_);
  return *scan_;
}

void Pipeline::add(std::unique_ptr<Step> step, std::vector<Type> types) {
  steps_.push_back(std::move(step));
  types_ = std::move(types);
}

void Pipeline::add_filter(const ExpressionPtr& predicate, const std::string& label) {
  if (!steps_.empty())
    return add(std::make_unique<FilterStep>(*context_, predicate, label), types_);
  filter_.add(predicate);
  label_ += (label_.empty() ? "where " : " where ") + label;
}

void Pipeline::add_projection(const std::vector<ExpressionPtr>& outputs,
                              const std::vector<bool>& needed, const std::string& label) {
  std::vector<ExpressionPtr> wanted;
  std::vector<Type> types;
  bool computes = false;
  for (size_t i = 0; i < outputs.size(); ++i) {
    wanted.push_back(needed[i] ? outputs[i] : nullptr);
    types.push_back(outputs[i]->type);
    computes |= needed[i] && !outputs[i]->is_column();
  }
  if (computes || pending_ || !steps_.empty() || !filter_.empty())
    return add(std::make_unique<ProjectStep>(
                   *context_, context_->add_operator(computes ? "compute" : "select", label),
                   std::move(wanted)),
               std::move(types));
  for (Chunk& chunk : source_.chunks) {
    std::vector<Column> columns;
    for (const ExpressionPtr& output : wanted)
      columns.push_back(output ? chunk.columns[output->column] : Column{});
    chunk.columns = std::move(columns);
  }
  source_.types = types_ = std::move(types);
}

int Pipeline::source_of(int column) const {
  for (auto step = steps_.rbegin(); step != steps_.rend() && column >= 0; ++step)
    column = (*step)->input_of(column);
  return column;
}

void Pipeline::add_hint(int column, const std::shared_ptr<const KeyFilter>& filter) {
  column = source_of(column);
  if (column < 0) return;
  if (pending_ && column < std::ssize(pending_->copied) && pending_->copied[column] >= 0)
    return pending_->input->add_hint(pending_->copied[column], filter);
  filter_.add(may_contain(tables::column(column, source_.types[column]), filter), true);
}

int64_t Pipeline::rows_read() const {
  return pending_ ? pending_->input->rows_read() : order_ ? order_->size() : source_.rows();
}

double Pipeline::estimate_rows() {
  if (pending_) return pending_->input->estimate_rows();
  if (steps_.empty() && filter_.empty()) return static_cast<double>(rows_read());
  RowCounter counter(context_->statistics());
  const double each = sample(counter);
  double estimate = (static_cast<double>(counter.rows) + 0.5) * each;
  for (const auto& step : steps_)
    estimate = std::max(estimate, static_cast<double>(step->late_rows()));
  return estimate;
}

double Pipeline::sample(Step& sink) {
  constexpr int64_t kPlaces = 16;
  constexpr int64_t kRowsAtEach = 256;
  const std::vector<Morsel> whole = morsels(std::max(kRowsAtEach, rows_read() / kPlaces));
  Step& first = link(sink);
  scan_operator();
  Worker& worker = context_->caller();
  const Charge charge(worker, context_->statistics());
  worker.is_sampling = true;
  worker.has_enough = false;
  int64_t sampled = 0;
  for (size_t i = 0; i < whole.size() && !worker.has_enough;
       i += (whole.size() + kPlaces - 1) / kPlaces) {
    const int64_t rows = std::min(whole[i].rows, kRowsAtEach);
    scan({whole[i].chunk, whole[i].first + (whole[i].rows - rows) / 2, rows}, first, worker);
    sampled += rows;
  }
  worker.is_sampling = false;
  return static_cast<double>(rows_read()) / static_cast<double>(std::max<int64_t>(sampled, 1));
}

bool Pipeline::looks_sorted(int column) {
  column = source_of(column);
  if (column < 0 || order_ || source_.chunks.empty()) return false;
  const Chunk& chunk = source_.chunks[source_.chunks.size() / 2];
  const int64_t n = std::min(chunk.rows, kBatchRows);
  const Arena::Scope scope(context_->caller().scratch);
  const Vector values = chunk.columns[column].read(0, nullptr, n, context_->caller().scratch);
  return values.lane == Lane::integer &&
         std::is_sorted(values.as<int64_t>(), values.as<int64_t>() + n);
}

const Table* Pipeline::as_table() {
  resolve();
  return steps_.empty() && filter_.empty() && !order_ ? &source_ : nullptr;
}

const Table& Pipeline::source() {
  resolve();
  return source_;
}

int Pipeline::stored_column(int column) const {
  for (auto step = steps_.rbegin(); step != steps_.rend() && column >= 0; ++step)
    column = (*step)->carried_from(column);
  return column;
}

std::vector<Pipeline::Morsel> Pipeline::morsels(int64_t most_rows) const {
  std::vector<Morsel> all;
  for (const Chunk& chunk : source_.chunks) {
    const int64_t rows = order_ ? order_->size() : chunk.rows;
    for (int64_t first = 0; first < rows; first += most_rows)
      all.push_back({&chunk, first, std::min(most_rows, rows - first)});
  }
  return all;
}

Step& Pipeline::link(Step& sink) {
  Step* next = &sink;
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step)
    (*step)->next_ = std::exchange(next, step->get());
  return *next;
}

/// Rows that pass the filter are saved up until they make a batch worth sending on.
void Pipeline::scan(const Morsel& morsel, Step& first, Worker& worker) {
  Arena& scratch = worker.scratch;
  const Arena::Scope morsel_scope(scratch);
  worker.chunk = morsel.chunk - source_.chunks.data();
  const int64_t base = order_ ? 0 : morsel.first;
  Row* saved = scratch.make<Row>(2 * kBatchRows);
  int64_t count = 0;
  const auto send_saved = [&] {
    const Arena::Scope scope(scratch);
    deliver({morsel.chunk->columns, {base, saved}, std::exchange(count, 0), scratch, worker.bytes},
            *scan_, first, worker);
  };
  for (int64_t done = 0; done < morsel.rows && !worker.has_enough; done += kBatchRows) {
    if (count >= kBatchRows / 2) send_saved();
    const Arena::Scope scope(scratch);
    const int64_t n = std::min(kBatchRows, morsel.rows - done);
    worker.tally(*scan_).rows_in += n;
    const Batch::Origin origin = order_ ? Batch::Origin{0, order_->data() + morsel.first + done}
                                        : Batch::Origin{base + done};
    const Batch block(morsel.chunk->columns, origin, n, scratch, worker.bytes);
    const Batch passed = filter_.empty() ? block : filter_.apply(block, worker);
    if (passed.size() >= kBatchRows / 2 || passed.size() == n || passed.width() == 0) {
      send_saved();
      deliver(passed, *scan_, first, worker);
    } else if (passed.size() > 0) {
      const Row* rows = passed.origin_of(0).rows;
      const auto skipped = static_cast<Row>(origin.first - base);
      for (int64_t i = 0; i < passed.size(); ++i) saved[count + i] = rows[i] + skipped;
      count += passed.size();
    }
  }
  send_saved();
}

void Pipeline::run(Step& sink, const std::function<bool()>& is_full) {
  resolve();
  Step& first = link(sink);
  int64_t morsels_before = 0;
  const auto run_morsels = [&](Operator& charged, int64_t count,
                               const std::function<void(int64_t, Worker&)>& body) {
    context_->run(charged, count, [&](int64_t i, Worker& worker) {
      if (is_full && is_full()) return;
      worker.morsel = morsels_before + i;
      worker.position = worker.morsel << kPositionBits;
      worker.has_enough = false;
      body(i, worker);
      const Charge charge(worker, sink.operator_);
      sink.end_morsel(worker);
    });
    morsels_before += count;
  };
  // Several morsels for each thread even out their loads.
  const int64_t even = rows_read() / (4 * context_->threads());
  const std::vector<Morsel> all =
      morsels(even < kBatchRows ? std::max<int64_t>(even, 256)
                                : std::min(even / kBatchRows * kBatchRows, kMorselRows));
  run_morsels(scan_operator(), std::ssize(all),
              [&](int64_t i, Worker& worker) { scan(all[i], first, worker); });
  context_->note_turn(*scan_);
  scan_->report.label = label_;
  scan_->report.statistics = filter_.describe();
  for (const auto& step : steps_) {
    context_->note_turn(step->operator_);
    const int64_t rows = step->late_rows();
    run_morsels(step->operator_, (rows + kMorselRows - 1) / kMorselRows,
                [&](int64_t i, Worker& worker) {
                  for (int64_t at = i * kMorselRows; at < std::min(rows, (i + 1) * kMorselRows);
                       at += kBatchRows) {
                    const Arena::Scope scope(worker.scratch);
                    step->push_late(at, std::min(kBatchRows, rows - at), worker);
                  }
                });
    step->describe();
  }
  context_->note_turn(sink.operator_);
}

}  // namespace sunward::tables
