// What terms do with strings, which are as in data/type.h but point to the GPU's memory.
#pragma once

#include "numbers.h"

constexpr u32 kMostInline = 12;

struct alignas(16) Text {
  u64 head, tail;
};

FUNCTION Text load_text(u64 address, i64 index) {
  return {load<u64>(address, 2 * index), load<u64>(address, (2 * index) + 1)};
}

FUNCTION u32 size_of(Text text) { return (u32)text.head; }

FUNCTION u32 byte_at(Text text, u32 at) {
  if (size_of(text) > kMostInline) return load<u8>(text.tail, at);
  return (u8)(at < 4 ? text.head >> (32 + (8 * at)) : text.tail >> (8 * (at - 4)));
}

// Eight bytes, with zeros from `end` on. Long strings have room after them for aligned loads.
FUNCTION u64 bytes_at(Text text, u32 at, u32 end) {
  if (at >= end) return 0;
  u64 low = text.head >> 32 | text.tail << 32, high = text.tail >> 32;
  u32 skipped = at % 8;
  if (size_of(text) > kMostInline) {
    const u64 address = text.tail + at;
    skipped = address % 8;
    low = load<u64>(address - skipped, 0);
    high = load<u64>(address - skipped, 1);
  } else if (at >= 8) {
    low = high;
  }
  const u64 bytes = skipped == 0 ? low : low >> (8 * skipped) | high << (64 - (8 * skipped));
  return end - at >= 8 ? bytes : bytes & ((1ULL << (8 * (end - at))) - 1);
}
FUNCTION u64 bytes_at(Text text, u32 at) { return bytes_at(text, at, size_of(text)); }

FUNCTION u64 reversed_bytes(u64 word) {
  return (u64)__byte_perm((u32)word, 0, 0x0123) << 32 | __byte_perm((u32)(word >> 32), 0, 0x0123);
}

// The words at 0, kBytesInWord and so on order strings. The first tells the short ones apart.
FUNCTION u64 word_at(Text text, u32 at) {
  const u32 left = size_of(text) > at ? size_of(text) - at : 0;
  return (reversed_bytes(bytes_at(text, at)) & ~0xffULL) | min(left, kBytesInWord + 1U);
}

FUNCTION bool same(Text a, Text b) {
  if (a.head != b.head) return false;
  if (a.tail == b.tail || size_of(a) <= kMostInline) return a.tail == b.tail;
  for (u32 at = 4; at < size_of(a); at += 8)
    if (bytes_at(a, at) != bytes_at(b, at)) return false;
  return true;
}

FUNCTION bool precedes(Text a, Text b) {
  for (u32 at = 0; at < min(size_of(a), size_of(b)); at += 8) {
    const u64 mine = bytes_at(a, at), theirs = bytes_at(b, at);
    if (mine != theirs) return reversed_bytes(mine) < reversed_bytes(theirs);
  }
  return size_of(a) < size_of(b);
}

FUNCTION u64 hash_of(Text text, u64 seed) {
  u64 hash = mixed(seed ^ text.head);
  for (u32 at = 4; at < size_of(text); at += 8) hash = mixed(hash ^ bytes_at(text, at));
  return hash;
}

FUNCTION bool continues_character(Text text, u32 at) { return (byte_at(text, at) & 0xc0) == 0x80; }

FUNCTION i64 count_characters(Text text) {
  u32 count = 0;
  for (u32 at = 0; at < size_of(text); ++at) count += !continues_character(text, at);
  return count;
}

// The byte that is `characters` further than `at`, or the end.
FUNCTION u32 advance(Text text, u32 at, i64 characters) {
  for (; characters > 0 && at < size_of(text); --characters)
    for (++at; at < size_of(text) && continues_character(text, at);) ++at;
  return at;
}

FUNCTION Text slice(Text text, i64 offset, i64 count) {
  const i64 first = offset < 0 ? count_characters(text) + offset : offset;
  const u32 start = advance(text, 0, first);
  const u32 end = advance(text, start, count + min(first, 0LL));
  return {bytes_at(text, start, end) << 32 | (end - start),
          end - start > kMostInline ? text.tail + start : bytes_at(text, start + 4, end)};
}

// After a mismatch only the last kAnyText takes more, so the time is at most the sizes' product.
FUNCTION bool is_like(Text text, u32 at, u32 end, Text pattern) {
  u32 next = 0, resumes = 0, taken = 0;
  while (at < end) {
    const u32 wanted = next < size_of(pattern) ? byte_at(pattern, next) : 256;
    ++next;
    if (wanted == kAnyText) {
      if (next == size_of(pattern)) return true;
      resumes = next;
      taken = at;
    } else if (wanted == kAnyCharacter) {
      at = advance(text, at, 1);
    } else if (wanted == byte_at(text, at)) {
      ++at;
    } else {
      if (resumes == 0) return false;
      next = resumes;
      at = taken = advance(text, taken, 1);
    }
  }
  while (next < size_of(pattern) && byte_at(pattern, next) == kAnyText) ++next;
  return next == size_of(pattern);
}

FUNCTION bool has_line_like(Text text, Text pattern, bool from_start, bool to_end) {
  for (u32 start = 0, end = 0;; start = ++end) {
    while (end < size_of(text) && byte_at(text, end) != '\n') ++end;
    const bool is_last = end == size_of(text);
    if ((is_last || !to_end) && is_like(text, start, end, pattern)) return true;
    if (is_last || from_start) return false;
  }
}
