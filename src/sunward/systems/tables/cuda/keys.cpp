#include "sunward/systems/tables/cuda/keys.h"

#include <cmath>

namespace sunward::tables::gpu {
namespace {

WordRange range_from(const uint64_t* measures) {
  const bool has_nulls = measures[kHasNulls] != 0;
  if ((measures[kOnes] | measures[kZeros]) == 0) return {.has_nulls = has_nulls};
  const uint64_t varying = measures[kOnes] & measures[kZeros];
  return {~measures[kInvertedLowest], measures[kHighest],
          varying == 0 ? 0 : std::countr_zero(varying), has_nulls};
}

/// HyperLogLog's estimate, and linear counting while that is the better.
double distinct_from(const uint64_t* sketch) {
  const auto* registers = reinterpret_cast<const uint32_t*>(sketch);
  double sum = 0, empty = 0;
  for (int i = 0; i < kRegisters; ++i) {
    sum += std::ldexp(1, -static_cast<int>(registers[i]));
    empty += registers[i] == 0;
  }
  const double estimate = 0.72 * kRegisters * kRegisters / sum;
  return estimate < 2.5 * kRegisters && empty > 0 ? kRegisters * std::log(kRegisters / empty)
                                                  : estimate;
}

uint64_t null_code(const Field& field) {
  return field.range.has_nulls && field.has_nulls_last ? field.range.codes() - 1 : 0;
}
uint64_t first_code(const Field& field) { return field.range.has_nulls && !field.has_nulls_last; }
uint64_t first_word(const Field& field) {
  return field.is_descending ? field.range.high : field.range.low;
}

}  // namespace

TermPtr key_word(const TermPtr& key, int64_t first_byte) {
  return term(TypeId::uint64,
              key->id == TypeId::text ? fmt::format("word_at($0, {})", first_byte) : "word_of($0)",
              {key});
}

KeyStatistics measure(Context& context, const Rows& rows, const Terms& keys, const TermPtr& hash) {
  constexpr int kBlocks = 20;
  constexpr int64_t kSketchWords = kRegisters / 2;
  Terms words;
  for (const TermPtr& key : keys) {
    words.push_back(key_word(key));
    if (key->id == TypeId::text) words.push_back(term(TypeId::uint64, "size_of($0)", {key}));
  }
  const int64_t count = kSketchWords + (kMeasures * std::ssize(words));
  const std::string settings = fmt::format("constexpr int kMeasured = {};\n", words.size());
  if (hash) words.push_back(hash);
  const Memory memory = context.zeros(8 * count);
  run_kernel(context,
             {"measure", words_of(MeasureArguments{as<unsigned long long>(memory)}), 0, kBlocks,
              8 * count, settings},
             rows, {.mask = rows.mask, .outputs = words});
  const std::vector<uint64_t> results = context.download<uint64_t>(memory, count);
  KeyStatistics found{
      .distinct = std::min<int64_t>(std::llround(distinct_from(results.data())), rows.count)};
  const uint64_t* measures = results.data() + kSketchWords;
  for (const TermPtr& key : keys) {
    found.ranges.push_back(range_from(std::exchange(measures, measures + kMeasures)));
    found.longest.push_back(
        key->id == TypeId::text ? std::exchange(measures, measures + kMeasures)[kHighest] : 0);
  }
  return found;
}

bool Packing::prepend(const Field& field, UnsignedWide most) {
  if (field.range.codes() > most / codes_) return false;
  fields_.insert(fields_.begin(), field);
  scales_.insert(scales_.begin(), static_cast<uint64_t>(codes_));
  codes_ *= field.range.codes();
  return true;
}

TermPtr Packing::pack(const Terms& words, bool checks) const {
  TermPtr packed = term(TypeId::uint64, "0");
  for (size_t i = 0; i < fields_.size(); ++i) {
    const Field& field = fields_[i];
    const WordRange& range = field.range;
    std::string code = field.is_descending ? "(#0 - $0) >> (u32)#1" : "($0 - #0) >> (u32)#1";
    code = fmt::format("(?0 ? ({}) + #2 : #3){}", code, i + 1 < fields_.size() ? " * #4" : "");
    std::vector<Constant> constants{first_word(field), range.shift, first_code(field),
                                    null_code(field), scales_[i]};
    if (checks)
      constants.insert(constants.end(),
                       {range.high - range.low, (uint64_t{1} << range.shift) - 1, range.has_nulls});
    packed =
        term(TypeId::uint64, "$1 + " + code, {words[i], packed}, constants,
             checks ? "?1 && (?0 ? $0 - #0 <= #5 && (($0 - #0) & #6) == 0 : #7 != 0)" : "true");
  }
  return packed;
}

TermPtr Packing::unpack(const TermPtr& packed, size_t index, TypeId id) const {
  const Field& field = fields_[index];
  TermPtr code = packed;
  if (index + 1 < fields_.size()) code = term(TypeId::uint64, "$0 / #0", {code}, {scales_[index]});
  if (index > 0)
    code = term(TypeId::uint64, "$0 % #0", {code}, {static_cast<uint64_t>(field.range.codes())});
  const std::string word =
      fmt::format("(#0 {} (($0 - #2) << (u32)#1)){}", field.is_descending ? "-" : "+",
                  id == TypeId::uint64 ? "" : " ^ kSign");
  return term(id, word, {code},
              {first_word(field), field.range.shift, first_code(field), null_code(field)},
              field.range.has_nulls ? "$0 != #3" : "");
}

}  // namespace sunward::tables::gpu
