#include "sunward/systems/tables/cuda/join.h"

#include "sunward/core/base/integers.h"
#include "sunward/systems/tables/cuda/expressions.h"
#include "sunward/systems/tables/cuda/slots.h"
#include "sunward/systems/tables/cuda/sort.h"

namespace sunward::tables::gpu {
namespace {

struct Side {
  Stream stream;
  Terms keys;
};

/// For each probing row, a range of places in the index's list of rows.
struct Matches {
  TermPtr first;
  TermPtr count;
};

/// Finds the rows of one side by their keys. A slot's payload is its head: 0, or where its rows
/// start in the list, counted from 1. Repeated keys are listed by a sort, so skew costs nothing
/// more.
class Index {
 public:
  Index(Context& context, const Side& side, bool nulls_equal, bool lists_repeats)
      : context_(context),
        rows_(nulls_equal ? side.stream.rows : with_valid_keys(context, side)),
        slots_(context, rows_, side.keys, {4, kCheapBytes, context.options().join}) {
    check_row_count(rows_.extent);
    const unsigned status = slots_.fill([&](const TermPtr& slot) {
      perform(context, rows_,
              term(TypeId::boolean, "keeps && enter_row($0, $r, $s)", {slots_.address(slot)}));
    });
    if ((status & kKeysRepeat) != 0 && lists_repeats) list_repeats();
  }

  /// Then the list is all of the side's rows, as they are.
  bool is_unique() const { return !list_; }

  TermPtr head(const Terms& keys) const {
    return term(TypeId::uint32, "load<u32>($0, 0) * (keeps && ?0)",
                {slots_.address(slots_.find(keys))}, {}, "true");
  }

  Matches matches(const TermPtr& head) const {
    // It is a place even with no match, since a null row of a later join reads any row of this.
    const TermPtr first = term(TypeId::uint32, "$0 - ($0 != 0)", {head});
    if (is_unique()) return {first, term(TypeId::uint32, "$0 != 0", {head})};
    return {first, term(TypeId::uint32, "keeps && $0 != 0 ? load<u32>(#0, $1) : 0", {head, first},
                        {sizes_})};
  }

  TermPtr row_at(const TermPtr& place) const {
    return is_unique() ? place : gathered({list_}, rows_.count, place)[0];
  }

 private:
  /// It stays in a GPU's L2 cache.
  static constexpr int64_t kCheapBytes = 8 << 20;

  static Rows with_valid_keys(Context& context, const Side& side) {
    Terms tests;
    for (const TermPtr& key : side.keys)
      if (key->is_nullable) tests.push_back(is_valid(key));
    return select(context, side.stream.rows, tests);
  }

  void list_repeats() {
    const auto bits = static_cast<int>(std::bit_width<uint64_t>(slots_.count() - 1));
    const Terms entries = compact(
        context_, rows_,
        {term(bits <= 32 ? TypeId::uint32 : TypeId::uint64, "$0", {slots_.own_slot()}, {}, "true"),
         converted(row_number(), TypeId::uint32)});
    const SortedWords sorted = sort_words(context_, rows_.count, entries[0], bits, entries[1]);
    list_ = sorted.rows;
    sizes_ = context_.allocate(4 * rows_.count);
    // The first row of each run sets its head, and then the last its size.
    const auto at_edge = [&](int step, const char* effect) {
      const TermPtr next = term(TypeId::int64, "$r + #0", {}, {step, rows_.count}, "$r + #0 < #1");
      const TermPtr other = gathered({sorted.words}, rows_.count, next)[0];
      perform(context_, Rows::all(rows_.count),
              term(TypeId::boolean, fmt::format("keeps && (!?2 || $1 != $2) && ({})", effect),
                   {slots_.address(sorted.words), sorted.words, other}, {sizes_}));
    };
    at_edge(-1, "*(u32*)$0 = $r + 1");
    at_edge(1, "((u32*)#0)[*(u32*)$0 - 1] = $r + 2 - *(u32*)$0");
  }

  Context& context_;
  Rows rows_;
  Slots slots_;
  TermPtr list_;
  Memory sizes_;  ///< At the place where each key's rows start.
};

/// The numbers of a probing and an indexed row, either of which may be null.
struct Pairs {
  Rows rows;
  TermPtr probe;
  TermPtr build;
};

/// A byte for each row of a side, which says whether it has found a partner.
class Partnered {
 public:
  Partnered(Context& context, const Rows& rows)
      : context_(context), rows_(rows), flags_(context.zeros(rows.extent)) {}

  void mark(const Rows& pairs, const TermPtr& row) {
    perform(context_, pairs,
            term(TypeId::boolean, "keeps && ?0 && (((u8*)#0)[$0] = 1, true)", {row}, {flags_}));
  }
  TermPtr flag() const { return column_term(TypeId::boolean, {flags_}); }
  Rows rows_with(bool partner) const {
    return select(context_, rows_, {term(TypeId::boolean, partner ? "$0" : "!$0", {flag()})});
  }

 private:
  Context& context_;
  Rows rows_;
  Memory flags_;
};

class Joiner {
 public:
  Joiner(Context& context, Side left, Side right, const Join& how)
      : context_(context),
        how_(how),
        builds_left_(how.type == JoinType::inner && !how.keeps_order &&
                     left.stream.rows.count < right.stream.rows.count),
        probe_(std::move(builds_left_ ? right : left)),
        build_(std::move(builds_left_ ? left : right)),
        index_(context, build_, how.nulls_equal, how.gives_pairs() || how.predicate) {}

  Stream run() {
    if (!how_.gives_pairs() && !how_.predicate) {
      const char* test = how_.type == JoinType::semi ? "$0 != 0" : "$0 == 0";
      return {
          select(context_, probe_rows(), {term(TypeId::boolean, test, {index_.head(probe_.keys)})}),
          probe_.stream.columns};
    }
    const Matches matches =
        index_.matches(store(context_, probe_rows(), {index_.head(probe_.keys)})[0]);
    if (!how_.gives_pairs()) return {tested_rows(matches), probe_.stream.columns};
    const bool is_outer = how_.type != JoinType::inner;
    Pairs pairs = pairs_of(probe_rows(), matches, is_outer && !how_.predicate);
    if (how_.predicate) pairs.rows = passing(pairs);
    if (how_.type == JoinType::full || (is_outer && how_.predicate)) pairs = with_singles(pairs);
    return {pairs.rows, columns_of(pairs)};
  }

 private:
  const Rows& probe_rows() const { return probe_.stream.rows; }

  Terms columns_of(const Pairs& pairs) const {
    Terms probe = pairs.probe == own_row_
                      ? probe_.stream.columns
                      : gathered(probe_.stream.columns, probe_rows().extent, pairs.probe);
    Terms build = gathered(build_.stream.columns, build_.stream.rows.extent, pairs.build);
    probe.insert(builds_left_ ? probe.begin() : probe.end(), build.begin(), build.end());
    return probe;
  }

  Rows passing(const Pairs& pairs) const {
    return select(context_, pairs.rows,
                  Translator(context_, columns_of(pairs)).predicates(how_.predicate));
  }

  /// In the order of the probing rows. With `keeps_singles`, one that has no match is paired with
  /// null.
  Pairs pairs_of(const Rows& rows, const Matches& matches, bool keeps_singles) const {
    if (!index_.is_unique()) return expanded(rows, matches, keeps_singles);
    const TermPtr has_match = converted(matches.count, TypeId::boolean);
    if (!keeps_singles) return {select(context_, rows, {has_match}), own_row_, matches.first};
    return {rows, own_row_, term(TypeId::uint32, "$0", {matches.first, has_match}, {}, "$1")};
  }

  /// Each pair searches the running counts for its row, so that one with many matches is shared out
  /// among threads. Every kStride-th pair searches first, and so narrows the others' search.
  Pairs expanded(const Rows& rows, const Matches& matches, bool keeps_singles) const {
    constexpr int kStride = 64;
    const TermPtr sizes = store(context_, rows,
                                {term(TypeId::uint32, "!keeps ? 0 : $0 == 0 ? #0 : $0",
                                      {matches.count}, {keeps_singles})})[0];
    const Memory offsets = running_sums(context_, sizes->stored().values, rows.extent);
    const int64_t total = context_.download<int64_t>(offsets, 1, rows.extent)[0];
    const TermPtr guides = store(
        context_, Rows::all(total == 0 ? 0 : ceil_div(total, kStride) + 1),
        {term(TypeId::int64, fmt::format("row_of_place(#0, 0, #1, min($r * {}, (i64)#2))", kStride),
              {}, {offsets, rows.extent - 1, total - 1})})[0];
    TermPtr probe = term(
        row_type(rows.extent),
        fmt::format("row_of_place(#0, load<i64>(#1, $r / {0}), load<i64>(#1, $r / {0} + 1), $r)",
                    kStride),
        {}, {offsets, guides->stored().values});
    // A predicate may keep few of very many pairs, which then need no memory.
    if (!how_.predicate) probe = store(context_, Rows::all(total), {probe})[0];
    const Terms own = gathered(
        {matches.first, matches.count, column_term(TypeId::int64, {offsets})}, rows.extent, probe);
    const TermPtr place =
        term(TypeId::uint32, "$0 + ($r - $1)",
             keeps_singles ? Terms{own[0], own[2], own[1]} : Terms{own[0], own[2]}, {},
             keeps_singles ? "$2 != 0" : "");
    return {Rows::all(total), probe, index_.row_at(place)};
  }

  /// For a semi or an anti join with a predicate. Rows try ever more of their matches until one
  /// passes, so a frequent key does not cost all of its pairs.
  Rows tested_rows(const Matches& matches) const {
    constexpr int64_t kGrowth = 8;
    Partnered partnered(context_, probe_rows());
    Rows open = select(context_, probe_rows(), {converted(matches.count, TypeId::boolean)});
    for (int64_t tried = 0, window = kGrowth; open.count > 0; window *= kGrowth) {
      const Pairs pairs =
          pairs_of(open,
                   {term(TypeId::uint32, "$0 + #0", {matches.first}, {tried}),
                    term(TypeId::uint32, "min($0 - #0, #1)", {matches.count}, {tried, window})},
                   false);
      partnered.mark(passing(pairs), pairs.probe);
      tried += window;
      open = select(
          context_, open,
          {term(TypeId::boolean, "!$0 && $1 > #0", {partnered.flag(), matches.count}, {tried})});
    }
    return partnered.rows_with(how_.type == JoinType::semi);
  }

  Pairs with_singles(const Pairs& pairs) const {
    const TypeId id = row_type(probe_rows().extent);
    std::vector<Stream> parts{{pairs.rows, {converted(pairs.probe, id), pairs.build}}};
    const auto singles = [&](const Rows& rows, const TermPtr& row) {
      Partnered partnered(context_, rows);
      partnered.mark(pairs.rows, row);
      return partnered.rows_with(false);
    };
    if (how_.predicate)
      parts.push_back({singles(probe_rows(), pairs.probe),
                       {converted(own_row_, id), null_term(TypeId::uint32)}});
    if (how_.type == JoinType::full)
      parts.push_back({singles(build_.stream.rows, pairs.build),
                       {null_term(id), converted(own_row_, TypeId::uint32)}});
    const Stream all = concatenate(context_, parts);
    return {all.rows, all.columns[0], all.columns[1]};
  }

  Context& context_;
  const Join& how_;
  bool builds_left_;
  Side probe_;
  Side build_;
  Index index_;
  TermPtr own_row_ = row_number();
};

/// A pair's number tells its rows, so the pairs take no memory.
Stream all_pairs(Context& context, const Stream& left, const Stream& right, const Join& how) {
  const int64_t others = right.rows.count;
  if (left.rows.count > kAllRows / others) throw InputError("a cross join has over 2^63 rows");
  Stream pairs{Rows::all(left.rows.count * others)};
  for (const auto& [side, row] : {std::pair(&left, "$r / #0"), std::pair(&right, "$r % #0")}) {
    const Terms columns = gathered(without_gaps(context, *side).columns, side->rows.count,
                                   term(TypeId::int64, row, {}, {others}));
    pairs.columns.insert(pairs.columns.end(), columns.begin(), columns.end());
  }
  if (how.predicate)
    pairs.rows =
        select(context, pairs.rows, Translator(context, pairs.columns).predicates(how.predicate));
  return pairs;
}

}  // namespace

Stream join_streams(Context& context, const Stream& left, const Stream& right, const Join& how) {
  if (how.left_keys.empty() && how.type == JoinType::inner && right.rows.count > 1)
    return without_wide_gaps(context, all_pairs(context, left, right, how));
  Side first{left}, second{right};
  for (size_t i = 0; i < how.left_keys.size(); ++i) {
    const TermPtr a = left.columns[how.left_keys[i]], b = right.columns[how.right_keys[i]];
    const auto common = [&](const TermPtr& key) {
      if (a->id == b->id) return key;
      return can_be_unpacked(key->id) ? as_signed(key) : converted(key, TypeId::float64);
    };
    first.keys.push_back(common(a));
    second.keys.push_back(common(b));
  }
  return without_wide_gaps(context, Joiner(context, first, second, how).run());
}

}  // namespace sunward::tables::gpu
