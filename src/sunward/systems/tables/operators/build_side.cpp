#include "sunward/systems/tables/operators/build_side.h"

#include "sunward/systems/tables/data/loops.h"
#include "sunward/systems/tables/operators/collect.h"

namespace sunward::tables {
namespace {

/// Fewer rows are copied faster than a sample could say whether to.
constexpr double kLeastLateRows = 8 * kBatchRows;
/// Pairs for each indexed row, up to which reading their values late costs less than a copy. From
/// several chunks it costs more, since each batch is sorted by chunk.
constexpr double kMostLateMatchRate = 1;
constexpr double kMostLateMatchRateOfChunks = 0.25;
/// A copy that is made after all costs more, since one thread makes it.
constexpr int64_t kRevisedMatchRate = 3;

/// Adds a last column, with each row's address in the pipeline's source.
class AddressStep : public Step {
 public:
  /// `column` is one that comes straight from the source.
  AddressStep(Operator& own, int column) : Step(own), column_(column) {}

  void push(const Batch& batch, Worker& worker) override {
    const int64_t n = batch.size();
    const Batch::Origin& origin = batch.origin_of(column_);
    const Row* rows = origin.rows ? origin.rows : row_sequence(0, n, worker.scratch);
    const int64_t first = ScatteredRows::address_of(worker.chunk, origin.first);
    const Column addresses =
        Column::of({Lane::integer, fill_with(worker.scratch.make<int64_t>(n), n,
                                             [=](int64_t i) { return first + rows[i]; })});
    emit(batch.beside(batch.sibling({&addresses, 1}, {}, n)), worker);
  }

 private:
  int column_;
};

}  // namespace

BuildSide::BuildSide(JoinSide& side, const std::vector<int>& keys, double expected_rows,
                     Operator& charged)
    : context_(side.pipeline.context()),
      operator_(charged),
      types_(side.pipeline.types()),
      columns_(types_.size()),
      source_(side.pipeline.source()),
      stored_(types_.size(), -1) {
  const std::string& forced = context_.options().payloads;
  const bool is_whole = side.pipeline.as_table() != nullptr;
  const bool is_one_chunk = is_whole && source_.chunks.size() == 1;
  const bool may_be_late = !is_one_chunk && ScatteredRows::can_address(source_) &&
                           (forced.empty() ? expected_rows >= kLeastLateRows : forced == "late");
  std::vector<bool> copied = side.needed;
  for (int i = 0; i < width(); ++i) {
    if (!copied[i] || std::ranges::count(keys, i) > 0) continue;
    variant_ = is_one_chunk ? Variant::in_place : Variant::early;
    if (may_be_late) stored_[i] = side.pipeline.stored_column(i);
    copied[i] = stored_[i] < 0;
  }
  if (copied != side.needed) variant_ = Variant::open;
  if (awaits_choice() && !is_whole) {
    collect_with_addresses(side.pipeline, copied);
  } else {
    take_columns(collect_contiguous(side.pipeline, copied, charged), copied);
  }
  if (!awaits_choice()) source_ = {};
}

void BuildSide::take_columns(const Table& table, const std::vector<bool>& which) {
  rows_ = table.rows();
  for (int i = 0; i < width(); ++i)
    if (which[i]) columns_[i] = table.chunks[0].columns[i];
  owners_.insert(owners_.end(), table.owners.begin(), table.owners.end());
}

void BuildSide::collect_with_addresses(Pipeline& pipeline, std::vector<bool> needed) {
  const auto carried = std::ranges::find_if(stored_, [](int place) { return place >= 0; });
  std::vector<Type> types = types_;
  types.emplace_back("l");
  needed.push_back(true);
  pipeline.add(std::make_unique<AddressStep>(context_.add_operator("select", ""),
                                             static_cast<int>(carried - stored_.begin())),
               std::move(types));
  const Table table = collect_contiguous(pipeline, needed, operator_);
  take_columns(table, needed);
  addresses_ = static_cast<const int64_t*>(table.chunks[0].columns.back().data);
}

void BuildSide::address_all_rows() {
  const auto addresses = std::make_shared<Array<int64_t>>(context_.budget(), rows_);
  std::vector<int64_t*> starts{addresses->data()};
  for (const Chunk& chunk : source_.chunks) starts.push_back(starts.back() + chunk.rows);
  context_.run(operator_, std::ssize(source_.chunks), [&](int64_t chunk, Worker&) {
    fill_with(starts[chunk], source_.chunks[chunk].rows,
              [=](int64_t i) { return ScatteredRows::address_of(chunk, i); });
  });
  addresses_ = addresses->data();
  owners_.push_back(addresses);
}

void BuildSide::scatter_payload() {
  if (!addresses_) address_all_rows();
  scattered_.emplace(source_, addresses_);
  for (int i = 0; i < width(); ++i)
    if (stored_[i] >= 0) columns_[i] = scattered_->column(stored_[i]);
}

void BuildSide::choose(double pairs) {
  match_rate_ = pairs / static_cast<double>(std::max<int64_t>(rows_, 1));
  const double most = source_.chunks.size() == 1 ? kMostLateMatchRate : kMostLateMatchRateOfChunks;
  const bool is_late = context_.options().payloads == "late" || *match_rate_ <= most;
  // An outer join reads the first row under its nulls, which only a copy is sure to have.
  variant_ = is_late && rows_ > 0 ? Variant::late : Variant::early;
  if (variant_ == Variant::late || addresses_) scatter_payload();
  if (variant_ == Variant::late) return;
  std::vector<bool> payload;
  for (const int place : stored_) payload.push_back(place >= 0);
  const Table rows = addresses_ ? Table{types_, {{rows_, columns_}}} : source_;
  take_columns(copy_contiguous(rows, payload, context_, operator_), payload);
  source_ = {};
}

void BuildSide::note_pairs(int64_t pairs, Worker& worker) {
  if (variant_ != Variant::late || worker.is_sampling || is_revised_) return;
  const int64_t most = kRevisedMatchRate * rows_;
  const int64_t before = pairs_.fetch_add(pairs);
  if (before > most || before + pairs <= most || !context_.options().payloads.empty()) return;
  revised_ = columns_;
  for (int i = 0; i < width(); ++i) {
    if (stored_[i] < 0) continue;
    const auto copy = std::make_shared<VectorBuilder>(lane_of(types_[i]), context_.budget());
    for (int64_t first = 0; first < rows_; first += kBatchRows) {
      context_.check_for_stop();
      const Arena::Scope scope(worker.scratch);
      const int64_t n = std::min(kBatchRows, rows_ - first);
      copy->append(columns_[i].read(first, nullptr, n, worker.scratch), nullptr, n, worker.scratch);
    }
    revised_[i] = Column::of(copy->vector());
    owners_.push_back(copy);
  }
  is_revised_ = true;
}

void BuildSide::describe(OperatorReport& report) const {
  if (variant_ == Variant::none) return;
  report.statistics += variant_ == Variant::in_place ? "; payload in place"
                       : variant_ == Variant::early  ? "; payload early"
                       : is_revised_                 ? "; payload late, then early"
                                                     : "; payload late";
  if (match_rate_)
    report.statistics += fmt::format(", for {:.2g} expected pairs a row", *match_rate_);
}

}  // namespace sunward::tables
