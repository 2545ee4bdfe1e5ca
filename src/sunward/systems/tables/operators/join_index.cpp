#include "sunward/systems/tables/operators/join_index.h"

#include <bit>

#include "sunward/core/base/topology.h"
#include "sunward/core/base/units.h"
#include "sunward/systems/tables/data/loops.h"

namespace sunward::tables {
namespace {

constexpr int64_t kPrefetchedRows = 16;
/// A region of 2^14 slots is 256 KiB, which any core's L2 holds while it is filled.
constexpr int kRegionBits = 14;

}  // namespace

JoinIndex::JoinIndex(std::vector<Vector> keys, int64_t rows, bool nulls_equal, Probes probes,
                     Context& context, Operator& charged)
    : context_(context),
      operator_(charged),
      keys_(std::move(keys)),
      rows_(rows),
      arena_(context.budget()),
      codes_(context.budget(), rows),
      heads_(context.budget()),
      ranks_(context.budget()),
      table_(context.budget()),
      next_(context.budget(), rows) {
  const Charge charge(context.caller(), charged);
  if (!nulls_equal)
    for (const Vector& key : keys_) indexed_ = both(indexed_, key.valid, rows, arena_);
  if (count_ones(indexed_, rows) == rows) indexed_ = nullptr;
  const bool is_encoded = guess_ranges() && encode();
  if (!is_encoded) measure_ranges(nulls_equal);
  do {  // Two keys with one hash must not share a chain. Another seed parts them.
    seed_ = scramble(seed_ + 1);
    is_unique_ = true;
    if (!is_encoded) encode();
    switch (variant_ = choose(probes)) {
      case Variant::direct: build_direct(); break;
      case Variant::ranked: build_ranked(); break;
      case Variant::merged: chain_sorted(); break;
      default: build_hashed();
    }
  } while (!packing_ && !is_unique_ && !chains_are_exact());
  if (variant_ != Variant::merged) codes_.release();
}

std::vector<Vector> JoinIndex::keys_from(int64_t row) const {
  std::vector<Vector> keys = keys_;
  for (Vector& key : keys) key = key.from(row);
  return keys;
}

/// Takes them from a sample, with a margin. Packing checks them, which spares a pass over the keys.
bool JoinIndex::guess_ranges() {
  constexpr int64_t kSampled = 1024;
  if (rows_ < 64 * kSampled || std::ranges::any_of(keys_, &Vector::valid)) return false;
  const Charge charge(context_.caller(), context_.statistics());
  Arena& scratch = context_.caller().scratch;
  const Arena::Scope scope(scratch);
  const Row* rows = fill_with(scratch.make<Row>(kSampled), kSampled, [last = rows_ - 1](int64_t i) {
    return static_cast<Row>(last * i / (kSampled - 1));
  });
  std::vector<Vector> sample;
  for (const Vector& key : keys_) sample.push_back(gather(key, rows, kSampled, scratch));
  packing_ = KeyPacking::of(sample, kSampled, scratch);
  if (packing_) packing_ = packing_->with_margin();
  return packing_ && packing_->fits_a_word();
}

void JoinIndex::measure_ranges(bool nulls_equal) {
  const KeyPacking none{std::vector<KeyPacking::Field>(keys_.size())};
  std::vector<KeyPacking> shares(context_.threads(), none);
  std::atomic<bool> can_pack = true;
  context_.run_blocks(context_.statistics(), rows_, [&](int64_t first, int64_t n, Worker& worker) {
    const auto own = can_pack ? KeyPacking::of(keys_from(first), n, worker.scratch) : std::nullopt;
    if (own) return shares[worker.index].include(*own);
    can_pack = false;
  });
  packing_ = none;
  for (const KeyPacking& share : shares) packing_->include(share);
  for (KeyPacking::Field& field : packing_->fields) field.has_null &= nulls_equal;
  if (!can_pack || !packing_->fits_a_word()) packing_.reset();
}

bool JoinIndex::encode() {
  std::atomic<bool> all_fit = true;
  context_.run_blocks(operator_, rows_, [&](int64_t first, int64_t n, Worker& worker) {
    if (!packing_) {
      std::copy_n(hash_rows(keys_from(first), n, seed_, worker.scratch), n, codes_.data() + first);
    } else if (all_fit &&
               packing_->pack(keys_from(first), n, codes_.data() + first, worker.scratch)) {
      all_fit = indexed_ != nullptr;  // Ranges that were measured leave out only the nulls.
    }
  });
  return all_fit;
}

JoinIndex::Variant JoinIndex::choose(const Probes& probes) const {
  const double codes = packing_ ? static_cast<double>(packing_->capacity()) : 1e30;
  const auto rows = static_cast<double>(rows_);
  const auto cache = static_cast<double>(host_topology().l2_bytes);
  const auto can_merge = [&] {
    return packing_ && !indexed_ && std::is_sorted(codes_.data(), codes_.data() + rows_);
  };
  const std::string& forced = context_.options().join;
  if (forced == "hashed") return Variant::hashed;
  if (forced == "partitioned") return Variant::partitioned;
  if (forced == "direct" && codes < 1 << 27) return Variant::direct;
  if (forced == "ranked" && codes < 1 << 30) return Variant::ranked;
  if (forced == "merged" && can_merge()) return Variant::merged;
  // An array of rows is worth clearing if it is dense, or stays in cache and is read often enough.
  if (codes < kNoRow && codes <= std::max(4 * rows, std::min(cache / 4, 1024 + probes.rows)))
    return Variant::direct;
  // Up to here, ranks and their array are no larger than a hash table.
  if (codes < kNoRow && codes <= 128 * rows + std::min(4 * probes.rows, 4 * cache))
    return Variant::ranked;
  if (32 * rows <= cache) return Variant::hashed;
  return probes.look_sorted && can_merge() ? Variant::merged : Variant::partitioned;
}

/// Rows go in from the last, so each chain is in order. Each thread fills its own share of the
/// heads.
void JoinIndex::chain_into_heads(
    const std::function<const Row*(int64_t, int64_t, Arena&)>& slots_of) {
  const int64_t shares = rows_ < 1 << 18 ? 1 : std::min(context_.threads(), 8);
  context_.run(operator_, shares, [&](int64_t share, Worker& worker) {
    const int64_t low = heads_.size() * share / shares;
    const int64_t size = heads_.size() * (share + 1) / shares - low;
    std::fill_n(heads_.data() + low, size, kNoRow);
    Row* heads = heads_.data();
    Row* next = next_.data();
    Row ends = kNoRow;  // It keeps all its bits while every row ends its chain.
    for (int64_t end = rows_; end > 0; end -= kBatchRows) {
      const Arena::Scope scope(worker.scratch);
      const int64_t n = std::min(end, kBatchRows);
      const int64_t first = end - n;
      const Row* slots = slots_of(first, n, worker.scratch);
      const Mask is_ours = fill_with(
          worker.scratch.make<uint8_t>(n), n,
          [=, start = Row(low), count = Row(size)](int64_t i) { return slots[i] - start < count; });
      Row* ours = worker.scratch.make<Row>(n + 8);
      for (int64_t k = rows_of(
               both(is_ours, indexed_ ? indexed_ + first : nullptr, n, worker.scratch), n, ours);
           k-- > 0;) {
        const auto row = static_cast<Row>(first + ours[k]);
        ends &= next[row] = std::exchange(heads[slots[ours[k]]], row);
      }
    }
    if (ends != kNoRow) is_unique_ = false;
  });
}

void JoinIndex::build_direct() {
  heads_.resize(static_cast<int64_t>(packing_->capacity()));
  chain_into_heads([&](int64_t first, int64_t n, Arena& arena) {
    return fill_with(arena.make<Row>(n), n, [codes = codes_.data() + first](int64_t i) {
      return static_cast<Row>(codes[i]);
    });
  });
}

void JoinIndex::build_ranked() {
  ranks_.grow(static_cast<int64_t>(packing_->capacity() / 32 + 1));
  uint64_t* words = ranks_.data();
  for (int64_t row = 0; row < rows_; ++row) {
    __builtin_prefetch(words + codes_[std::min(row + 2 * kPrefetchedRows, rows_ - 1)] / 32);
    words[codes_[row] / 32] |= uint64_t{is_indexed(row)} << codes_[row] % 32;
  }
  Row* counts = context_.caller().scratch.make<Row>(kBatchRows);
  uint64_t before = 1;  // The rank 0 is that of every code that is not there.
  for (int64_t first = 0; first < ranks_.size(); first += kBatchRows) {
    const int64_t n = std::min(kBatchRows, ranks_.size() - first);
    fill_with(counts, n, [=](int64_t i) { return __builtin_popcountll(words[first + i]); });
    for (int64_t i = 0; i < n; ++i)
      words[first + i] |= std::exchange(before, before + counts[i]) << 32;
  }
  heads_.resize(static_cast<int64_t>(before));
  Array<Row> ranks(context_.budget(), rows_);
  context_.run_blocks(operator_, rows_, [&](int64_t first, int64_t n, Worker& worker) {
    find_ranks(codes_.data() + first, n, ranks.data() + first, worker.scratch);
  });
  chain_into_heads([&](int64_t first, int64_t, Arena&) { return ranks.data() + first; });
}

void JoinIndex::find_ranks(const uint64_t* codes, int64_t n, Row* ranks, Arena& arena) const {
  const auto rank_in = [=](uint64_t word, int64_t i) {
    const uint32_t up_to_ours = static_cast<uint32_t>(word) << (31 - codes[i] % 32);
    return (static_cast<Row>(word >> 32) + __builtin_popcount(up_to_ours) - 1) &
           -(up_to_ours >> 31);
  };
  const uint64_t* words = ranks_.data();
  if (8 * ranks_.size() <= host_topology().l2_bytes) {
    look_up(ranks, n, [=](int64_t i) { return rank_in(words[codes[i] / 32], i); });
    return;
  }
  // A loop that only loads has many more of its misses under way at once.
  const uint64_t* found =
      look_up(arena.make<uint64_t>(n), n, [=](int64_t i) { return words[codes[i] / 32]; });
  look_up(ranks, n, [=](int64_t i) { return rank_in(found[i], i); });
}

void JoinIndex::build_hashed() {
  int64_t room = rows_;
  if (rows_ > 1 << kRegionBits) {
    std::vector<DistinctSketch> sketches(context_.threads());
    context_.run_blocks(context_.statistics(), rows_,
                        [&](int64_t first, int64_t n, Worker& worker) {
                          sketches[worker.index].add(
                              fill_with(worker.scratch.make<uint64_t>(n), n,
                                        [codes = codes_.data() + first, seed = seed_](int64_t i) {
                                          return scramble(codes[i] ^ seed);
                                        }),
                              n);
                        });
    for (const DistinctSketch& sketch : sketches) sketches[0].merge(sketch);
    room = distinct_ = std::min(rows_, static_cast<int64_t>(sketches[0].estimate()));
  }
  while (!build_partitioned(room)) room *= 2;
}

/// Gives false if the keys are more than was thought. The variant `hashed` has one partition.
bool JoinIndex::build_partitioned(int64_t room) {
  const int region_bits = variant_ == Variant::partitioned ? kRegionBits : 62;
  table_.reset(room, region_bits);
  const int64_t regions = std::max<int64_t>(table_.slots() >> region_bits, 1);
  // Each slab of rows is sorted by region on its own.
  constexpr int64_t kSlabRows = 1 << 18;
  std::vector<std::optional<Partitioning>> slabs((rows_ + kSlabRows - 1) / kSlabRows);
  context_.run(operator_, std::ssize(slabs), [&](int64_t slab, Worker& worker) {
    const int64_t first = slab * kSlabRows;
    const int64_t n = std::min(kSlabRows, rows_ - first);
    Row* parts = worker.scratch.make<Row>(n);
    for (int64_t i = 0; i < n; ++i)
      parts[i] = is_indexed(first + i) ? table_.home_of(codes_[first + i]) >> region_bits : regions;
    std::fill_n(next_.data() + first, n, kNoRow);
    slabs[slab].emplace(parts, n, regions + 1, context_.budget());
  });
  std::atomic<bool> has_room = true;
  context_.run(operator_, regions, [&](int64_t region, Worker&) {
    int64_t left = table_.slots() / regions * 3 / 4;
    for (int64_t slab = std::ssize(slabs); slab-- > 0;) {
      const std::span<const Row> rows = (*slabs[slab])[region];
      const uint64_t* codes = codes_.data() + slab * kSlabRows;
      for (int64_t k = std::ssize(rows); k-- > 0;) {
        if (k >= 2 * kPrefetchedRows) __builtin_prefetch(codes + rows[k - 2 * kPrefetchedRows]);
        if (k >= kPrefetchedRows) table_.prefetch(codes[rows[k - kPrefetchedRows]]);
        const auto row = static_cast<Row>(slab * kSlabRows + rows[k]);
        const Row follower = std::exchange(table_[codes[rows[k]]], row);
        const bool is_new = follower == kNoRow;
        if (!is_new) next_[row] = follower;  // Other threads write the rows beside it.
        if (!is_new && is_unique_) is_unique_ = false;
        if ((left -= is_new) < 0) return has_room.store(false);
      }
    }
  });
  return has_room;
}

void JoinIndex::chain_sorted() {
  context_.run_blocks(operator_, rows_, [&](int64_t first, int64_t n, Worker&) {
    Row ends = kNoRow;
    for (int64_t row = first; row < first + n; ++row)
      ends &= next_[row] =
          row + 1 < rows_ && codes_[row + 1] == codes_[row] ? static_cast<Row>(row + 1) : kNoRow;
    if (ends != kNoRow) is_unique_ = false;
  });
}

bool JoinIndex::chains_are_exact() {
  std::atomic<bool> are_exact = true;
  context_.run_blocks(operator_, rows_, [&](int64_t first, int64_t n, Worker& worker) {
    Row* followers = worker.scratch.make<Row>(n);
    for (int64_t row = first; row < first + n; ++row)
      followers[row - first] =
          is_indexed(row) && next_[row] != kNoRow ? next_[row] : static_cast<Row>(row);
    uint8_t* same = filled_mask(true, n, worker.scratch);
    for (const Vector& key : keys_)
      keep_equal(key.from(first), key, followers, n, same, worker.scratch);
    if (count_ones(same, n) < n) are_exact = false;
  });
  return are_exact;
}

/// Walks both sides together. Gives false if these codes are not in order.
bool JoinIndex::merge(const uint64_t* codes, Mask fits, int64_t n, Row* rows) const {
  const uint64_t* sorted = codes_.data();
  int64_t at = 0;
  uint64_t last = 0;
  for (int64_t i = 0; i < n; ++i) {
    if (fits && !fits[i]) continue;
    const uint64_t code = codes[i];
    if (code < std::exchange(last, code)) return false;
    at += at < rows_ && sorted[at] < code;
    if (at < rows_ && sorted[at] < code) {
      int64_t step = 1;
      for (; at + step < rows_ && sorted[at + step] < code; step *= 2) at += step;
      at = std::lower_bound(sorted + at, sorted + std::min(at + step, rows_), code) - sorted;
    }
    rows[i] = at < rows_ && sorted[at] == code ? static_cast<Row>(at) : kNoRow;
  }
  return true;
}

Row* JoinIndex::find(std::span<const Vector> keys, int64_t n, Arena& arena) {
  Row* rows = arena.make<Row>(n);
  if (rows_ == 0) return std::fill_n(rows, n, kNoRow) - n;
  const Arena::Scope scope(arena);
  uint64_t* codes = packing_ ? arena.make<uint64_t>(n) : hash_rows(keys, n, seed_, arena);
  Mask matches = packing_ ? packing_->pack(keys, n, codes, arena) : nullptr;
  if (variant_ == Variant::direct) {
    look_up(rows, n, [=, heads = heads_.data()](int64_t i) { return heads[codes[i]]; });
  } else if (variant_ == Variant::ranked) {
    find_ranks(codes, n, rows, arena);
    gather(heads_.data(), sizeof(Row), rows, n, rows);
  } else if (variant_ != Variant::merged) {
    table_.find(codes, n, rows, arena);
  } else if (!merge(codes, matches, n, rows)) {
    std::call_once(hashes_instead_, [&] {
      table_.reset(rows_);
      for (int64_t row = rows_; row-- > 0;) {
        table_.prefetch(codes_[std::max<int64_t>(row - kPrefetchedRows, 0)]);
        table_[codes_[row]] = static_cast<Row>(row);
      }
    });
    table_.find(codes, n, rows, arena);
  }
  if (!packing_) {
    const Row* candidates = fill_with(arena.make<Row>(n), n,
                                      [=](int64_t i) { return rows[i] == kNoRow ? 0 : rows[i]; });
    uint8_t* same = filled_mask(true, n, arena);
    for (size_t k = 0; k < keys.size(); ++k)
      keep_equal(keys[k], keys_[k], candidates, n, same, arena);
    matches = same;
  }
  if (matches) fill_with(rows, n, [=](int64_t i) { return rows[i] | (Row{matches[i]} - 1); });
  return rows;
}

void JoinIndex::describe(OperatorReport& report) const {
  report.variant = kNames[static_cast<size_t>(variant_)];
  if (variant_ == Variant::merged && table_.slots() > 0) report.variant += ", then hashed";
  report.statistics = fmt::format(
      "{} built, keys {}, {}", count_text(rows_, "row"), is_unique_ ? "unique" : "repeated",
      packing_ ? fmt::format("packed in {} bits",
                             64 - std::countl_zero(static_cast<uint64_t>(packing_->capacity() - 1)))
               : "hashed");
  if (distinct_ >= 0) report.statistics += fmt::format(", about {} distinct", distinct_);
  report.table_bytes = table_.bytes() + 4 * heads_.size() + 8 * ranks_.size();
}

}  // namespace sunward::tables
