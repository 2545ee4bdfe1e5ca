#include "sunward/systems/tables/operators/sort.h"

#include <bit>
#include <cmath>

#include "sunward/systems/tables/data/hashing.h"
#include "sunward/systems/tables/data/loops.h"
#include "sunward/systems/tables/operators/collect.h"
#include "sunward/systems/tables/operators/sort_words.h"

namespace sunward::tables {
namespace {

/// Drops rows that cannot be among the first `limit`, since that many have a smaller leading word.
class TopFilter : public Step {
 public:
  TopFilter(Context& context, const Sort& how, const std::string& label)
      : Step(context.add_operator("top-k filter", label)), key_(how.keys[0]), limit_(how.limit) {
    for (int i = 0; i < context.threads(); ++i)
      shares_.push_back({Array<uint64_t>(context.budget())});
  }

  void push(const Batch& batch, Worker& worker) override {
    Share& own = shares_[worker.index];
    const int64_t n = batch.size();
    const uint64_t* words = leading_words(batch[key_.column], key_, n, worker.scratch);
    Row* rows = worker.scratch.make<Row>(n + 8);
    const auto rows_up_to = [&](uint64_t most) {
      return rows_of(fill_with(worker.scratch.make<uint8_t>(n), n,
                               [=](int64_t i) { return words[i] <= most; }),
                     n, rows);
    };
    int64_t count = rows_up_to(own.threshold);
    own.best.resize(own.best.size() + count);
    gather(words, 8, rows, count, own.best.data() + own.best.size() - count);
    if (own.best.size() >= 2 * limit_) {
      std::nth_element(own.best.data(), own.best.data() + limit_ - 1,
                       own.best.data() + own.best.size());
      own.best.resize(limit_);
      count = rows_up_to(own.threshold = own.best[limit_ - 1]);
    }
    if (count > 0) emit(batch.select(rows, count), worker);
  }

 private:
  struct alignas(64) Share {
    Array<uint64_t> best;
    uint64_t threshold = ~uint64_t{0};
  };

  SortKey key_;
  int64_t limit_;
  std::vector<Share> shares_;
};

/// A stable radix sort from the most significant bits, which fetches a row's next word only if it
/// ties. All threads split a large range together, and then each takes small ones.
class RadixSort {
 public:
  RadixSort(const SortWords& words, int64_t rows, int64_t limit, Context& context,
            Operator& charged)
      : words_(words),
        limit_(limit),
        context_(context),
        operator_(charged),
        entries_(context.budget(), rows),
        spare_(context.budget(), rows) {}

  std::shared_ptr<Array<Row>> run() {
    const int64_t rows = entries_.size();
    context_.run_blocks(operator_, rows, [&](int64_t first, int64_t n, Worker&) {
      for (int64_t i = first; i < first + n; ++i) entries_[i].row = static_cast<Row>(i);
    });
    const int64_t large = std::max<int64_t>(rows / (2 * context_.threads()), 1 << 16);
    std::vector<Span> open;
    std::vector<Span> small;
    for (add_span({0, rows}, open); !open.empty();) {
      const Span span = open.back();
      open.pop_back();
      if (span.size() <= large || span.is_nearly_sorted) {
        small.push_back(span);
      } else {
        split(span, 2 * context_.threads(), open, context_.caller());
      }
    }
    context_.run(operator_, std::ssize(small),
                 [&](int64_t i, Worker& worker) { finish(small[i], worker); });
    spare_.release();
    auto order = std::make_shared<Array<Row>>(context_.budget(), std::min(rows, limit_));
    context_.run_blocks(operator_, order->size(), [&](int64_t first, int64_t n, Worker&) {
      for (int64_t i = first; i < first + n; ++i) (*order)[i] = entries_[i].row;
    });
    return order;
  }

 private:
  static constexpr int64_t kMostInserted = 24;
  static constexpr int kMostDigitBits = 11;

  /// Entries that tie on all words before `place`.
  struct Span {
    int64_t size() const { return end - begin; }

    int64_t begin;
    int64_t end;
    SortWords::Place place;
    bool has_words = false;
    bool is_nearly_sorted = false;  ///< No entry is more than kMostInserted from its place.
  };
  /// What one block of a span holds.
  struct Survey {
    uint64_t low = ~uint64_t{0};
    uint64_t high = 0;
    bool is_sorted = true;
  };

  void add_span(const Span& span, std::vector<Span>& open) const {
    if (span.size() > 1 && span.begin < limit_) open.push_back(span);
  }

  void finish(const Span& whole, Worker& worker) {
    for (std::vector<Span> open{whole}; !open.empty();) {
      const Span span = open.back();
      open.pop_back();
      if (span.is_nearly_sorted || span.size() <= kMostInserted) {
        insert_each(span);
        add_ties(span, open);
      } else {
        split(span, 1, open, worker);
      }
    }
  }

  void insert_each(const Span& span) {
    SortEntry* entries = entries_.data() + span.begin;
    if (!span.has_words) words_.fill(span.place, entries, span.size());
    for (int64_t i = 1, n = span.size(); i < n; ++i) {
      const SortEntry entry = entries[i];
      int64_t at = i;
      for (; at > 0 && entries[at - 1].word > entry.word; --at) entries[at] = entries[at - 1];
      entries[at] = entry;
    }
  }

  void add_ties(const Span& span, std::vector<Span>& open) const {
    const SortEntry* entries = entries_.data();
    for (int64_t begin = span.begin, end = 0; begin < span.end; begin = end) {
      for (end = begin + 1; end < span.end && entries[end].word == entries[begin].word;) ++end;
      if (end - begin < 2) continue;
      if (const auto next = words_.after(span.place, entries[begin].word))
        add_span({begin, end, *next}, open);
    }
  }

  /// Calls `body(block, first, end)` for each of a span's blocks, on all threads if there are
  /// several.
  template <class Body>
  void for_blocks(const Span& span, int64_t blocks, Body body) {
    if (blocks == 1) return body(0, span.begin, span.end);
    context_.run(operator_, blocks, [&](int64_t block, Worker&) {
      body(block, span.begin + span.size() * block / blocks,
           span.begin + span.size() * (block + 1) / blocks);
    });
  }

  Survey survey(const Span& span, int64_t blocks, Arena& scratch) {
    auto* surveys = scratch.make<Survey>(blocks);
    SortEntry* entries = entries_.data();
    for_blocks(span, blocks, [&](int64_t block, int64_t first, int64_t end) {
      if (!span.has_words) words_.fill(span.place, entries + first, end - first);
      Survey own;
      for (int64_t i = first; i < end; ++i) {
        const uint64_t word = entries[i].word;
        own = {std::min(own.low, word), std::max(own.high, word),
               own.is_sorted && word >= own.high};
      }
      surveys[block] = own;
    });
    Survey all;
    for (const Survey& one : std::span(surveys, blocks))
      all = {std::min(all.low, one.low), std::max(all.high, one.high),
             all.is_sorted && one.is_sorted && one.low >= all.high};
    return all;
  }

  /// Sorts a span by the highest bits in which its words differ.
  void split(const Span& span, int64_t blocks, std::vector<Span>& open, Worker& worker) {
    const Arena::Scope scope(worker.scratch);
    const Survey words = survey(span, blocks, worker.scratch);
    if (words.is_sorted) return add_ties(span, open);
    const int bits = std::min(kMostDigitBits,
                              static_cast<int>(std::bit_width(static_cast<uint64_t>(span.size()))));
    const int shift = std::max(static_cast<int>(std::bit_width(words.high - words.low)) - bits, 0);
    const auto digits = static_cast<int64_t>((words.high - words.low) >> shift) + 1;
    auto* places = reinterpret_cast<Row*>(filled_mask(false, 4 * blocks * digits, worker.scratch));
    SortEntry* entries = entries_.data();
    SortEntry* spare = spare_.data();
    const uint64_t low = words.low;
    for_blocks(span, blocks, [=](int64_t block, int64_t first, int64_t end) {
      Row* counts = places + block * digits;
      for (int64_t i = first; i < end; ++i) ++counts[((spare[i] = entries[i]).word - low) >> shift];
    });
    // Neighbouring small buckets are left to one insertion sort.
    int64_t at = span.begin;
    int64_t small_from = at;
    for (int64_t digit = 0; digit < digits; ++digit) {
      const int64_t begin = at;
      for (int64_t block = 0; block < blocks; ++block)
        at += std::exchange(places[block * digits + digit], static_cast<Row>(at));
      if (at - begin <= kMostInserted) continue;
      add_span({small_from, begin, span.place, true, true}, open);
      add_span({begin, at, span.place, true}, open);
      small_from = at;
    }
    add_span({small_from, at, span.place, true, true}, open);
    for_blocks(span, blocks, [=](int64_t block, int64_t first, int64_t end) {
      Row* next = places + block * digits;
      for (int64_t i = first; i < end; ++i)
        entries[next[(spare[i].word - low) >> shift]++] = spare[i];
    });
  }

  const SortWords& words_;
  int64_t limit_;
  Context& context_;
  Operator& operator_;
  Array<SortEntry> entries_;
  Array<SortEntry> spare_;
};

/// How many other rows have the same key as a row does, judged from the ties within a sample.
double estimate_ties(const Vector& key, int64_t rows, Arena& arena) {
  const Arena::Scope scope(arena);
  // Each stretch gives two neighbours, which shows the ties of sorted rows too.
  const auto pairs = static_cast<int64_t>(2 * std::sqrt(rows));
  const int64_t stretch = rows / pairs;
  const int64_t n = 2 * pairs;
  Row* places = arena.make<Row>(n);
  for (int64_t i = 0; i < n; ++i)
    places[i] = static_cast<Row>(i / 2 * stretch + scramble(i / 2) % (stretch - 1) + i % 2);
  const Vector sample = gather(key, places, n, arena);
  uint64_t* hashes = hash_rows({&sample, 1}, n, process_seed(), arena);
  std::sort(hashes, hashes + n);
  const auto ties = static_cast<double>(hashes + n - std::unique(hashes, hashes + n));
  return ties * static_cast<double>(rows) / (0.5 * static_cast<double>(n * n));
}

/// Packing reads every key of every row, which is wasted if the first key all but settles the
/// order.
bool should_pack(std::span<const Vector> keys, int64_t rows, Context& context) {
  constexpr double kLeastTies = 0.2;
  const std::string& forced = context.options().sort;
  if (forced == "packed" || forced == "prefix") return forced == "packed";
  if (keys[0].valid) return true;  // Its nulls would take a word of their own.
  if (keys.size() == 1) return false;
  if (rows < 8 * kBatchRows) return true;
  const Charge charge(context.caller(), context.statistics());
  return estimate_ties(keys[0], rows, context.caller().scratch) >= kLeastTies;
}

bool should_filter_top(const Sort& how, int64_t rows, const std::string& forced) {
  if (!forced.empty()) return forced == "top-k" && how.limit < rows;
  // Selecting among the rows that pass costs more than the first split of a radix sort.
  return how.limit < rows / 32 || how.limit < kBatchRows;
}

}  // namespace

Pipeline sort_rows(Pipeline& input, const std::vector<bool>& needed, const Node& node) {
  const auto& how = std::get<Sort>(node.details);
  Context& context = input.context();
  if (how.limit == 0) return {context, Table{node.types}, ""};
  if (should_filter_top(how, input.rows_read(), context.options().sort))
    input.add(std::make_unique<TopFilter>(context, how, node.label), node.types);
  Operator& own = context.add_operator("sort", node.label);
  Table table = collect_contiguous(input, needed, own);
  const Charge charge(context.caller(), own);
  Arena arena(context.budget());
  std::vector<Vector> vectors;
  for (const SortKey& key : how.keys)
    vectors.push_back(table.chunks[0].columns[key.column].read(0, nullptr, table.rows(), arena));
  const SortWords words(vectors, how.keys, table.rows(),
                        should_pack(vectors, table.rows(), context), arena);
  words.describe(own.report.variant, own.report.statistics);
  auto order = RadixSort(words, table.rows(), how.limit, context, own).run();
  own.report.rows_out = order->size();
  own.report.table_bytes = table.rows() * static_cast<int64_t>(sizeof(SortEntry));
  own.report.bytes += 2 * own.report.table_bytes;
  return {context, std::move(table), "sorted rows", std::move(order)};
}

}  // namespace sunward::tables
