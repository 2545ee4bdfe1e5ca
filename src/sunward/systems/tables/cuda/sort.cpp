#include "sunward/systems/tables/cuda/sort.h"

#include "sunward/core/base/integers.h"
#include "sunward/core/base/units.h"
#include "sunward/systems/tables/cuda/keys.h"
#include "sunward/systems/tables/data/hashing.h"

namespace sunward::tables::gpu {
namespace {

/// Every row pays for the longest string.
constexpr int64_t kLongestSortedString = 32 * kBytesInWord;

/// Some neighbouring fields, which are sorted by at once.
struct PackedKeys {
  Packing packing;
  Terms words;
  std::vector<int> columns;  ///< That each field holds whole, or -1.
};

/// It is given the fields, and gives the packed words, from the least significant on.
class KeyPacker {
 public:
  void add(const TermPtr& word, Field field, int column) {
    if (field.range.codes() == 1) return;
    if (field.range.codes() > kMostCodes) {
      field.range.has_nulls = false;
      add(word, field, -1);
      return add(converted(is_valid(word), TypeId::uint64), {{0, 1}, field.has_nulls_last}, -1);
    }
    if (all_.empty() || !all_.back().packing.prepend(field, kMostCodes))
      all_.emplace_back().packing.prepend(field, kMostCodes);
    all_.back().words.insert(all_.back().words.begin(), word);
    all_.back().columns.insert(all_.back().columns.begin(), column);
  }

  const std::vector<PackedKeys>& all() const { return all_; }

 private:
  static constexpr UnsignedWide kMostCodes = UnsignedWide{1} << 64;
  std::vector<PackedKeys> all_;
};

std::vector<PackedKeys> packed_keys(Context& context, const Stream& input, const Sort& how) {
  Terms keys;
  for (const SortKey& key : how.keys) keys.push_back(input.columns[key.column]);
  const KeyStatistics statistics = measure(context, input.rows, keys);
  KeyPacker packer;
  for (size_t i = keys.size(); i-- > 0;) {
    const auto& [column, is_descending, has_nulls_last] = how.keys[i];
    if (statistics.longest[i] > kLongestSortedString)
      throw Lack("sorting strings of over {} bytes", kLongestSortedString);
    for (int64_t part = ceil_div(statistics.longest[i], kBytesInWord) - 1; part > 0; --part)
      packer.add(key_word(keys[i], part * kBytesInWord), {{0, UINT64_MAX}, is_descending}, -1);
    packer.add(key_word(keys[i]), {statistics.ranges[i], is_descending, has_nulls_last},
               can_be_unpacked(keys[i]->id) ? column : -1);
  }
  return packer.all();
}

Stream sort_all(Context& context, Stream input, const Sort& how) {
  const int64_t count = input.rows.count;
  // The keys are read more than once, and through the order so far.
  for (const SortKey& key : how.keys)
    input.columns[key.column] = store(context, input.rows, {input.columns[key.column]})[0];
  const std::vector<PackedKeys> all = packed_keys(context, input, how);
  SortedWords sorted;
  int all_bits = 0;
  for (const PackedKeys& keys : all) {
    const auto bits =
        static_cast<int>(std::bit_width(static_cast<uint64_t>(keys.packing.codes() - 1)));
    TermPtr words = keys.packing.pack(keys.words);
    if (sorted.rows) words = gathered({words}, count, sorted.rows)[0];
    sorted = sort_words(context, count, words, bits, sorted.rows);
    all_bits += bits;
  }
  context.report().statistics +=
      fmt::format("{} bits in {}", all_bits, count_text(std::ssize(all), "word"));
  if (all.empty()) return input;
  Stream output{input.rows, gathered(input.columns, count, sorted.rows)};
  // Unpacking a key from the sorted words spares a read at random.
  const TermPtr words = converted(sorted.words, TypeId::uint64);
  for (size_t i = 0; i < all.back().columns.size(); ++i)
    if (const int column = all.back().columns[i]; column >= 0)
      output.columns[column] = all.back().packing.unpack(words, i, input.columns[column]->id);
  return output;
}

/// The rows that may be among the first `limit`: those whose first key is not beyond a bound that a
/// sample suggests. If too few are, or it is not worth trying, all of them.
Stream candidates(Context& context, const Stream& input, const SortKey& key, int64_t limit) {
  constexpr int64_t kMostSamples = 1 << 14;
  const int64_t count = input.rows.count;
  const int64_t samples = std::min(count / 16, kMostSamples);
  // The share of the sample that the limit stands for, and a margin of several deviations.
  const auto rank = static_cast<int64_t>(1.5 * static_cast<double>(samples) *
                                         static_cast<double>(limit) / static_cast<double>(count)) +
                    12;
  if (rank > samples / 2) return input;
  const TermPtr lead =
      term(TypeId::uint64, "?0 ? $0 ^ #0 : #1", {key_word(input.columns[key.column])},
           {-uint64_t{key.is_descending}, -uint64_t{key.has_nulls_last}}, "true");
  const TermPtr drawn =
      term(TypeId::int64, "__umul64hi(mixed($r ^ #0), #1)", {}, {process_seed(), count});
  const TermPtr stored = store(context, Rows::all(samples), gathered({lead}, count, drawn))[0];
  std::vector<uint64_t> sample = context.download<uint64_t>(stored->stored().values, samples);
  std::ranges::nth_element(sample, sample.begin() + rank);
  const Rows kept =
      select(context, input.rows, {term(TypeId::boolean, "$0 <= #0", {lead}, {sample[rank]})});
  if (kept.count < limit) return input;
  context.report().variant = "top-k";
  context.report().statistics = count_text(kept.count, "candidate") + ", ";
  return without_gaps(context, {kept, input.columns});
}

}  // namespace

SortedWords sort_words(Context& context, int64_t count, const TermPtr& words, int bits,
                       const TermPtr& rows) {
  check_row_count(count);
  const TypeId id = bits <= 32 ? TypeId::uint32 : TypeId::uint64;
  const int64_t width = bytes_of(id);
  const std::string terms =
      fmt::format("#include \"block.h\"\ntypedef {} Word;\n", spelling_of(id));
  const int64_t spans = ceil_div(count, kSortSpan);
  const int64_t passes = std::max<int64_t>(ceil_div(bits, kDigitBits), 1);
  const int64_t digit_bits = ceil_div(bits, passes);

  Memory from = store(context, Rows::all(count), {converted(words, id)})[0]->stored().values;
  Memory from_rows = rows ? rows->stored().values : nullptr;
  const Memory within_span = context.allocate(spans * kWarps * kDigits * 2);
  const Memory counts = context.allocate(kDigits * spans * 4);
  for (int64_t pass = 0; pass < passes; ++pass) {
    const Memory to = context.allocate(count * width);
    const Memory to_rows = context.allocate(count * 4);
    SortArguments all{from.get(),
                      as<unsigned>(from_rows),
                      count,
                      spans,
                      pass * digit_bits,
                      (1 << digit_bits) - 1,
                      as<unsigned short>(within_span),
                      as<unsigned>(counts)};
    context.launch({"count", terms, kCountSharedBytes}, spans, words_of(all));
    const Memory offsets = running_sums(context, counts, kDigits * spans);
    all.offsets = as<long>(offsets);
    all.sorted_words = to.get();
    all.sorted_rows = as<unsigned>(to_rows);
    context.launch({"scatter", terms, (kSortTile * (width + 4)) + kScatterSharedBytes},
                   ceil_div(count, kSortTile), words_of(all));
    context.report().bytes += count * ((3 * width) + 8);
    from = to;
    from_rows = to_rows;
  }
  return {column_term(id, {from}), column_term(TypeId::uint32, {from_rows})};
}

Stream sort_stream(Context& context, const Stream& input, const Sort& how) {
  context.report().variant = "packed";
  const int64_t limit = std::min(how.limit, input.rows.count);
  if (limit == 0) return {{}, input.columns};
  const Stream rows = candidates(context, without_gaps(context, input), how.keys[0], limit);
  return {Rows::all(limit), sort_all(context, rows, how).columns};
}

}  // namespace sunward::tables::gpu
