#include "sunward/systems/tables/operators/accumulators.h"

#include <bit>
#include <cmath>

#include "sunward/systems/tables/data/loops.h"
#include "sunward/systems/tables/operators/quantiles.h"

namespace sunward::tables {
namespace {

/// The values' bits, with all zeros for a null.
template <class T>
const T* zero_for_null(const Vector& values, int64_t n, Arena& arena) {
  if (!values.valid) return values.as<T>();
  return reinterpret_cast<const T*>(fill_with(
      arena.make<uint64_t>(n), n, [bits = values.as<uint64_t>(), valid = values.valid](int64_t i) {
        return bits[i] & -uint64_t{valid[i]};
      }));
}

template <class T>
T sum_of_group(const Grouping& grouping, Row group, const T* values) {
  return sum_of<T>(grouping.rows, [=, ids = grouping.ids](int64_t i) {
    const T value = values[i];
    return ids[i] == group ? value : 0;
  });
}

void add_wrapping(const Grouping& grouping, const uint64_t* values, uint64_t* sums) {
  if (grouping.is_one_group) {
    sums[grouping.ids[0]] += sum_of<uint64_t>(grouping.rows, [=](int64_t i) { return values[i]; });
    return;
  }
  if (grouping.are_few) {
    for (Row group = 0; group < grouping.groups; ++group)
      sums[group] += sum_of_group(grouping, group, values);
    return;
  }
  const Row* ids = grouping.ids;
#pragma GCC unroll 4
  for (int64_t i = 0, n = grouping.rows; i < n; ++i) sums[ids[i]] += values[i];
}

/// Counts rows or nulls, or sums integers, which wrap.
class IntegerSum : public Accumulator {
 public:
  IntegerSum(const Aggregate& aggregate, Budget& budget)
      : counts_rows_(aggregate.function == "len"),
        counts_nulls_(aggregate.function == "nulls"),
        is_unsigned_(accumulated_type(aggregate).id == TypeId::uint64),
        sums_(budget) {}

  void grow(int64_t groups) override {
    groups_ = groups;
    if (!counts_nulls_ || !sums_.empty()) sums_.grow(groups);
  }

  void add(const Grouping& grouping, const Vector& values, Arena& scratch) override {
    const int64_t n = grouping.rows;
    if (counts_rows_) return count_rows(grouping);
    if (counts_nulls_ && !values.valid) return;
    sums_.grow(groups_);
    Vector terms = values;
    if (counts_nulls_) {
      terms = {Lane::integer,
               fill_with(scratch.make<uint64_t>(n), n,
                         [valid = values.valid](int64_t i) { return valid[i] ^ 1; })};
    } else if (values.lane == Lane::wide) {
      terms.data = std::copy_n(values.as<Wide>(), n, scratch.make<uint64_t>(n)) - n;
    }
    add_wrapping(grouping, zero_for_null<uint64_t>(terms, n, scratch), sums_.data());
  }

  void merge(const Accumulator& other, const Row* from, const Row* to, int64_t n) override {
    const Array<uint64_t>& theirs = static_cast<const IntegerSum&>(other).sums_;
    if (theirs.empty()) return;
    sums_.grow(groups_);
    for (int64_t i = 0; i < n; ++i) sums_[to[i]] += theirs[from[i]];
  }

  Vector finish(Arena& arena) override {
    sums_.grow(groups_);
    if (!is_unsigned_) return {Lane::integer, sums_.data()};
    return {Lane::wide, std::copy_n(sums_.data(), groups_, arena.make<Wide>(groups_)) - groups_};
  }

 private:
  void count_rows(const Grouping& grouping) {
    uint64_t* counts = sums_.data();
    const Row* ids = grouping.ids;
    if (grouping.is_one_group) {
      counts[ids[0]] += grouping.rows;
    } else if (grouping.are_few) {
      for (Row group = 0; group < grouping.groups; ++group)
        counts[group] += sum_of<Row>(grouping.rows, [=](int64_t i) { return ids[i] == group; });
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0, n = grouping.rows; i < n; ++i) ++counts[ids[i]];
    }
  }

  bool counts_rows_;
  bool counts_nulls_;
  bool is_unsigned_;
  int64_t groups_ = 0;
  Array<uint64_t> sums_;  ///< Empty while it counts nulls and has met none.
};

/// Sums in 64 bits for as long as the values' magnitudes show that no sum can overflow.
class DecimalSum : public Accumulator {
 public:
  explicit DecimalSum(Budget& budget) : narrow_(budget), wide_(budget) {}

  void grow(int64_t groups) override {
    narrow_.grow(groups);
    if (!wide_.empty()) wide_.grow(groups);
  }

  void add(const Grouping& grouping, const Vector& values, Arena& scratch) override {
    const int64_t n = grouping.rows;
    if (values.lane == Lane::integer) {
      const auto* terms = zero_for_null<int64_t>(values, n, scratch);
      const double most = std::ldexp(n, magnitude_bits(terms, n));
      // Emptying the narrow sums takes a pass over the groups, which a batch must be worth.
      if (bound_ + most > kMostNarrow && most <= kMostNarrow && narrow_.size() <= 4 * n) carry();
      if (bound_ + most <= kMostNarrow) {
        bound_ += most;
        return add_wrapping(grouping, reinterpret_cast<const uint64_t*>(terms),
                            reinterpret_cast<uint64_t*>(narrow_.data()));
      }
    }
    wide_.grow(narrow_.size());
    const Wide* terms = widened(values, n, scratch).as<Wide>();
    for (int64_t i = 0; i < n; ++i)
      if (values.is_valid(i)) add_wide(grouping.ids[i], terms[i]);
  }

  void merge(const Accumulator& other, const Row* from, const Row* to, int64_t n) override {
    const auto& theirs = static_cast<const DecimalSum&>(other);
    // One table's groups come in many calls, but together they add no more than its bound.
    if (std::exchange(merging_, &theirs) != &theirs) bound_ += theirs.bound_;
    const bool stays_narrow = theirs.wide_.empty() && bound_ <= kMostNarrow;
    if (!stays_narrow) wide_.grow(narrow_.size());
    for (int64_t i = 0; i < n; ++i) {
      if (stays_narrow) {
        narrow_[to[i]] += theirs.narrow_[from[i]];
        continue;
      }
      add_wide(to[i], theirs.narrow_[from[i]]);
      if (!theirs.wide_.empty()) add_wide(to[i], theirs.wide_[from[i]]);
    }
  }

  Vector finish(Arena& /*arena*/) override {
    if (wide_.empty()) return {Lane::integer, narrow_.data()};
    carry();
    const Wide limit = power_of_ten(kMostDigits);
    for (int64_t i = 0; i < wide_.size(); ++i)
      if (wide_[i] >= limit || wide_[i] <= -limit) overflow();
    return {Lane::wide, wide_.data()};
  }

 private:
  static constexpr double kMostNarrow = 0x1p62;

  [[noreturn]] static void overflow() { throw ValueError("overflow in decimal addition in sum"); }

  void add_wide(int64_t group, Wide term) {
    if (__builtin_add_overflow(wide_[group], term, &wide_[group])) overflow();
  }

  void carry() {
    wide_.grow(narrow_.size());
    for (int64_t i = 0; i < narrow_.size(); ++i) add_wide(i, std::exchange(narrow_[i], 0));
    bound_ = 0;
  }

  Array<int64_t> narrow_;
  Array<Wide> wide_;  ///< Empty until it is needed.
  double bound_ = 0;  ///< On the magnitude of every narrow sum.
  const DecimalSum* merging_ = nullptr;
};

/// Keeps what each addition rounds away, so the order of the rows hardly matters.
class FloatSum : public Accumulator {
 public:
  explicit FloatSum(Budget& budget) : sums_(budget) {}

  void grow(int64_t groups) override { sums_.grow(groups); }

  void add(const Grouping& grouping, const Vector& values, Arena& scratch) override {
    const auto* terms = zero_for_null<double>(values, grouping.rows, scratch);
    Sum* sums = sums_.data();
    if (grouping.is_one_group)
      return sums[grouping.ids[0]].add(
          sum_of<double>(grouping.rows, [=](int64_t i) { return terms[i]; }));
    if (grouping.are_few) {
      for (Row group = 0; group < grouping.groups; ++group)
        sums[group].add(sum_of_group(grouping, group, terms));
      return;
    }
    const Row* ids = grouping.ids;
    for (int64_t i = 0, n = grouping.rows; i < n; ++i) sums[ids[i]].add(terms[i]);
  }

  void merge(const Accumulator& other, const Row* from, const Row* to, int64_t n) override {
    const Array<Sum>& theirs = static_cast<const FloatSum&>(other).sums_;
    for (int64_t i = 0; i < n; ++i) {
      sums_[to[i]].add(theirs[from[i]].sum);
      sums_[to[i]].error += theirs[from[i]].error;
    }
  }

  Vector finish(Arena& /*arena*/) override {
    auto* results = reinterpret_cast<double*>(sums_.data());
    for (int64_t i = 0; i < sums_.size(); ++i) {
      const Sum total = sums_[i];
      results[i] = std::isfinite(total.error) ? total.sum + total.error : total.sum;
    }
    return {Lane::real, results};
  }

 private:
  struct Sum {
    void add(double term) {
      const double total = sum + term;
      const double taken = total - sum;
      error += (sum - (total - taken)) + (term - taken);
      sum = total;
    }

    double sum;
    double error;
  };

  Array<Sum> sums_;
};

/// The least or the greatest value. Floats are kept as integers in their order. A group without
/// values gets an arbitrary one.
template <class T>
class Extreme : public Accumulator {
 public:
  Extreme(const Aggregate& aggregate, Budget& budget)
      : is_max_(aggregate.function.ends_with("max")),
        spreads_nan_(aggregate.function.starts_with("nan")),
        is_float_(aggregate.argument->type.is_float()),
        best_(budget) {}

  void grow(int64_t groups) override {
    const int64_t before = best_.size();
    best_.resize(groups);
    std::fill(best_.data() + before, best_.data() + groups, unset());
  }

  void add(const Grouping& grouping, const Vector& values, Arena& scratch) override {
    const int64_t n = grouping.rows;
    const T* candidates = candidates_of(values, n, scratch);
    if constexpr (std::is_same_v<T, int64_t>) {
      if (grouping.is_one_group) {
        const Range range = range_of(candidates, values.valid, n);
        return offer(best_[grouping.ids[0]], is_max_ ? range.high : range.low);
      }
      if (!values.valid) return offer_all(grouping.ids, candidates, n);
    }
    T* best = best_.data();
    const Row* ids = grouping.ids;
    const Mask valid = values.valid;
    for (int64_t i = 0; i < n; ++i)
      if (!valid || valid[i]) offer(best[ids[i]], candidates[i]);
  }

  void merge(const Accumulator& other, const Row* from, const Row* to, int64_t n) override {
    const Array<T>& theirs = static_cast<const Extreme&>(other).best_;
    for (int64_t i = 0; i < n; ++i)
      if (!is_unset_text(theirs[from[i]])) offer(best_[to[i]], theirs[from[i]]);
  }

  Vector finish(Arena& /*arena*/) override {
    for (int64_t i = 0; i < best_.size(); ++i) {
      if (is_unset_text(best_[i])) best_[i] = {};
      if constexpr (std::is_same_v<T, int64_t>)
        best_[i] = is_float_ ? flip_if_negative(best_[i]) : best_[i];
    }
    return {std::is_same_v<T, Text>   ? Lane::text
            : std::is_same_v<T, Wide> ? Lane::wide
            : is_float_               ? Lane::real
                                      : Lane::integer,
            best_.data()};
  }

 private:
  T unset() const {
    if constexpr (std::is_same_v<T, Text>) {
      return {~uint64_t{0}, 0};
    } else {
      const T greatest = ((T{1} << (8 * sizeof(T) - 2)) - 1) * 2 + 1;
      return is_max_ ? -greatest - 1 : greatest;
    }
  }

  static bool is_unset_text(const T& value) {
    if constexpr (std::is_same_v<T, Text>) return value.head == ~uint64_t{0};
    return false;
  }

  /// With no branch, which would be mispredicted while a miss is waited for.
  static int64_t better(int64_t a, int64_t b, int64_t flipped) {
    return a ^ ((a ^ b) & -int64_t{(b ^ flipped) < (a ^ flipped)});
  }

  void offer_all(const Row* ids, const int64_t* candidates, int64_t n) {
    auto* best = reinterpret_cast<int64_t*>(best_.data());
    const int64_t flipped = -int64_t{is_max_};
    for (int64_t i = 0; i < n; ++i) best[ids[i]] = better(best[ids[i]], candidates[i], flipped);
  }

  void offer(T& best, const T& candidate) const {
    if constexpr (std::is_same_v<T, int64_t>) {
      best = better(best, candidate, -T{is_max_});
    } else if (is_unset_text(best) || (is_max_ ? best < candidate : candidate < best)) {
      best = candidate;
    }
  }

  const T* candidates_of(const Vector& values, int64_t n, Arena& scratch) const {
    if constexpr (std::is_same_v<T, int64_t>) {
      // Both ends of the integers are NaNs. One of them always loses, and the other always wins.
      if (is_float_)
        return fill_with(
            scratch.make<int64_t>(n), n,
            [bits = values.as<int64_t>(), nan = spreads_nan_ ? ~unset() : unset()](int64_t i) {
              const int64_t ordered = flip_if_negative(bits[i]);
              return (bits[i] & std::numeric_limits<int64_t>::max()) > 0x7ff0000000000000 ? nan
                                                                                          : ordered;
            });
    }
    return (std::is_same_v<T, Wide> ? widened(values, n, scratch) : values).template as<T>();
  }

  bool is_max_;
  bool spreads_nan_;
  bool is_float_;
  Array<T> best_;
};

/// The value of a group's first or last row. Only the size of T matters.
template <class T>
class Pick : public Accumulator {
 public:
  Pick(const Aggregate& aggregate, Lane lane, Budget& budget)
      : takes_last_(aggregate.function.starts_with("last")),
        skips_nulls_(aggregate.function.ends_with("valid")),
        lane_(lane),
        ranks_(budget),
        values_(budget),
        valid_(budget) {}

  void grow(int64_t groups) override {
    ranks_.grow(groups);
    values_.grow(groups);
    valid_.grow(groups);
  }

  void add(const Grouping& grouping, const Vector& values, Arena& scratch) override {
    const T* candidates =
        (lane_ == Lane::wide ? widened(values, grouping.rows, scratch) : values).template as<T>();
    for (int64_t i = 0; i < grouping.rows; ++i) {
      const uint64_t position = grouping.positions[i];
      if (!skips_nulls_ || values.is_valid(i))
        offer(grouping.ids[i], takes_last_ ? position + 1 : ~position, candidates[i],
              values.is_valid(i));
    }
  }

  void merge(const Accumulator& other, const Row* from, const Row* to, int64_t n) override {
    const auto& theirs = static_cast<const Pick&>(other);
    for (int64_t i = 0; i < n; ++i)
      offer(to[i], theirs.ranks_[from[i]], theirs.values_[from[i]], theirs.valid_[from[i]]);
  }

  Vector finish(Arena& /*arena*/) override {
    return {lane_, values_.data(),
            count_ones(valid_.data(), valid_.size()) < valid_.size() ? valid_.data() : nullptr};
  }

 private:
  void offer(Row group, uint64_t rank, const T& value, bool is_valid) {
    if (rank <= ranks_[group]) return;
    ranks_[group] = rank;
    values_[group] = value;
    valid_[group] = is_valid;
  }

  bool takes_last_;
  bool skips_nulls_;
  Lane lane_;
  Array<uint64_t> ranks_;  ///< The greatest wins.
  Array<T> values_;
  Array<uint8_t> valid_;
};

/// Sums powers of each value's distance from its group's first, which avoids both a division for
/// each row and the cancellation of plain sums of squares.
class Variance : public Accumulator {
 public:
  Variance(const Aggregate& aggregate, Budget& budget)
      : lost_(aggregate.parameter), moments_(budget) {}

  void grow(int64_t groups) override { moments_.grow(groups); }

  void add(const Grouping& grouping, const Vector& values, Arena& scratch) override {
    Moments* moments = moments_.data();
    if (grouping.is_one_group)
      return moments[grouping.ids[0]].add(moments_of(values, grouping.rows, scratch));
    for (int64_t i = 0; i < grouping.rows; ++i)
      if (values.is_valid(i)) moments[grouping.ids[i]].add(values.as<double>()[i]);
  }

  void merge(const Accumulator& other, const Row* from, const Row* to, int64_t n) override {
    for (int64_t i = 0; i < n; ++i)
      moments_[to[i]].add(static_cast<const Variance&>(other).moments_[from[i]]);
  }

  Vector finish(Arena& arena) override {
    auto* results = arena.make<double>(moments_.size());
    auto* valid = arena.make<uint8_t>(moments_.size());
    for (int64_t i = 0; i < moments_.size(); ++i) {
      const Moments& of = moments_[i];
      valid[i] = of.count > lost_;
      results[i] = std::max(of.squares - of.sum * (of.sum / of.count), 0.0) / (of.count - lost_);
    }
    return {Lane::real, results, valid};
  }

 private:
  struct Moments {
    void add(double value) {
      if (count == 0) origin = value;
      count += 1;
      sum += value - origin;
      squares += (value - origin) * (value - origin);
    }
    void add(const Moments& other) {
      if (other.count == 0) return;
      if (count == 0) origin = other.origin;
      const double shift = other.origin - origin;
      count += other.count;
      sum += other.sum + other.count * shift;
      squares += other.squares + shift * (2 * other.sum + other.count * shift);
    }

    double count;
    double origin;
    double sum;
    double squares;
  };

  static Moments moments_of(const Vector& values, int64_t n, Arena& scratch) {
    const auto* all = values.as<double>();
    if (values.valid) {
      Row* rows = scratch.make<Row>(n + 8);
      n = rows_of(values.valid, n, rows);
      all = gather({Lane::real, all}, rows, n, scratch).as<double>();
    }
    const double origin = n > 0 ? all[0] : 0;
    return {static_cast<double>(n), origin,
            sum_of<double>(n, [=](int64_t i) { return all[i] - origin; }),
            sum_of<double>(n, [=](int64_t i) { return (all[i] - origin) * (all[i] - origin); })};
  }

  double lost_;
  Array<Moments> moments_;
};

bool is_extreme(std::string_view function) {
  return function == "min" || function == "max" || function == "nan_min" || function == "nan_max";
}

}  // namespace

bool needs_positions(const Aggregate& aggregate) {
  const std::string_view function = aggregate.function;
  return function == "first" || function == "last" || function == "first_valid" ||
         function == "last_valid";
}

Type accumulated_type(const Aggregate& aggregate) {
  const std::string_view function = aggregate.function;
  if (function == "len" || function == "nulls") return Type("l");
  const Type& type = aggregate.argument->type;
  if (needs_positions(aggregate) || (is_extreme(function) && type.id != TypeId::boolean))
    return type;
  const bool is_quantile = (function == "quantile" || function == "nearest_quantile") &&
                           aggregate.parameter >= 0 && aggregate.parameter <= 1;
  if (type.is_float() && (function == "sum" || function == "var" || is_quantile)) return Type("g");
  if (function == "sum" && type.is_integer()) return Type(type.id == TypeId::uint64 ? "L" : "l");
  if (function == "sum" && type.id == TypeId::decimal)
    return Type(fmt::format("d:{},{}", kMostDigits, type.scale));
  throw InputError("tables have no aggregate {} of Arrow's type {}", quote(function),
                   quote(type.format));
}

std::unique_ptr<Accumulator> make_accumulator(const Aggregate& aggregate, bool has_keys,
                                              Budget& budget) {
  const std::string_view function = aggregate.function;
  const Type type = accumulated_type(aggregate);
  const Lane lane = type.may_be_wide() ? Lane::wide : lane_of(type);
  using Made = std::unique_ptr<Accumulator>;
  if (needs_positions(aggregate)) {
    if (width_of(lane) == 1) return Made(new Pick<uint8_t>(aggregate, lane, budget));
    if (width_of(lane) == 8) return Made(new Pick<uint64_t>(aggregate, lane, budget));
    return Made(new Pick<Text>(aggregate, lane, budget));
  }
  if (is_extreme(function)) {
    if (lane == Lane::text) return Made(new Extreme<Text>(aggregate, budget));
    if (lane == Lane::wide) return Made(new Extreme<Wide>(aggregate, budget));
    return Made(new Extreme<int64_t>(aggregate, budget));
  }
  if (function == "var") return Made(new Variance(aggregate, budget));
  if (function.ends_with("quantile")) return make_quantile(aggregate, has_keys, budget);
  if (type.is_float()) return Made(new FloatSum(budget));
  if (type.id == TypeId::decimal) return Made(new DecimalSum(budget));
  return Made(new IntegerSum(aggregate, budget));
}

}  // namespace sunward::tables
