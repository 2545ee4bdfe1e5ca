// How terms search sorted lists and hash tables.
#pragma once

#include "strings.h"

// `member(i)` rises with i, and there is at least one.
template <class T, class Member>
FUNCTION bool is_among(T value, i64 count, Member member) {
  i64 first = 0;
  for (; count > 1; count -= count / 2)
    if (!precedes(value, member(first + (count / 2)))) first += count / 2;
  return same(value, member(first));
}

// The last row from `first` to `last` whose offset is not beyond `place`.
FUNCTION i64 row_of_place(u64 offsets, i64 first, i64 last, i64 place) {
  while (first < last) {
    const i64 middle = (first + last + 1) >> 1;
    const bool is_reached = load<i64>(offsets, middle) <= place;
    first = is_reached ? middle : first;
    last = is_reached ? last : middle - 1;
  }
  return first;
}

// Open addressing. A slot's first word is its entry, which is written once and is never zero, so no
// thread waits for another.
struct HashTable {
  u64 address, slots, stride;
};

// No search is longer. A key that finds no slot so soon makes the host start on a larger table.
constexpr int kLongestRun = 512;

// A key that is not one word is entered as some bits of its hash, and a row that has the key.
constexpr int kRowBits = 40;
FUNCTION u64 entry_for(u64 hash, i64 row) { return hash << kRowBits | (row + 1); }
FUNCTION bool may_be_entry_for(u64 entry, u64 hash) {
  return (entry ^ hash << kRowBits) >> kRowBits == 0;
}
FUNCTION i64 row_of_entry(u64 entry) { return (entry & ((1ULL << kRowBits) - 1)) - 1; }

template <class Matches>
FUNCTION u64 claim_slot(HashTable table, u64 hash, u64 entry, Matches matches, u32& status) {
  u64 slot = __umul64hi(hash, table.slots);
#pragma unroll 1
  for (int step = 0; step < kLongestRun; ++step, slot = slot + 1 == table.slots ? 0 : slot + 1) {
    u64* const place = (u64*)(table.address + (slot * table.stride));
    u64 held = *place;
    if (held == 0) held = atomicCAS(place, 0ULL, entry);
    if (held == 0 || matches(held)) return slot;
  }
  status |= kTableIsFull;
  return 0;
}

template <class Matches>
FUNCTION u64 find_slot(HashTable table, u64 hash, Matches matches, bool& is_found) {
  u64 slot = __umul64hi(hash, table.slots);
#pragma unroll 1
  for (int step = 0; step < kLongestRun; ++step, slot = slot + 1 == table.slots ? 0 : slot + 1) {
    const u64 held = load<u64>(table.address + (slot * table.stride), 0);
    if (held == 0) break;
    if (matches(held)) return slot;
  }
  is_found = false;
  return 0;
}

// Leaves one of a key's rows in its slot, counted from 1.
FUNCTION bool enter_row(u64 address, i64 row, u32& status) {
  u32* const head = (u32*)address;
  if (*head != 0 || atomicCAS(head, 0U, (u32)row + 1) != 0) status |= kKeysRepeat;
  return true;
}
