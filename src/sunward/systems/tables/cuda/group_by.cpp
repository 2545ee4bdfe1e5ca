#include "sunward/systems/tables/cuda/group_by.h"

#include <fmt/format.h>

#include "sunward/core/base/integers.h"
#include "sunward/systems/tables/cuda/expressions.h"
#include "sunward/systems/tables/cuda/slots.h"
#include "sunward/systems/tables/cuda/sort.h"

// A group is a few words, each of which is a sum or the greatest of its rows' words.

namespace sunward::tables::gpu {
namespace {

struct Sum {
  Combine how;
  TermPtr word;  ///< A row's, which is zero where it has nothing to give.
};

/// Reading the rows once for each part of the table that the L2 cache holds is quicker than missing
/// it, if the parts are few and each slot is used often. Searches take as long in a warp with idle
/// lanes, so a hash table gains little, or loses.
int64_t count_parts(const Context& context, const Rows& rows, const Slots& slots) {
  constexpr int64_t kMostParts = 8;
  const std::string& forced = context.options().group_by;
  const int64_t bytes = slots.count() * slots.stride();
  const int64_t cache = context.device().l2_bytes();
  const int64_t parts = ceil_div(bytes, cache / 3);
  if (forced == "partitioned") return std::clamp<int64_t>(parts, 2, kMostParts);
  const bool pays = bytes > cache / 2 && parts <= kMostParts && rows.count >= 4 * slots.count();
  return pays && !slots.is_hashed() && forced != "direct" ? parts : 1;
}

/// Combines the rows' words into those of their slots, from the word `first` on. The rows are those
/// that pass the predicates.
void accumulate(Context& context, const Rows& rows, const Slots& slots, const TermPtr& slot,
                const std::vector<Sum>& sums, int64_t first, const Terms& predicates = {}) {
  if (sums.empty()) return run_kernel(context, {"write"}, rows, {rows.mask, predicates, {slot}});
  constexpr int64_t kMostSharedBytes = 48 << 10;
  // Searching a hash table needs the L1 cache, which has what shared memory leaves. In an array,
  // frequent keys often share a line, and so it matters more to keep them all out of it.
  const int64_t most_entries = slots.is_hashed() ? 512 : 2048;
  constexpr int kBlocksThatSearch = 20;
  const int64_t count = std::ssize(sums);
  const int64_t room = kMostSharedBytes / 8 / count;
  const bool all_fit = slots.count() <= room;
  AggregateArguments own{reinterpret_cast<unsigned long long*>(slots.first_payload()) + first,
                         slots.stride() / 8};
  if (all_fit) {
    own.copy_bits = std::bit_width<uint64_t>(std::min<int64_t>(room / slots.count(), kWarp)) - 1;
    own.entries = slots.count() << own.copy_bits;
    context.report().variant = "small";
  } else {
    own.entries = static_cast<int64_t>(
        std::bit_floor<uint64_t>(std::min(most_entries, kMostSharedBytes / 8 / (count + 1))));
    if (own.entries < 2) throw Lack("a group of {} words", count);
  }
  std::string combines;
  Terms words{slot};
  for (const Sum& sum : sums) {
    combines += sum.how;
    words.push_back(sum.word);
  }
  const int resident = count <= 3 ? 4 : 2;
  const std::string settings = fmt::format(
      "constexpr bool kAllFit = {}, kSearches = {};\nconstexpr int kResidentBlocks = {};\n"
      "FUNCTION char how_to_combine(int sum) {{ return \"{}\"[sum]; }}\n",
      all_fit, slots.is_hashed(), resident, combines);
  run_kernel(
      context,
      {"aggregate", words_of(own), 0, all_fit || !slots.is_hashed() ? resident : kBlocksThatSearch,
       all_fit ? kMostSharedBytes : 8 * (count + 1) * own.entries, settings},
      rows, {rows.mask, predicates, words});
}

class Grouper {
 public:
  Grouper(Context& context, const Stream& input, const GroupBy& how)
      : context_(context), rows_(input.rows) {
    Translator translate(context, input.columns);
    for (const ExpressionPtr& key : how.keys) keys_.push_back(translate(key));
    for (const Aggregate& aggregate : how.aggregates)
      results_.push_back(
          plan(aggregate, aggregate.argument ? translate(aggregate.argument) : nullptr));
  }

  Stream run() {
    // Which words tell the keys, and the slots that have any, depends on what the table will be.
    const auto least_words = std::max<int64_t>(std::ssize(sums_) + spare_words_, 1);
    slots_.emplace(context_, rows_, keys_,
                   Slots::Needs{8 * least_words, 0, context_.options().group_by});
    std::optional<int> witness;
    if (!slots_->can_unpack_keys()) {
      witness = add(kRaise, first_row_);
    } else if (!slots_->is_hashed() && !keys_.empty()) {
      witness = find(one_).value_or(find(first_row_).value_or(-1));
      if (witness == -1) witness = add(kRaise, one_);
    }
    slots_->set_payload_bytes(8 * (std::ssize(sums_) + spare_words_));
    slots_->fill([&](const TermPtr& slot) { add_rows(slot); });

    Terms columns =
        slots_->can_unpack_keys()
            ? slots_->unpacked_keys()
            : gathered(keys_, rows_.extent, term(TypeId::int64, "~$0", {word(*witness)}));
    for (const Result& result : results_) columns.push_back(result());
    Rows groups = Rows::all(slots_->count());
    if (!keys_.empty())
      groups =
          select(context_, groups,
                 {witness ? converted(word(*witness), TypeId::boolean) : slots_->is_claimed()});
    return {Rows::all(groups.count), compact(context_, groups, columns)};
  }

 private:
  /// Gives an aggregate for each slot, once the table is filled.
  using Result = std::function<TermPtr()>;

  void add_rows(const TermPtr& slot) {
    const int64_t parts = keys_.empty() ? 1 : count_parts(context_, rows_, *slots_);
    if (parts == 1) return accumulate(context_, rows_, *slots_, slot, sums_, 0);
    for (int64_t part = 0; part < parts; ++part)
      accumulate(context_, rows_, *slots_, slot, sums_, 0, {slots_->is_in_part(part, parts)});
    context_.report().variant = "partitioned";
  }

  static TermPtr or_zero(const std::string& word, const TermPtr& value) {
    return term(TypeId::uint64, fmt::format("?0 ? (u64)({}) : 0", word), {value}, {}, "true");
  }

  std::optional<int> find(const TermPtr& word) const {
    const auto found = std::ranges::find(sums_, word, &Sum::word);
    return found == sums_.end() ? std::nullopt : std::optional<int>(found - sums_.begin());
  }

  int add(Combine how, const TermPtr& word) {
    if (const auto known = find(word)) return *known;
    sums_.push_back({how, word});
    return static_cast<int>(sums_.size()) - 1;
  }

  int add_count(const TermPtr& value) {
    return add(kAdd, value->is_nullable ? or_zero("1", value) : one_);
  }

  TermPtr word(int64_t index, const TermPtr& slot = nullptr) const {
    return term(TypeId::uint64, "load<u64>($0, 0)",
                {slots_->address(slot ? slot : own_slot_, 8 * index)}, {}, "true");
  }

  Result finished(TypeId id, std::string value, std::vector<int> sums) const {
    return [=, this] {
      Terms words;
      for (const int sum : sums) words.push_back(word(sum));
      return term(id, value, words);
    };
  }

  Result plan(const Aggregate& aggregate, const TermPtr& value) {
    const std::string_view function = aggregate.function;
    if (function == "len") return finished(TypeId::int64, "$0", {add(kAdd, one_)});
    if (function == "nulls") {
      if (!value->is_nullable) return finished(TypeId::int64, "0", {});
      return finished(TypeId::int64, "$0",
                      {add(kAdd, term(TypeId::uint64, "!?0", {value}, {}, "true"))});
    }
    if (function == "sum") return plan_sum(value);
    if (function == "var") return plan_variance(value, aggregate.parameter);
    if (function.ends_with("quantile")) return plan_quantile(aggregate, value);
    if (function.starts_with("first") || function.starts_with("last"))
      return plan_pick(function, value);
    return plan_extreme(function, value);
  }

  Result plan_sum(const TermPtr& value) {
    if (!can_be_unpacked(value->id))
      return finished(TypeId::float64, "as_double($0)",
                      {add(kAddReal, or_zero("bits_of((f64)$0)", value))});
    if (value->id != TypeId::decimal)
      return finished(value->id == TypeId::uint64 ? TypeId::uint64 : TypeId::int64, "$0",
                      {add(kAdd, or_zero("$0", value))});
    // Halves cannot overflow. The upper one is mostly zero, and then costs no atomic.
    if (rows_.count >> 32 != 0) throw Lack("sums of 2^32 decimals or more");
    return finished(TypeId::decimal, "joined_halves($0, $1, $s)",
                    {add(kAdd, or_zero("$0 >> 32", value)), add(kAdd, or_zero("(u32)$0", value))});
  }

  Result plan_extreme(std::string_view function, const TermPtr& value) {
    const bool is_max = function.ends_with("max");
    if (value->id == TypeId::text)
      return [=, this, count = add_count(value)] {
        return in_order(value, count)(term(TypeId::int64, is_max ? "$0 - 1" : "0", {word(count)}));
      };
    const char* flip = is_max ? "" : "~";
    if (can_be_unpacked(value->id))
      return finished(value->id,
                      fmt::format("{}$0{}", flip, value->id == TypeId::uint64 ? "" : " ^ kSign"),
                      {add(kRaise, or_zero(fmt::format("{}word_of($0)", flip), value))});
    const std::string rank = fmt::format("$0 != $0 ? {} : {}rank_of($0)",
                                         function.starts_with("nan") ? "~0ULL" : "0ULL", flip);
    return finished(value->id, fmt::format("with_rank({}$0)", flip),
                    {add(kRaise, or_zero(rank, value))});
  }

  /// Finds the row, and reads the value only there.
  Result plan_pick(std::string_view function, const TermPtr& value) {
    const bool takes_last = function.starts_with("last");
    TermPtr rank = takes_last ? last_row_ : first_row_;
    if (function.ends_with("valid") && value->is_nullable)
      rank = term(TypeId::uint64, "?0 ? $1 : 0", {value, rank}, {}, "true");
    // Every group with keys has a row.
    const bool may_have_none = keys_.empty() || (rank != last_row_ && rank != first_row_);
    return [=, this, sum = add(kRaise, rank)] {
      const TermPtr row = term(TypeId::int64, takes_last ? "$0 - 1" : "~$0", {word(sum)}, {},
                               may_have_none ? "$0 != 0" : "");
      return gathered({value}, rows_.extent, row)[0];
    };
  }

  /// A second pass sums the distances from the mean, and their squares.
  Result plan_variance(const TermPtr& value, double lost) {
    const int count = add_count(value);
    const int sum = add(kAddReal, or_zero("bits_of($0)", value));
    return [=, this, spare = std::exchange(spare_words_, spare_words_ + 2)] {
      const int64_t first = std::ssize(sums_) + spare;
      const TermPtr slot = slots_->own_slot();
      const TermPtr distance = term(TypeId::float64, "$0 - as_double($1) / (f64)$2",
                                    {value, word(sum, slot), word(count, slot)});
      accumulate(context_, rows_, *slots_, slot,
                 {{kAddReal, or_zero("bits_of($0)", distance)},
                  {kAddReal, or_zero("bits_of($0 * $0)", distance)}},
                 first);
      const TermPtr squares =
          term(TypeId::float64, "as_double($1) - as_double($0) * (as_double($0) / (f64)$2)",
               {word(first), word(first + 1), word(count)});
      return term(TypeId::float64, "($0 < 0 ? 0 : $0) / ((f64)$1 - as_double(#0))",
                  {squares, word(count)}, {std::bit_cast<uint64_t>(lost)},
                  "(f64)$1 > as_double(#0)");
    };
  }

  Result plan_quantile(const Aggregate& aggregate, const TermPtr& value) {
    return [=, this, count = add_count(value)] {
      const auto ranked = in_order(value, count);
      const TermPtr place = term(TypeId::float64, "as_double(#0) * (f64)($0 - ($0 != 0))",
                                 {word(count)}, {std::bit_cast<uint64_t>(aggregate.parameter)});
      if (aggregate.function != "quantile")
        return ranked(term(TypeId::int64, "floor($0) + ($0 - floor($0) >= 0.5)", {place}));
      return term(TypeId::float64,
                  "$0 == $1 || $2 == floor($2) ? $0 : $0 + ($2 - floor($2)) * ($1 - $0)",
                  {ranked(term(TypeId::int64, "$0", {place})),
                   ranked(term(TypeId::int64, "ceil($0)", {place})), place});
    };
  }

  /// Sorts the values within each group. The result gives the value of a rank, or null if the word
  /// `count` says that the group has none.
  std::function<TermPtr(const TermPtr&)> in_order(const TermPtr& value, int count) {
    const OperatorReport chosen = context_.report();
    const Rows valid =
        select(context_, rows_, value->is_nullable ? Terms{is_valid(value)} : Terms{});
    const TermPtr slot = term(TypeId::uint64, "$0", {slots_->own_slot()}, {}, "true");
    const TermPtr sorted = sort_stream(context_, {valid, {slot, value}}, {{{0}, {1}}}).columns[1];
    context_.report().variant = chosen.variant;
    context_.report().statistics = chosen.statistics;
    const TermPtr sizes = store(context_, Rows::all(slots_->count()), {word(count)})[0];
    const TermPtr starts = column_term(
        TypeId::int64, {running_sums(context_, sizes->stored().values, slots_->count(), true)});
    return [=](const TermPtr& rank) {
      return gathered({sorted}, valid.count,
                      term(TypeId::int64, "$0 + $1", {starts, rank, sizes}, {}, "$2 != 0"))[0];
    };
  }

  Context& context_;
  Rows rows_;
  Terms keys_;
  TermPtr one_ = term(TypeId::uint64, "1");
  TermPtr first_row_ = term(TypeId::uint64, "~(u64)$r");
  TermPtr last_row_ = term(TypeId::uint64, "$r + 1");
  TermPtr own_slot_ = row_number();
  std::vector<Sum> sums_;
  int64_t spare_words_ = 0;  ///< After the sums, for second passes.
  std::vector<Result> results_;
  std::optional<Slots> slots_;
};

}  // namespace

Stream group_stream(Context& context, const Stream& input, const GroupBy& how) {
  return Grouper(context, input, how).run();
}

}  // namespace sunward::tables::gpu
