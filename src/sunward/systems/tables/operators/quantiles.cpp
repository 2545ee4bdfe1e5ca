#include "sunward/systems/tables/operators/quantiles.h"

#include <bit>
#include <cmath>

#include "sunward/systems/tables/data/loops.h"
#include "sunward/systems/tables/operators/keys.h"

namespace sunward::tables {
namespace {

/// Values as integers in their order, with NaN last.
using Ordered = std::span<int64_t>;

void write_ordered(const double* values, int64_t n, int64_t* out) {
  fill_with(out, n, [bits = reinterpret_cast<const int64_t*>(values)](int64_t i) {
    constexpr int64_t kGreatest = std::numeric_limits<int64_t>::max();
    const int64_t ordered = flip_if_negative(bits[i]);
    return (bits[i] & kGreatest) > 0x7ff0000000000000 ? kGreatest : ordered;
  });
}

/// Where a quantile lies among so many values.
struct QuantilePlace {
  QuantilePlace(const Aggregate& aggregate, int64_t count) {
    const double place = aggregate.parameter * static_cast<double>(count - 1);
    const bool interpolates = aggregate.function == "quantile";
    rank = static_cast<int64_t>(interpolates ? place : std::round(place));
    beyond = interpolates ? place - static_cast<double>(rank) : 0;
  }

  /// `values` are those from the rank `first` on, and must reach past this one's if it is not
  /// whole.
  double among(Ordered values, int64_t first) const {
    const auto as_float = [](int64_t bits) {
      return std::bit_cast<double>(flip_if_negative(bits));
    };
    const auto at = values.begin() + (rank - first);
    std::nth_element(values.begin(), at, values.end());
    const double lower = as_float(*at);
    if (beyond == 0) return lower;
    const double upper = as_float(*std::min_element(at + 1, values.end()));
    return lower == upper ? lower : lower + beyond * (upper - lower);
  }

  int64_t rank;
  double beyond;  ///< The share of the way to the next value.
};

/// Two values from a sample, between which the one of that rank almost surely lies.
Range bracket(std::span<const Ordered> blocks, int64_t count, int64_t rank) {
  constexpr int64_t kSampled = 8192;
  constexpr int64_t kMargin = 200;  // Over four standard deviations of a rank in the sample.
  const int64_t stride = count / kSampled;
  std::vector<int64_t> sample;
  int64_t next = 0;
  for (const Ordered block : blocks) {
    for (; next < std::ssize(block);
         next += 1 + static_cast<int64_t>(scramble(sample.size()) % (2 * stride - 1)))
      sample.push_back(block[next]);
    next -= std::ssize(block);
  }
  const auto value_at = [&](int64_t place) {
    if (place < 0 || place >= std::ssize(sample)) return place < 0 ? Range{}.high : Range{}.low;
    std::nth_element(sample.begin(), sample.begin() + place, sample.end());
    return sample[place];
  };
  const auto middle = static_cast<int64_t>(Wide{rank} * std::ssize(sample) / count);
  return {value_at(middle - kMargin), value_at(middle + kMargin)};
}

/// Appends the values in the range, and gives how many lie below it.
int64_t sift(Ordered block, const Range& range, Array<int64_t>& kept) {
  int64_t below = 0;
  for (int64_t first = 0; first < std::ssize(block); first += kBatchRows) {
    const int64_t n = std::min(kBatchRows, std::ssize(block) - first);
    const int64_t* values = block.data() + first;
    uint8_t inside[kBatchRows];
    Row rows[kBatchRows + 8];
    below += sum_of<int64_t>(n, [=](int64_t i) { return values[i] < range.low; });
    fill_with(inside, n,
              [=](int64_t i) { return (values[i] >= range.low) & (values[i] <= range.high); });
    const int64_t count = rows_of(inside, n, rows);
    kept.resize(kept.size() + count);
    gather(values, 8, rows, count, kept.data() + kept.size() - count);
  }
  return below;
}

/// Of many values it selects only among those that a sample puts near the quantile.
double quantile_of(const Aggregate& aggregate, std::span<const Ordered> blocks, int64_t count,
                   Budget& budget) {
  constexpr int64_t kLeastBracketed = 1 << 15;
  constexpr Range kAll{Range{}.high, Range{}.low};
  const QuantilePlace place(aggregate, count);
  if (count < kLeastBracketed && blocks.size() == 1) return place.among(blocks[0], 0);
  for (Range range = count < kLeastBracketed ? kAll : bracket(blocks, count, place.rank);;
       range = kAll) {
    Array<int64_t> near(budget);
    int64_t below = 0;
    for (const Ordered block : blocks) below += sift(block, range, near);
    if (below <= place.rank && place.rank + (place.beyond > 0) < below + near.size())
      return place.among({near.data(), static_cast<size_t>(near.size())}, below);
  }
}

/// With no keys, the values stay in the blocks that each thread wrote.
class OverallQuantile : public Accumulator {
 public:
  OverallQuantile(const Aggregate& aggregate, Budget& budget)
      : aggregate_(aggregate), budget_(budget), arenas_{std::make_shared<Arena>(budget)} {}

  void grow(int64_t /*groups*/) override {}

  void add(const Grouping& grouping, const Vector& values, Arena& scratch) override {
    Row* rows = scratch.make<Row>(grouping.rows + 8);
    const int64_t n = values.valid ? rows_of(values.valid, grouping.rows, rows) : grouping.rows;
    const Ordered block = blocks_.emplace_back(arenas_[0]->make<int64_t>(n), n);
    write_ordered((values.valid ? gather(values, rows, n, scratch) : values).as<double>(), n,
                  block.data());
    count_ += n;
  }

  void merge(const Accumulator& other, const Row* /*from*/, const Row* /*to*/, int64_t n) override {
    const auto& theirs = static_cast<const OverallQuantile&>(other);
    if (n == 0) return;
    arenas_.insert(arenas_.end(), theirs.arenas_.begin(), theirs.arenas_.end());
    blocks_.insert(blocks_.end(), theirs.blocks_.begin(), theirs.blocks_.end());
    count_ += theirs.count_;
  }

  Vector finish(Arena& arena) override {
    auto* result = arena.make<double>(1);
    *result = count_ > 0 ? quantile_of(aggregate_, blocks_, count_, budget_) : 0;
    arenas_.clear();
    return {Lane::real, result, filled_mask(count_ > 0, 1, arena)};
  }

 private:
  Aggregate aggregate_;
  Budget& budget_;
  std::vector<std::shared_ptr<Arena>> arenas_;
  std::vector<Ordered> blocks_;
  int64_t count_ = 0;
};

class Quantile : public Accumulator {
 public:
  Quantile(const Aggregate& aggregate, Budget& budget)
      : aggregate_(aggregate), budget_(budget), ids_(budget), values_(budget) {}

  void grow(int64_t groups) override { groups_ = groups; }

  void add(const Grouping& grouping, const Vector& values, Arena& /*scratch*/) override {
    const int64_t first = make_room(grouping.rows);
    write_ordered(values.as<double>(), grouping.rows, values_.data() + first);
    std::copy_n(grouping.ids, grouping.rows, ids_.data() + first);
    if (!values.valid) return;
    int64_t count = first;
    for (int64_t i = 0; i < grouping.rows; count += values.valid[i++]) {
      ids_[count] = ids_[first + i];
      values_[count] = values_[first + i];
    }
    ids_.resize(count);
    values_.resize(count);
  }

  void seal() override { by_group_.emplace(ids_.data(), ids_.size(), groups_, budget_); }

  void merge(const Accumulator& other, const Row* from, const Row* to, int64_t n) override {
    const auto& theirs = static_cast<const Quantile&>(other);
    for (int64_t i = 0; i < n; ++i) {
      const std::span<const Row> rows = (*theirs.by_group_)[from[i]];
      const int64_t first = make_room(std::ssize(rows));
      std::fill_n(ids_.data() + first, rows.size(), to[i]);
      gather(theirs.values_.data(), 8, rows.data(), std::ssize(rows), values_.data() + first);
    }
  }

  Vector finish(Arena& arena) override {
    seal();
    auto* results = arena.make<double>(groups_);
    auto* valid = arena.make<uint8_t>(groups_);
    Array<int64_t> own(budget_);
    for (int64_t group = 0; group < groups_; ++group) {
      const std::span<const Row> rows = (*by_group_)[group];
      own.resize(std::ssize(rows));
      gather(values_.data(), 8, rows.data(), own.size(), own.data());
      valid[group] = !rows.empty();
      const Ordered block(own.data(), rows.size());
      results[group] = rows.empty() ? 0 : quantile_of(aggregate_, {&block, 1}, own.size(), budget_);
    }
    by_group_.reset();
    ids_.release();
    values_.release();
    return {Lane::real, results, valid};
  }

 private:
  int64_t make_room(int64_t more) {
    check_row_count(ids_.size() + more);
    ids_.resize(ids_.size() + more);
    values_.resize(ids_.size());
    return ids_.size() - more;
  }

  Aggregate aggregate_;
  Budget& budget_;
  int64_t groups_ = 0;
  Array<Row> ids_;
  Array<int64_t> values_;
  std::optional<Partitioning> by_group_;
};

}  // namespace

std::unique_ptr<Accumulator> make_quantile(const Aggregate& aggregate, bool has_keys,
                                           Budget& budget) {
  if (has_keys) return std::make_unique<Quantile>(aggregate, budget);
  return std::make_unique<OverallQuantile>(aggregate, budget);
}

}  // namespace sunward::tables
