#include "sunward/systems/tables/operators/group_by.h"

#include <bit>
#include <cmath>

#include "sunward/core/base/isa.h"
#include "sunward/core/base/topology.h"
#include "sunward/core/base/units.h"
#include "sunward/systems/tables/data/loops.h"
#include "sunward/systems/tables/operators/accumulators.h"
#include "sunward/systems/tables/operators/calibration.h"
#include "sunward/systems/tables/operators/group_index.h"

namespace sunward::tables {
namespace {

/// The vectors that a group-by reads of each batch: its keys, and then each distinct argument.
struct GroupInputs {
  explicit GroupInputs(const GroupBy& group_by) : how(group_by), expressions(how.keys) {
    for (const ExpressionPtr& key : how.keys) key_types.push_back(key->type);
    for (const Aggregate& aggregate : how.aggregates) {
      keeps_rows |= aggregate.function.ends_with("quantile");
      arguments.push_back(aggregate.argument ? place_of(aggregate.argument) : -1);
      if (positions < 0 && needs_positions(aggregate))
        positions = place_of(call("position", Type("l"), {}));
    }
  }

  int place_of(const ExpressionPtr& expression) {
    const auto place =
        static_cast<int>(std::ranges::find(expressions, expression) - expressions.begin());
    if (place == std::ssize(expressions)) expressions.push_back(expression);
    return place;
  }

  const GroupBy& how;
  std::vector<ExpressionPtr> expressions;
  std::vector<Type> key_types;
  std::vector<int> arguments;  ///< Each aggregate's place among the expressions.
  int positions = -1;
  bool keeps_rows = false;
};

/// Some groups and their aggregates, which one thread works on at a time.
class GroupTable {
 public:
  GroupTable(const GroupInputs& inputs, GroupIndex::Limits limits, int64_t most_few, Budget& budget)
      : inputs_(inputs),
        most_few_(most_few),
        index_(inputs.key_types, limits, budget),
        results_(budget) {
    for (const Aggregate& aggregate : inputs.how.aggregates)
      accumulators_.push_back(make_accumulator(aggregate, !inputs.key_types.empty(), budget));
    for (const auto& accumulator : accumulators_) accumulator->grow(size());
  }

  const GroupIndex& index() const { return index_; }
  int64_t size() const { return index_.size(); }

  void add(std::span<const Vector> vectors, int64_t n, Arena& scratch) {
    const Arena::Scope scope(scratch);
    const Row* ids = assign(vectors.first(inputs_.key_types.size()), n, scratch);
    // Rows that come in long runs of one group, as a log's do, are added a run at a time.
    constexpr int64_t kLeastRunRows = 64;
    const Mask ends_run = fill_with(scratch.make<uint8_t>(n), size() == 1 ? 0 : n - 1,
                                    [=](int64_t i) { return ids[i] != ids[i + 1]; });
    const int64_t changes = size() == 1 ? 0 : count_ones(ends_run, n - 1);
    if (changes * kLeastRunRows > n) return accumulate(vectors, ids, 0, n, false, scratch);
    Row* lasts = scratch.make<Row>(n + 8);
    if (changes > 0) rows_of(ends_run, n - 1, lasts);
    lasts[changes] = static_cast<Row>(n - 1);
    for (int64_t run = 0, first = 0; run <= changes; first = lasts[run++] + 1)
      accumulate(vectors, ids, first, lasts[run] + 1 - first, true, scratch);
  }

  void seal() {
    for (const auto& accumulator : accumulators_) accumulator->seal();
  }

  /// Takes in some groups of a table that is sealed.
  void absorb(const GroupTable& other, std::span<const Row> groups, Arena& scratch) {
    for (int64_t first = 0; first < std::ssize(groups); first += kBatchRows) {
      const Arena::Scope scope(scratch);
      const int64_t n = std::min(kBatchRows, std::ssize(groups) - first);
      std::vector<Vector> keys = other.index_.keys();
      for (Vector& key : keys) key = narrowed(gather(key, &groups[first], n, scratch), n, scratch);
      merge(other, &groups[first], assign(keys, n, scratch), n);
    }
  }

  void merge(const GroupTable& other, const Row* from, const Row* to, int64_t n) {
    for (size_t i = 0; i < accumulators_.size(); ++i)
      accumulators_[i]->merge(*other.accumulators_[i], from, to, n);
  }

  /// The chunk's memory is the table's.
  Chunk finish() {
    index_.close();
    Chunk chunk{size()};
    for (const Vector& key : index_.keys()) chunk.columns.push_back(Column::of(key));
    for (const auto& accumulator : accumulators_)
      chunk.columns.push_back(Column::of(accumulator->finish(results_)));
    return chunk;
  }

 private:
  void accumulate(std::span<const Vector> vectors, const Row* ids, int64_t first, int64_t n,
                  bool is_one_group, Arena& scratch) {
    const auto part_of = [&](int place) {
      return place < 0 ? Vector{} : vectors[place].from(first);
    };
    const Grouping grouping{ids + first,  n,
                            size(),       size() <= most_few_,
                            is_one_group, part_of(inputs_.positions).as<int64_t>()};
    for (size_t i = 0; i < accumulators_.size(); ++i) {
      const Arena::Scope scope(scratch);
      accumulators_[i]->add(grouping, part_of(inputs_.arguments[i]), scratch);
    }
  }

  const Row* assign(std::span<const Vector> keys, int64_t n, Arena& scratch) {
    Row* ids = scratch.make<Row>(n);
    index_.assign(keys, n, ids, scratch);
    for (const auto& accumulator : accumulators_) accumulator->grow(size());
    return ids;
  }

  const GroupInputs& inputs_;
  int64_t most_few_;
  GroupIndex index_;
  std::vector<std::unique_ptr<Accumulator>> accumulators_;
  Arena results_;
};

/// The number of equally likely keys of which `rows` draws would most likely show `seen`.
double keys_behind(double seen, double rows) {
  double low = seen;
  double high = 1e4 * seen;
  for (int step = 0; step < 16; ++step) {
    const double keys = std::sqrt(low * high);
    (-keys * std::expm1(-rows / keys) < seen ? low : high) = keys;
  }
  return low;
}

/// The groups to expect of `all` rows, if the first `rows` had `seen`, and the last of those began
/// one at this rate. Skewed keys keep bringing new groups long after equally likely ones would, and
/// their count then follows a power of the rows.
double expected_groups(double seen, double rows, double rate, double all) {
  const double keys = keys_behind(seen, rows);
  const bool is_skewed = rate > 1.2 * std::exp(-rows / keys) + 0.02;
  const double power = std::min(rate * rows / seen, 1.0);
  return std::min(is_skewed ? std::max(keys, seen * std::pow(all / rows, power)) : keys, all);
}

/// Each thread groups its rows in a table of its own. Once that table stops paying, the thread
/// only sorts its rows into partitions, each of which is later grouped in the cache.
class GroupSink : public Step {
 public:
  GroupSink(Context& context, const Node& node, double expected_rows)
      : Step(context.add_operator("group by", node.label)),
        context_(context),
        inputs_(std::get<GroupBy>(node.details)),
        fusion_(context, inputs_.expressions),
        forced_(context.options().group_by),
        expected_rows_(expected_rows),
        partitions_(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::clamp(
            expected_rows / kRowsInPartition, 2.0 * context.threads(), kMostPartitions))))),
        result_{node.types} {
    const bool hashes = forced_ == "hashed" || forced_ == "partitioned";
    const double places = forced_ == "direct"
                              ? 1 << 27
                              : std::clamp(8 * expected_rows, 0x1p16,
                                           static_cast<double>(host_topology().l3_bytes) / 4);
    const GroupIndex::Limits limits{forced_.empty() || forced_ == "sorted",
                                    hashes ? 0 : static_cast<int64_t>(places)};
    for (int i = 0; i < context.threads(); ++i) {
      Share& share = shares_.emplace_back(
          Share{std::make_shared<GroupTable>(inputs_, limits, most_few(), context.budget()),
                Arena(context.budget())});
      share.is_partitioning = forced_ == "partitioned" && !inputs_.key_types.empty();
      for (const ExpressionPtr& input : inputs_.expressions)
        share.staged.emplace_back(lane_of(input->type), context.budget());
    }
  }

  void push(const Batch& batch, Worker& worker) override {
    Share& own = shares_[worker.index];
    const int64_t n = batch.size();
    Evaluator evaluate(batch, worker.strings, worker.take_positions(n));
    fusion_.run(evaluate, worker);
    auto* vectors = worker.scratch.make<Vector>(std::ssize(inputs_.expressions));
    for (size_t i = 0; i < inputs_.expressions.size(); ++i)
      vectors[i] = evaluate(inputs_.expressions[i]);
    if (own.is_partitioning) {
      for (size_t i = 0; i < own.staged.size(); ++i)
        own.staged[i].append(vectors[i], nullptr, n, worker.scratch);
      if ((own.staged_rows += n) >= kSlabRows) make_slab(own, worker);
      return;
    }
    const int64_t groups = own.table->size();
    own.table->add({vectors, inputs_.expressions.size()}, n, worker.scratch);
    own.rows += n;
    own.is_partitioning =
        forced_.empty() && should_partition(own, static_cast<double>(own.table->size() - groups) /
                                                     static_cast<double>(n));
  }

  void end_morsel(Worker& worker) override {
    Share& own = shares_[worker.index];
    const int64_t begin = own.runs.empty() ? 0 : own.runs.back().end;
    if (own.table->size() > begin)
      own.runs.push_back({worker.morsel, own.table.get(), begin, own.table->size()});
  }

  Table finish() {
    const Charge charge(context_.caller(), operator_);
    describe_tables();
    fusion_.describe();
    int64_t groups = 0;
    for (const Share& share : shares_) groups += share.table->size();
    // Merging in pairs leaves most threads idle, which matters when there are many of both.
    const bool merges_in_parts = groups > kSlabRows && context_.threads() > 4;
    const bool has_slabs = std::ranges::any_of(shares_, &Share::is_partitioning);
    const bool is_stitched = !has_slabs && stitch_runs();
    if (!is_stitched && (has_slabs || merges_in_parts)) {
      group_partitions();
    } else if (!is_stitched) {
      merge_in_pairs();
    }
    operator_.report.rows_out = result_.rows();
    return std::move(result_);
  }

 private:
  static constexpr int64_t kSlabRows = 1 << 16;
  static constexpr double kRowsInPartition = 1 << 14;
  static constexpr double kMostPartitions = 512;

  /// The groups that a morsel added to its thread's table.
  struct Run {
    int64_t morsel;
    GroupTable* table;
    int64_t begin;
    int64_t end;

    int64_t key(int64_t group) const { return table->index().keys()[0].as<int64_t>()[group]; }
  };
  /// Input rows, in the order of their partitions.
  struct Slab {
    std::vector<Vector> vectors;
    Array<Row> starts;
  };
  struct alignas(64) Share {
    std::shared_ptr<GroupTable> table;
    Arena slab_memory;
    int64_t rows = 0;
    std::vector<Run> runs;
    bool is_partitioning = false;
    std::vector<VectorBuilder> staged;
    int64_t staged_rows = 0;
    std::vector<Slab> slabs;
    DistinctSketch sketch;
    std::optional<Partitioning> table_parts;
  };

  int64_t most_few() const { return forced_.empty() ? host_vector_bytes() / 8 : 1; }

  /// `rate` is the share of the last batch's rows that began a group.
  bool should_partition(const Share& own, double rate) const {
    const GroupIndex& index = own.table->index();
    // A quantile keeps every row anyway, and partitions let all threads finish it.
    if (inputs_.keeps_rows && index.size() >= 4 * context_.threads() && expected_rows_ > kSlabRows)
      return true;
    if (index.size() < 1 << 14 || index.variant() == GroupIndex::Variant::sorted) return false;
    const bool is_direct = index.variant() == GroupIndex::Variant::direct;
    const auto rows = static_cast<double>(own.rows);
    const double threads = context_.threads();
    const double all_rows = std::max(expected_rows_, rows * threads);
    const double groups =
        expected_groups(static_cast<double>(index.size()), rows, rate, all_rows / threads);
    const auto vectors =
        static_cast<double>(inputs_.key_types.size() + inputs_.how.aggregates.size());
    const double bytes = groups * ((is_direct ? 4 : 48) + 8 * vectors);
    const auto cache = static_cast<double>(fast_table_bytes());
    if (all_rows < 2 * kSlabRows * threads) return false;  // Too few to matter.
    // A group that every thread meets is made many times, and then merged. The direct variant has
    // no collisions to resolve, so it bears more of that, and more misses.
    const double rows_in_group = all_rows / (groups * threads);
    if (!is_direct) return bytes > cache || rows_in_group < 12;
    const double most =
        std::clamp(static_cast<double>(host_topology().l3_bytes), 2 * cache, 8 * cache);
    return bytes > most || rows_in_group < 1.5;
  }

  Partitioning partition(std::span<const Vector> keys, int64_t n, Share& own,
                         Worker& worker) const {
    const Arena::Scope scope(worker.scratch);
    Row* parts = worker.scratch.make<Row>(n);
    std::vector<Vector> block(keys.size());
    for (int64_t first = 0; first < n; first += kBatchRows) {
      const Arena::Scope block_scope(worker.scratch);
      const int64_t count = std::min(kBatchRows, n - first);
      for (size_t k = 0; k < keys.size(); ++k) block[k] = keys[k].from(first);
      const uint64_t* hashes = hash_rows(block, count, process_seed(), worker.scratch);
      fill_with(parts + first, count, [=, last = partitions_ - 1](int64_t i) {
        return static_cast<Row>(hashes[i] & last);
      });
    }
    Partitioning result(parts, n, partitions_, context_.budget());
    // Partitions have about as many keys each, so a sketch of one speaks for all.
    const Charge charge(worker, context_.statistics());
    const std::span<const Row> sample = result[0];
    for (size_t k = 0; k < keys.size(); ++k)
      block[k] = gather(keys[k], sample.data(), std::ssize(sample), worker.scratch);
    own.sketch.add(hash_rows(block, std::ssize(sample), process_seed(), worker.scratch),
                   std::ssize(sample));
    return result;
  }

  void make_slab(Share& own, Worker& worker) {
    const int64_t n = std::exchange(own.staged_rows, 0);
    if (n == 0) return;
    std::vector<Vector> vectors;
    for (const VectorBuilder& staged : own.staged) vectors.push_back(staged.vector());
    Partitioning parts =
        partition(std::span(vectors).first(inputs_.key_types.size()), n, own, worker);
    for (Vector& vector : vectors) {
      vector = gather(vector, parts.rows.data(), n, own.slab_memory);
      worker.bytes += 2 * n * width_of(vector.lane);
    }
    own.slabs.push_back({std::move(vectors), std::move(parts.starts)});
    for (VectorBuilder& staged : own.staged) staged.clear();
  }

  /// Each slab has few rows of a partition, so several slabs' rows are joined into one batch.
  void add_partition(GroupTable& table, int64_t part, Worker& worker) {
    std::vector<VectorBuilder>& staged = shares_[worker.index].staged;
    std::vector<Vector> vectors(staged.size());
    int64_t count = 0;
    const auto flush = [&] {
      for (size_t i = 0; i < staged.size(); ++i) vectors[i] = staged[i].vector();
      if (count > 0) table.add(vectors, std::exchange(count, 0), worker.scratch);
      for (VectorBuilder& builder : staged) builder.clear();
    };
    for (const Share& share : shares_) {
      for (const Slab& slab : share.slabs) {
        for (int64_t first = slab.starts[part], end = slab.starts[part + 1]; first < end;) {
          const int64_t n = std::min(end - first, kBatchRows - count);
          for (size_t i = 0; i < staged.size(); ++i)
            staged[i].append(slab.vectors[i].from(first), nullptr, n, worker.scratch);
          first += n;
          if ((count += n) == kBatchRows) flush();
        }
      }
    }
    flush();
  }

  void group_partitions() {
    context_.run(operator_, std::ssize(shares_), [&](int64_t i, Worker& worker) {
      Share& share = shares_[i];
      make_slab(share, worker);
      share.table->seal();
      share.table_parts =
          partition(share.table->index().keys(), share.table->size(), share, worker);
    });
    for (const Share& share : shares_) shares_[0].sketch.merge(share.sketch);
    const auto each = static_cast<int64_t>(shares_[0].sketch.estimate());
    operator_.report.variant =
        forced_ == "partitioned" ? forced_ : operator_.report.variant + ", then partitioned";
    operator_.report.statistics +=
        fmt::format("; {} partitions of about {} groups", partitions_, each);
    std::vector<std::shared_ptr<GroupTable>> tables(partitions_);
    result_.chunks.resize(partitions_);
    context_.run(operator_, partitions_, [&](int64_t part, Worker& worker) {
      tables[part] = std::make_shared<GroupTable>(
          inputs_, GroupIndex::Limits{false, 0, each + each / 8}, 1, context_.budget());
      add_partition(*tables[part], part, worker);
      for (const Share& share : shares_)
        tables[part]->absorb(*share.table, (*share.table_parts)[part], worker.scratch);
      result_.chunks[part] = tables[part]->finish();
    });
    std::erase_if(result_.chunks, [](const Chunk& chunk) { return chunk.rows == 0; });
    result_.owners.assign(tables.begin(), tables.end());
  }

  void merge_in_pairs() {
    for (int64_t gap = 1; gap < std::ssize(shares_); gap *= 2) {
      context_.run(operator_, (std::ssize(shares_) + gap - 1) / (2 * gap),
                   [&](int64_t pair, Worker& worker) {
                     std::shared_ptr<GroupTable>& kept = shares_[2 * pair * gap].table;
                     std::shared_ptr<GroupTable> other =
                         std::move(shares_[(2 * pair + 1) * gap].table);
                     if (kept->size() < other->size()) kept.swap(other);
                     other->seal();
                     kept->absorb(*other,
                                  {row_sequence(0, other->size(), worker.scratch),
                                   static_cast<size_t>(other->size())},
                                  worker.scratch);
                   });
    }
    if (shares_[0].table->size() > 0) result_.chunks.push_back(shares_[0].table->finish());
    result_.owners.push_back(shares_[0].table);
  }

  /// If the whole input was in order, only a group that straddles two morsels is in two tables.
  bool stitch_runs() {
    std::vector<Run> runs;
    for (const Share& share : shares_) {
      if (share.table->index().variant() != GroupIndex::Variant::sorted) return false;
      runs.insert(runs.end(), share.runs.begin(), share.runs.end());
    }
    std::ranges::sort(runs, {}, &Run::morsel);
    for (size_t i = 1; i < runs.size(); ++i)
      if (runs[i].key(runs[i].begin) < runs[i - 1].key(runs[i - 1].end - 1)) return false;
    for (const Share& share : shares_) share.table->seal();
    for (size_t i = 1, owner = 0; i < runs.size(); ++i) {
      const auto last = static_cast<Row>(runs[owner].end - 1);
      const auto first = static_cast<Row>(runs[i].begin);
      if (runs[i].key(first) == runs[owner].key(last)) {
        runs[owner].table->merge(*runs[i].table, &first, &last, 1);
        ++runs[i].begin;
      }
      if (runs[i].begin < runs[i].end) owner = i;
    }
    std::vector<Chunk> whole(shares_.size());
    context_.run(operator_, std::ssize(shares_),
                 [&](int64_t i, Worker&) { whole[i] = shares_[i].table->finish(); });
    for (const Run& run : runs) {
      const auto share = std::ranges::find_if(
          shares_, [&](const Share& one) { return one.table.get() == run.table; });
      if (run.begin < run.end)
        result_.chunks.push_back(
            whole[share - shares_.begin()].slice(run.begin, run.end - run.begin));
    }
    for (const Share& share : shares_) result_.owners.push_back(share.table);
    return true;
  }

  void describe_tables() {
    constexpr const char* kNames[] = {"sorted", "direct", "hashed", "hashed"};
    const Share& busiest = *std::ranges::max_element(shares_, {}, &Share::rows);
    const GroupIndex& index = busiest.table->index();
    OperatorReport& report = operator_.report;
    report.variant =
        index.size() <= most_few() ? "small" : kNames[static_cast<int>(index.variant())];
    report.table_bytes = index.bytes() + 8 * index.size() * std::ssize(inputs_.how.aggregates);
    if (inputs_.key_types.empty()) return;
    report.statistics =
        fmt::format("a thread's {} had {}, keys {}, {}", count_text(busiest.rows, "row"),
                    count_text(index.size(), "group"),
                    index.variant() == GroupIndex::Variant::hashed ? "hashed" : "packed",
                    count_text(index.revisions(), "revision"));
  }

  Context& context_;
  GroupInputs inputs_;
  Fusion fusion_;
  std::string forced_;
  double expected_rows_;
  int64_t partitions_;
  std::vector<Share> shares_;
  Table result_;
};

}  // namespace

Table group_rows(Pipeline& input, const Node& node) {
  input.as_table();
  const bool has_keys = !std::get<GroupBy>(node.details).keys.empty();
  GroupSink sink(input.context(), node, has_keys ? input.estimate_rows() : 0);
  input.run(sink);
  return sink.finish();
}

}  // namespace sunward::tables
