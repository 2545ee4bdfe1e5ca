#include "sunward/systems/tables/cuda/slots.h"

#include "sunward/core/base/integers.h"
#include "sunward/core/base/units.h"
#include "sunward/systems/tables/data/hashing.h"

namespace sunward::tables::gpu {
namespace {

/// A warp waits for its longest search, so the table is kept emptier than a CPU's.
int64_t slots_for(int64_t distinct) { return (5 * distinct / 2) + 4; }

TermPtr hash_of(const Terms& keys) {
  TermPtr hash = term(TypeId::uint64, "#0", {}, {process_seed()});
  for (const TermPtr& key : keys)
    hash = term(TypeId::uint64,
                key->id == TypeId::text ? "?0 ? hash_of($0, $1) : mixed(~$1 + #0)"
                                        : "mixed(?0 ? $1 ^ word_of($0) : ~$1 + #0)",
                {key, hash}, {scramble(process_seed())}, "true");
  return hash;
}

Terms key_words(const Terms& keys) {
  Terms words;
  for (const TermPtr& key : keys) words.push_back(key_word(key));
  return words;
}

std::optional<Packing> packing_of(const KeyStatistics& statistics) {
  Packing packing;
  // An entry is the packed key and 1, since 0 is an empty slot.
  for (size_t i = statistics.ranges.size(); i-- > 0;)
    if (statistics.longest[i] > kBytesInWord ||
        !packing.prepend({statistics.ranges[i]}, UINT64_MAX))
      return std::nullopt;
  return packing;
}

}  // namespace

Slots::Slots(Context& context, const Rows& rows, Terms keys, const Needs& needs)
    : context_(context), rows_(rows), keys_(std::move(keys)), stride_(needs.payload_bytes) {
  if (keys_.empty()) {
    packing_.emplace();
    return;
  }
  choose(measure(context, rows, keys_, hash_of(keys_)), needs);
  if (!packing_) keys_ = store(context, rows, keys_);
}

void Slots::choose(const KeyStatistics& statistics, const Needs& needs) {
  constexpr int64_t kMostForcedBytes = 64 << 20;
  packing_ = packing_of(statistics);
  const int64_t hashed_stride = 8 + round_up(needs.payload_bytes, 8);
  const int64_t hashed_bytes = slots_for(statistics.distinct) * hashed_stride;
  const int64_t most_bytes =
      std::max(2 * hashed_bytes, needs.variant == "direct" ? kMostForcedBytes : needs.cheap_bytes);
  is_hashed_ = !packing_ || needs.variant == "hashed" ||
               packing_->codes() > static_cast<uint64_t>(most_bytes / stride_);
  count_ = is_hashed_ ? slots_for(statistics.distinct) : static_cast<int64_t>(packing_->codes());
  if (is_hashed_) stride_ = hashed_stride;
  OperatorReport& report = context_.report();
  report.variant = is_hashed_ ? "hashed" : "direct";
  report.statistics = fmt::format(
      "about {}, {}", count_text(statistics.distinct, "distinct key"),
      packing_ ? fmt::format("packed into {} bits",
                             std::bit_width(static_cast<uint64_t>(packing_->codes() - 1)))
               : "too wide to pack");
}

unsigned Slots::fill(const std::function<void(const TermPtr& slot)>& enter) {
  while (true) {
    table_ = nullptr;
    table_ = context_.zeros(context_.report().table_bytes = count_ * stride_);
    enter(is_hashed_ ? term(search(keys_, true)) : packing_->pack(key_words(keys_)));
    const unsigned status = context_.take_status();
    if ((status & kTableIsFull) == 0) return status;
    if (count_ > 16 * slots_for(rows_.count)) throw Lack("keys whose hashes collide");
    count_ *= 4;
  }
}

TermPtr Slots::is_in_part(int64_t part, int64_t parts) const {
  TermPtr start = packing_ ? packing_->pack(key_words(keys_)) : hash_of(keys_);
  if (is_hashed_)
    start = term(TypeId::uint64, packing_ ? "__umul64hi(mixed($0 ^ #1), #0)" : "__umul64hi($0, #0)",
                 {start}, {count_, process_seed()});
  const int64_t size = ceil_div(count_, parts);
  return term(TypeId::boolean, "$0 - #0 < #1", {start}, {part * size, size});
}

TermPtr Slots::find(const Terms& keys) const {
  return is_hashed_ ? term(search(keys, false)) : packing_->pack(key_words(keys), true);
}

Term Slots::search(const Terms& keys, bool claims) const {
  Term draft{.id = TypeId::uint64, .constants = {table_, count_, process_seed()}};
  std::string hash = "mixed($0 ^ #2)", entry = "$0 + 1", matches = "held == $0 + 1";
  if (packing_) {
    draft.arguments = {packing_->pack(key_words(keys), !claims)};
  } else {
    draft.arguments = {hash_of(keys)};
    hash = "$0";
    entry = "entry_for($0, $r)";
    matches = "may_be_entry_for(held, $0)";
    for (size_t i = 0; i < keys.size(); ++i) {
      const Stored& own = keys_[i]->stored();
      const TypeId id = keys_[i]->id;
      const size_t at = draft.constants.size();
      const std::string is_valid =
          own.valid ? fmt::format("(bool)load<u8>(#{}, row_of_entry(held))", at + 1) : "true";
      const std::string value =
          fmt::format("({}){}(#{}, row_of_entry(held))", spelling_of(id),
                      id == TypeId::text
                          ? "load_text"
                          : fmt::format("load<{}>", id == TypeId::boolean ? "u8" : spelling_of(id)),
                      at);
      matches +=
          fmt::format(" && ?{0} == {1} && (!?{0} || same(${0}, {2}))", i + 1, is_valid, value);
      draft.arguments.push_back(keys[i]);
      draft.constants.insert(draft.constants.end(), {own.values, own.valid});
    }
  }
  const std::string table = fmt::format("{{#0, #1, {}}}, {}", stride_, hash);
  matches = fmt::format("[&](u64 held) {{ return {}; }}", matches);
  draft.value = claims
                    ? fmt::format("keeps ? claim_slot({}, {}, {}, $s) : 0", table, entry, matches)
                    : fmt::format("keeps && $n ? find_slot({}, {}, $n) : 0", table, matches);
  draft.valid = claims ? "true" : "?0";
  return draft;
}

TermPtr Slots::address(const TermPtr& slot, int64_t offset) const {
  return term(TypeId::uint64, fmt::format("#0 + (keeps && ?0 ? (u64)$0 : 0) * {}", stride_), {slot},
              {Memory(table_, first_payload() + offset)});
}

bool Slots::can_unpack_keys() const {
  return packing_ &&
         std::ranges::all_of(keys_, [](const TermPtr& key) { return can_be_unpacked(key->id); });
}

TermPtr Slots::entry() const {
  return term(TypeId::uint64, "load<u64>($0, -1)", {address(row_number())});
}

Terms Slots::unpacked_keys() const {
  const TermPtr packed = is_hashed_ ? term(TypeId::uint64, "$0 - 1", {entry()})
                                    : converted(row_number(), TypeId::uint64);
  Terms keys;
  for (size_t i = 0; i < keys_.size(); ++i)
    keys.push_back(packing_->unpack(packed, i, keys_[i]->id));
  return keys;
}

TermPtr Slots::is_claimed() const { return converted(entry(), TypeId::boolean); }

}  // namespace sunward::tables::gpu
