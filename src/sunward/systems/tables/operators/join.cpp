#include "sunward/systems/tables/operators/join.h"

#include "sunward/core/base/units.h"
#include "sunward/systems/tables/data/loops.h"
#include "sunward/systems/tables/operators/build_side.h"
#include "sunward/systems/tables/operators/join_index.h"

namespace sunward::tables {
namespace {

/// The rows of one side that a join gives without a partner.
enum class Singles : uint8_t { none, matched, unmatched };

Singles singles_of(JoinType type, bool is_left) {
  if (type == JoinType::full) return Singles::unmatched;
  if (!is_left || type == JoinType::inner) return Singles::none;
  return type == JoinType::semi ? Singles::matched : Singles::unmatched;
}

Mask found_among(const Row* rows, int64_t n, Arena& arena) {
  return fill_with(arena.make<uint8_t>(n), n, [=](int64_t i) { return rows[i] != kNoRow; });
}

Row* find_heads(JoinIndex& index, const Batch& batch, const std::vector<int>& columns) {
  auto* keys = batch.arena().make<Vector>(std::ssize(columns));
  for (size_t k = 0; k < columns.size(); ++k) keys[k] = batch[columns[k]];
  return index.find({keys, columns.size()}, batch.size(), batch.arena());
}

/// Counts the pairs that a sample of the probe side would make.
class PairCounter : public Step {
 public:
  PairCounter(Operator& own, JoinIndex& index, const std::vector<int>& keys)
      : Step(own), index_(index), keys_(keys) {}

  void push(const Batch& batch, Worker& worker) override {
    constexpr int64_t kMostPairs = 4 * kBatchRows;
    for (Row row : std::span(find_heads(index_, batch, keys_), batch.size()))
      for (; row != kNoRow && pairs < kMostPairs; ++pairs)
        row = index_.is_unique() ? kNoRow : index_.next(row);
    worker.has_enough = pairs == kMostPairs || (rows_ += batch.size()) > 8 * kMostPairs;
  }

  int64_t pairs = 0;

 private:
  JoinIndex& index_;
  const std::vector<int>& keys_;
  int64_t rows_ = 0;
};

class JoinStep : public Step {
 public:
  JoinStep(const Join& how, bool builds_left, JoinSide& build, double build_rows,
           const std::vector<Type>& probe_types, JoinIndex::Probes probes, Context& context,
           Operator& own)
      : Step(own),
        how_(how),
        context_(context),
        builds_left_(builds_left),
        probe_singles_(singles_of(how.type, !builds_left)),
        build_singles_(singles_of(how.type, builds_left)),
        build_(build, build_keys(), build_rows, own),
        arena_(context.budget()),
        keys_(read_keys()),
        index_(keys_, build_.rows(), how.nulls_equal, probes, context, own),
        is_matched_(context.budget()),
        predicate_(context) {
    alignas(Wide) static constexpr Text kZeros{};
    for (const Type& type : probe_types)
      null_probe_.push_back(Column::of({lane_of(type), &kZeros}));
    if (build_singles_ != Singles::none) is_matched_.grow(build_.rows());
    if (how.predicate) predicate_.add(how.predicate);
  }

  void choose_payload(Pipeline& probe, double probe_rows) {
    if (!build_.awaits_choice()) return;
    if (!how_.gives_pairs() && !how_.predicate) return build_.choose(0);
    if (probe.is_pending()) return build_.choose(probe_rows);
    PairCounter counter(context_.statistics(), index_, probe_keys());
    const double each = probe.sample(counter);
    // A row without a partner reads the payload too, for the values under its nulls.
    build_.choose(std::max(each * static_cast<double>(counter.pairs),
                           probe_singles_ == Singles::unmatched ? probe_rows / 8 : 0));
  }

  /// Tells the probe side which keys can match.
  void send_hints(Pipeline& probe) {
    if (probe_singles_ == Singles::unmatched || how_.nulls_equal ||
        probe.rows_read() < 4 * build_.rows())
      return;
    const Charge charge(context_.caller(), operator_);
    for (size_t k = 0; k < keys_.size(); ++k)
      if (keys_[k].lane == Lane::integer && probe.takes_hint(probe_keys()[k]))
        probe.add_hint(probe_keys()[k],
                       std::make_shared<KeyFilter>(keys_[k].as<int64_t>(), keys_[k].valid,
                                                   build_.rows(), context_.budget()));
  }

  void push(const Batch& batch, Worker& worker) override {
    const int64_t n = batch.size();
    Row* heads = find_heads(index_, batch, probe_keys());
    if (!how_.gives_pairs() && !how_.predicate) {
      if (builds_left_) return mark_chains(heads, n);
      return emit_singles(batch, found_among(heads, n, worker.scratch), worker);
    }
    uint8_t* is_paired = how_.predicate && probe_singles_ != Singles::none
                             ? filled_mask(false, n, worker.scratch)
                             : nullptr;
    // With no predicate to wait for, a row without a partner goes in its place among the pairs.
    const bool keeps_all = probe_singles_ == Singles::unmatched && !how_.predicate;
    Row* rows = nullptr;
    int64_t count = n;
    if (!keeps_all) {
      rows = worker.scratch.make<Row>(n + 8);
      count = rows_of(found_among(heads, n, worker.scratch), n, rows);
      if (count < n) gather(heads, sizeof(Row), rows, count, heads);
    }
    if (index_.is_unique()) {
      take_pairs(batch, count == n && !is_paired ? nullptr : rows, heads, count, is_paired, worker);
    } else {
      follow_chains(batch, rows, heads, count, is_paired, worker);
    }
    if (is_paired) emit_singles(batch, is_paired, worker);
  }

  int64_t late_rows() const override { return is_matched_.size(); }

  void push_late(int64_t first, int64_t n, Worker& worker) override {
    const Mask matched = is_matched_.data() + first;
    const Batch rows =
        Batch(build_.columns(), {first}, n, worker.scratch, worker.bytes)
            .filter(build_singles_ == Singles::matched ? matched
                                                       : inverse(matched, n, worker.scratch));
    emit(how_.gives_pairs() ? pair(nulls(null_probe_, rows), rows) : rows, worker);
  }

  int carried_from(int column) const override {
    if (builds_left_) column -= build_.width();
    const bool is_probes = column >= 0 && column < std::ssize(null_probe_);
    return is_probes && build_singles_ == Singles::none ? column : -1;
  }

  int input_of(int column) const override {
    if (const int carried = carried_from(column); carried >= 0 || how_.type != JoinType::inner)
      return carried;
    // A key of the build side has the same values as its counterpart.
    if (!builds_left_) column -= static_cast<int>(null_probe_.size());
    const auto key = std::ranges::find(build_keys(), column);
    return key == build_keys().end() ? -1 : probe_keys()[key - build_keys().begin()];
  }

  void describe() override {
    index_.describe(operator_.report);
    Tally all;
    for (const Tally& tally : operator_.tallies) {
      all.rows_in += tally.rows_in;
      all.rows_out += tally.rows_out;
    }
    operator_.report.statistics +=
        fmt::format(", from the {}; rows for each probe: {:.3g}", builds_left_ ? "left" : "right",
                    static_cast<double>(all.rows_out) /
                        static_cast<double>(std::max<int64_t>(
                            all.rows_in + operator_.report.rows_in - build_.rows(), 1)));
    build_.describe(operator_.report);
    predicate_.describe();
  }

 private:
  const std::vector<int>& probe_keys() const {
    return builds_left_ ? how_.right_keys : how_.left_keys;
  }
  const std::vector<int>& build_keys() const {
    return builds_left_ ? how_.left_keys : how_.right_keys;
  }

  std::vector<Vector> read_keys() {
    std::vector<Vector> keys;
    for (const int column : build_keys())
      keys.push_back(build_.columns()[column].read(0, nullptr, build_.rows(), arena_));
    return keys;
  }

  Batch pair(const Batch& probe, const Batch& build) const {
    return builds_left_ ? build.beside(probe) : probe.beside(build);
  }

  static Batch nulls(std::span<const Column> columns, const Batch& like) {
    const Mask zeros = filled_mask(false, 4 * like.size(), like.arena());
    return like.sibling(columns, {0, reinterpret_cast<const Row*>(zeros), zeros}, like.size());
  }

  /// Gives whether the row was new. Threads may race to write the same value.
  bool mark(Row row) {
    const std::atomic_ref<uint8_t> flag(is_matched_[row]);
    if (flag.load(std::memory_order_relaxed)) return false;
    flag.store(1, std::memory_order_relaxed);
    return true;
  }

  /// Whoever marks a chain's first row marks the rest, so a repeated key is walked once.
  void mark_chains(const Row* heads, int64_t n) {
    for (int64_t i = 0; i < n; ++i)
      for (Row row = heads[i]; row != kNoRow && mark(row) && !index_.is_unique();)
        row = index_.next(row);
  }

  void emit_singles(const Batch& batch, Mask is_paired, Worker& worker) {
    const Batch rows = batch.filter(probe_singles_ == Singles::matched
                                        ? is_paired
                                        : inverse(is_paired, batch.size(), worker.scratch));
    emit(how_.gives_pairs() ? pair(rows, nulls(build_.columns(), rows)) : rows, worker);
  }

  /// Lists the pairs a batch at a time, however many one key has.
  void follow_chains(const Batch& batch, const Row* rows, const Row* heads, int64_t n,
                     uint8_t* is_paired, Worker& worker) {
    Row* probes = worker.scratch.make<Row>(kBatchRows);
    Row* builds = worker.scratch.make<Row>(kBatchRows);
    int64_t count = 0;
    for (int64_t k = 0; k < n; ++k) {
      const Row probe = rows ? rows[k] : static_cast<Row>(k);
      Row build = heads[k];
      do {
        probes[count] = probe;
        builds[count] = build;
        if (++count < kBatchRows) continue;
        take_pairs(batch, probes, builds, std::exchange(count, 0), is_paired, worker);
        context_.check_for_stop();
        if (worker.has_enough) return;
        if (is_paired && is_paired[probe] && !how_.gives_pairs()) break;
      } while (build != kNoRow && (build = index_.next(build)) != kNoRow);
    }
    take_pairs(batch, probes, builds, count, is_paired, worker);
  }

  /// With no `probes`, each of the batch's rows has one entry in `builds`.
  void take_pairs(const Batch& batch, const Row* probes, const Row* builds, int64_t n,
                  uint8_t* is_paired, Worker& worker) {
    if (n == 0) return;
    build_.note_pairs(n, worker);
    Arena& scratch = worker.scratch;
    const Arena::Scope scope(scratch);
    Batch::Origin origin{0, builds};
    if (probe_singles_ == Singles::unmatched && !how_.predicate) {
      const Mask present = found_among(builds, n, scratch);
      if (count_ones(present, n) < n)
        origin = {0,
                  fill_with(scratch.make<Row>(n), n,
                            [=](int64_t i) { return builds[i] == kNoRow ? 0 : builds[i]; }),
                  present};
    }
    Batch pairs =
        pair(probes ? batch.select(probes, n) : batch, batch.sibling(build_.columns(), origin, n));
    const bool notes_matches = is_paired || build_singles_ != Singles::none;
    const Mask holds =
        how_.predicate && notes_matches ? Evaluator(pairs, scratch).holds(how_.predicate) : nullptr;
    for (int64_t i = 0; notes_matches && i < n; ++i) {
      if (builds[i] == kNoRow || (holds && !holds[i])) continue;
      if (is_paired) is_paired[probes[i]] = 1;
      if (build_singles_ != Singles::none) mark(builds[i]);
    }
    if (how_.gives_pairs())
      emit(how_.predicate && !notes_matches ? predicate_.apply(pairs, worker) : pairs.filter(holds),
           worker);
  }

  const Join& how_;
  Context& context_;
  bool builds_left_;
  Singles probe_singles_;
  Singles build_singles_;
  BuildSide build_;
  Arena arena_;
  std::vector<Vector> keys_;
  JoinIndex index_;
  Array<uint8_t> is_matched_;  ///< For each row of the build side, if its singles are wanted.
  Conjunction predicate_;
  std::vector<Column> null_probe_;
};

/// The rows that each side gives. A side that begins with a group-by is not computed while the
/// other is far smaller than its input, since the other's keys may spare it most of its work.
std::pair<double, double> estimate_sides(Pipeline& left, Pipeline& right) {
  constexpr double kFarSmaller = 8;
  double left_rows = left.estimate_rows();
  double right_rows = right.estimate_rows();
  const auto settle = [&](Pipeline& side, double& rows, double other_rows) {
    if (!side.is_pending() || rows > kFarSmaller * other_rows) return;
    side.as_table();
    rows = side.estimate_rows();
  };
  if (right_rows <= left_rows) settle(right, right_rows, left_rows);
  settle(left, left_rows, right_rows);
  settle(right, right_rows, left_rows);
  return {left_rows, right_rows};
}

}  // namespace

Pipeline join_pipelines(JoinSide left, JoinSide right, const Node& node) {
  const auto& how = std::get<Join>(node.details);
  Context& context = left.pipeline.context();
  const auto [left_rows, right_rows] = estimate_sides(left.pipeline, right.pipeline);
  // Rows of the left side that come late have to be marked and read again.
  const double handicap = how.type == JoinType::inner || how.type == JoinType::full ? 1 : 2;
  const bool builds_left =
      (!how.keeps_order || !how.gives_pairs()) && handicap * left_rows < right_rows;
  JoinSide& build = builds_left ? left : right;
  Pipeline& probe = (builds_left ? right : left).pipeline;
  constexpr const char* kNames[] = {"join", "left join", "full join", "semi join", "anti join"};
  Operator& own = context.add_operator(
      how.left_keys.empty() ? "cross join" : kNames[static_cast<int>(how.type)], node.label);
  const std::vector<int>& keys = builds_left ? how.right_keys : how.left_keys;
  const JoinIndex::Probes probes{std::max(left_rows, right_rows),
                                 keys.size() == 1 && probe.looks_sorted(keys[0])};
  auto step =
      std::make_unique<JoinStep>(how, builds_left, build, builds_left ? left_rows : right_rows,
                                 probe.types(), probes, context, own);
  step->choose_payload(probe, builds_left ? right_rows : left_rows);
  step->send_hints(probe);
  probe.add(std::move(step), node.types);
  return std::move(probe);
}

}  // namespace sunward::tables
