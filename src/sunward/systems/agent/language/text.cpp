#include "sunward/systems/agent/language/text.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <clocale>
#include <cstring>
#include <cwctype>
#include <memory>

#include "sunward/error.h"

namespace sunward::agent {
namespace {

bool continues_point(char byte) { return (byte & 0xc0) == 0x80; }

locale_t unicode_locale() {
  static const locale_t locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (locale == nullptr) throw Error("changing a letter's case needs the locale C.UTF-8");
  return locale;
}

std::string pcre_message(int code) {
  std::array<PCRE2_UCHAR, 200> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

struct Match {
  int code;
  std::vector<Span> spans;
  size_t start;
};

Match match_pattern(std::string_view pattern, std::string_view text, size_t from) {
  const auto bytes = [](std::string_view own) {
    return reinterpret_cast<PCRE2_SPTR>(own.empty() ? "" : own.data());
  };
  int code = 0;
  PCRE2_SIZE at = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> compiled(
      pcre2_compile(bytes(pattern), pattern.size(),
                    PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALT_BSUX, &code, &at, nullptr),
      pcre2_code_free);
  if (!compiled) throw InputError("the pattern {} is bad: {}", quote(pattern), pcre_message(code));
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(
      pcre2_match_data_create_from_pattern(compiled.get(), nullptr), pcre2_match_data_free);
  Match match{pcre2_match(compiled.get(), bytes(text), text.size(), from, 0, data.get(), nullptr)};
  const PCRE2_SIZE* places = pcre2_get_ovector_pointer(data.get());
  for (int group = 0; group < match.code; ++group, places += 2)
    match.spans.push_back({places[0], places[1]});
  match.start = pcre2_get_startchar(data.get());
  return match;
}

}  // namespace

std::optional<size_t> invalid_utf8_at(std::string_view text) {
  const Match match = match_pattern("", text, 0);  // PCRE checks a subject before it looks at it.
  return match.code < 0 ? std::optional(match.start) : std::nullopt;
}

std::u32string decoded(std::string_view text) {
  std::u32string points;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (continues_point(c) && !points.empty()) {
      points.back() = points.back() << 6 | (byte & 0x3f);
    } else {
      points += byte & (byte < 0x80 ? 0x7f : byte < 0xe0 ? 0x1f : byte < 0xf0 ? 0x0f : 0x07);
    }
  }
  return points;
}

std::string encoded(std::u32string_view points) {
  constexpr std::array<char32_t, 4> kFirstBytes{0, 0xc0, 0xe0, 0xf0};
  std::string text;
  for (const char32_t point : points) {
    int more = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    text += static_cast<char>(kFirstBytes.at(more) | point >> (6 * more));
    while (more-- > 0) text += static_cast<char>(0x80 | (point >> (6 * more) & 0x3f));
  }
  return text;
}

size_t length_of(std::string_view text) {
  return text.size() - std::ranges::count_if(text, continues_point);
}

size_t find_text(std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  const void* found =
      text.empty() ? nullptr : memmem(text.data(), text.size(), part.data(), part.size());
  return found == nullptr ? text.npos : static_cast<const char*>(found) - text.data();
}

bool is_white(char32_t point) {
  constexpr std::u32string_view kOthers = U"\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000";
  return (point >= '\t' && point <= '\r') || (point >= 0x1c && point <= ' ') ||
         (point >= 0x2000 && point <= 0x200a) || kOthers.find(point) != kOthers.npos;
}

std::string lowered(std::string_view text) {
  std::u32string points = decoded(text);
  for (char32_t& point : points) point = towlower_l(point, unicode_locale());
  return encoded(points);
}

std::string raised(std::string_view text) {
  std::u32string points = decoded(text);
  for (char32_t& point : points) point = towupper_l(point, unicode_locale());
  return encoded(points);
}

std::string abridged(std::string text, size_t bytes) {
  if (text.size() <= bytes) return text;
  while (bytes > 0 && continues_point(text[bytes])) --bytes;
  text.resize(bytes);
  return text + "...";
}

std::vector<Span> first_match(std::string_view pattern, std::string_view text, size_t from) {
  Match match = match_pattern(pattern, text, from);
  if (match.code < 0 && match.code != PCRE2_ERROR_NOMATCH)
    throw InputError("the pattern {} failed: {}", quote(pattern), pcre_message(match.code));
  return std::move(match.spans);
}

}  // namespace sunward::agent
