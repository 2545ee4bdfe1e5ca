#include <unordered_map>

#include "sunward/systems/tables/expressions/kernels.h"
#include "sunward/systems/tables/expressions/like.h"

namespace sunward::tables {
namespace {

/// Long strings lie elsewhere in memory, so loops over them fetch this many rows ahead.
constexpr int64_t kRowsAhead = 12;

bool takes_text(const Expression& e) {
  return e.arguments.front()->type.id == TypeId::text &&
         e.arguments.back()->type.id == TypeId::text;
}

/// A text that does not depend on `string` for its memory.
Text kept(std::string_view string, Arena& strings) {
  if (string.size() <= Text::kMostInline) return Text::of(string);
  if (string.size() > std::numeric_limits<int32_t>::max())
    throw ValueError("a string is over 2 GiB");
  char* copy = strings.make<char>(std::ssize(string));
  return Text::of({copy, string.copy(copy, string.size())});
}

/// A regular expression's `.` does not cross lines. `from_start` and `to_end` are its anchors.
bool matches_a_line(const LikePattern& pattern, std::string_view text, bool from_start,
                    bool to_end) {
  for (size_t start = 0;;) {
    const size_t end = text.find('\n', start);
    const bool is_last = end == text.npos;
    if ((is_last || !to_end) && pattern.matches(text.substr(start, end - start))) return true;
    if (is_last || from_start) return false;
    start = end + 1;
  }
}

Vector like(const Call& call) {
  const auto& pattern = call.prepared<LikePattern>();
  const auto* texts = call.arguments[0].as<Text>();
  const bool by_line = call.expression.function == "like_line";
  const bool from_start = by_line && constant<Wide>(call.expression, 1) != 0;
  const bool to_end = by_line && constant<Wide>(call.expression, 2) != 0;
  const auto [mask, bits] = by_line ? std::pair<uint64_t, uint64_t>() : pattern.head_of_matches();
  uint8_t* found = call.arena.make<uint8_t>(call.n);
  for (int64_t i = 0; i < call.n; ++i) found[i] = (texts[i].head & mask) == bits;
  Row* rows = call.arena.make<Row>(call.n + 8);
  const int64_t count = rows_of(found, call.n, rows);
  for (int64_t i = 0; i < count; ++i) {
    if (i + kRowsAhead < count) __builtin_prefetch(texts[rows[i + kRowsAhead]].data());
    const std::string_view text = texts[rows[i]].view();
    found[rows[i]] =
        by_line ? matches_a_line(pattern, text, from_start, to_end) : pattern.matches(text);
  }
  return call.result(found);
}

bool bind_like(Expression& e) {
  e.prepared = std::make_shared<LikePattern>(constant<std::string>(e, 0));
  return use(e, like, 8, takes_text(e) && e.type.id == TypeId::boolean);
}

constexpr uint64_t kHighBits = 0x8080808080808080;

/// Then each of its bytes is a character.
bool is_ascii(const Text& text) {
  if (text.is_inline()) return ((text.head >> 32 | text.tail) & kHighBits) == 0;
  const int64_t size = text.size();
  uint64_t bits = word_at(text.data() + size - 8);
  for (int64_t at = 0; at + 8 < size; at += 8) bits |= word_at(text.data() + at);
  return (bits & kHighBits) == 0;
}

int64_t count_characters(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, continues_character);
}

Vector length(const Call& call) {
  return call.each<int64_t>([texts = call.arguments[0].as<Text>(),
                             in_bytes = call.expression.function == "bytes"](int64_t i) {
    return in_bytes || is_ascii(texts[i]) ? texts[i].size() : count_characters(texts[i].view());
  });
}

bool bind_length(Expression& e) {
  return use(e, length, 3, takes_text(e) && e.type.is_integer() && e.type.bits() >= 32);
}

/// The byte that is `characters` further than `at`, or the end.
size_t advance(std::string_view text, size_t at, int64_t characters) {
  for (; characters > 0 && at < text.size(); --characters)
    for (++at; at < text.size() && continues_character(text[at]);) ++at;
  return at;
}

/// The constants are the first character, counted from the end if it is negative, and how many.
Vector slice(const Call& call) {
  const auto offset = static_cast<int64_t>(constant<Wide>(call.expression, 0));
  const auto count = static_cast<int64_t>(constant<Wide>(call.expression, 1));
  return call.each<Text>([=, texts = call.arguments[0].as<Text>()](int64_t i) {
    const std::string_view text = texts[i].view();
    const bool is_plain = is_ascii(texts[i]);
    const int64_t first =
        offset >= 0 ? offset : offset + (is_plain ? std::ssize(text) : count_characters(text));
    const int64_t wanted = count + std::min<int64_t>(first, 0);
    if (is_plain)
      return Text::of(text.substr(std::clamp<int64_t>(first, 0, std::ssize(text)),
                                  std::max<int64_t>(wanted, 0)));
    const size_t start = advance(text, 0, first);
    const size_t end = wanted >= std::ssize(text) ? text.size() : advance(text, start, wanted);
    return Text::of(text.substr(start, end - start));
  });
}

bool bind_slice(Expression& e) {
  const auto is_narrow = [](Wide value) { return value == static_cast<int64_t>(value); };
  return use(e, slice, 5,
             takes_text(e) && e.type.id == TypeId::text && is_narrow(constant<Wide>(e, 0)) &&
                 is_narrow(constant<Wide>(e, 1)) && constant<Wide>(e, 1) >= 0);
}

Vector concatenate(const Call& call) {
  std::string joined;
  return call.each<Text>([&](int64_t i) {
    joined = call.arguments[0].as<Text>()[i].view();
    return kept(joined += call.arguments[1].as<Text>()[i].view(), call.strings);
  });
}

bool bind_concatenate(Expression& e) {
  return use(e, concatenate, 15, takes_text(e) && e.type.id == TypeId::text);
}

/// What Unicode says of the characters beyond ASCII. The caller supplies it, so that it is of the
/// caller's version of Unicode.
struct CaseTable {
  struct Entry {
    std::string_view replacement;  ///< Empty if there is none.
    bool is_cased = false;
    bool is_ignorable = false;
  };

  Entry operator[](std::string_view character) const {
    const auto found = entries.find(character);
    return found == entries.end() ? Entry{} : found->second;
  }

  std::unordered_map<std::string_view, Entry> entries;
};

/// A capital sigma has another lower case at the end of a word: after a cased letter, and not
/// before one.
bool ends_word(const CaseTable& table, std::string_view text, size_t start, size_t end) {
  CaseTable::Entry after{.is_ignorable = true};
  for (; after.is_ignorable && end < text.size(); end = advance(text, end, 1))
    after = table[text.substr(end, advance(text, end, 1) - end)];
  CaseTable::Entry before{.is_ignorable = true};
  while (before.is_ignorable && start > 0) {
    const size_t stop = start;
    for (--start; start > 0 && continues_character(text[start]);) --start;
    before = table[text.substr(start, stop - start)];
  }
  return before.is_cased && !after.is_cased;
}

/// Changes the case of the 26 letters from `first` on, in eight bytes that are all ASCII.
uint64_t changed_letters(uint64_t word, char first) {
  constexpr uint64_t kEach = 0x0101010101010101;
  const uint64_t is_letter =
      (word + kEach * (0x80 - first)) & ~(word + kEach * (0x80 - first - 26));
  return word ^ (is_letter & kEach * 0x80) >> 2;
}

std::optional<Text> changed_ascii(const Text& text, char first, Arena& strings) {
  if (!is_ascii(text)) return std::nullopt;
  const uint64_t head = changed_letters(text.head >> 32, first) << 32 | text.size();
  if (text.is_inline()) return Text{head, changed_letters(text.tail, first)};
  const int64_t size = text.size();
  char* out = strings.make<char>(size);
  for (int64_t at = 0; at < size; at += 8) {
    const uint64_t word = changed_letters(word_at(text.data() + std::min(at, size - 8)), first);
    std::memcpy(out + std::min(at, size - 8), &word, 8);
  }
  return Text{head, reinterpret_cast<uintptr_t>(out)};
}

Vector change_case(const Call& call) {
  const auto& table = call.prepared<CaseTable>();
  const bool lowers = call.expression.function == "lower";
  const char first = lowers ? 'A' : 'a';
  std::string changed;
  return call.each<Text>([&](int64_t i) {
    const std::string_view text = call.arguments[0].as<Text>()[i].view();
    if (const auto quick = changed_ascii(call.arguments[0].as<Text>()[i], first, call.strings))
      return *quick;
    changed.clear();
    for (size_t at = 0, end = 0; at < text.size(); at = end) {
      end = advance(text, at, 1);
      const std::string_view character = text.substr(at, end - at);
      if (character.size() == 1) {
        changed += static_cast<char>(changed_letters(character[0], first));
      } else if (lowers && character == "Σ" && ends_word(table, text, at, end)) {
        changed += "ς";
      } else {
        const std::string_view replacement = table[character].replacement;
        changed += replacement.empty() ? character : replacement;
      }
    }
    return kept(changed, call.strings);
  });
}

/// The constants are four strings: characters, each one's replacement followed by a space, the
/// characters that are cased, and those that case ignores.
bool bind_case(Expression& e) {
  const auto table = std::make_shared<CaseTable>();
  const auto for_each_entry = [&](size_t index, auto change) {
    const std::string_view all = constant<std::string>(e, index);
    for (size_t at = 0; at < all.size(); at = advance(all, at, 1))
      change(table->entries[all.substr(at, advance(all, at, 1) - at)]);
  };
  std::string_view replacements = constant<std::string>(e, 1);
  for_each_entry(0, [&](CaseTable::Entry& entry) {
    entry.replacement = replacements.substr(0, replacements.find(' '));
    replacements.remove_prefix(std::min(entry.replacement.size() + 1, replacements.size()));
  });
  for_each_entry(2, [](CaseTable::Entry& entry) { entry.is_cased = true; });
  for_each_entry(3, [](CaseTable::Entry& entry) { entry.is_ignorable = true; });
  e.prepared = table;
  return use(e, change_case, 15, takes_text(e) && e.type.id == TypeId::text);
}

/// The constant that each code numbers.
Vector decode(const Call& call) {
  const auto& names = call.prepared<std::vector<Text>>();
  return call.each<Text>([&, codes = call.arguments[0].as<uint64_t>()](int64_t i) {
    if (codes[i] >= names.size() && call.matters(i))
      throw ValueError("the category {} has no name", codes[i]);
    return codes[i] < names.size() ? names[codes[i]] : Text{};
  });
}

bool bind_decode(Expression& e) {
  const auto names = std::make_shared<std::vector<Text>>();
  for (size_t i = 0; i < e.constants.size(); ++i)
    names->push_back(Text::of(constant<std::string>(e, i)));
  e.prepared = names;
  const Type& codes = e.arguments[0]->type;
  return use(e, decode, 1, codes.is_integer() && !codes.may_be_wide() && e.type.id == TypeId::text);
}

}  // namespace

std::span<const Function> text_functions() {
  static constexpr Function kAll[] = {
      {"like", 1, bind_like},    {"like_line", 1, bind_like},
      {"bytes", 1, bind_length}, {"characters", 1, bind_length},
      {"slice", 1, bind_slice},  {"concatenate", 2, bind_concatenate},
      {"lower", 1, bind_case},   {"upper", 1, bind_case},
      {"decode", 1, bind_decode}};
  return kAll;
}

}  // namespace sunward::tables
