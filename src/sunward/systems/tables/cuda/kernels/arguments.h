// What the host and the kernels agree on. Every field is one word, since launches list words.
#pragma once

namespace sunward::tables::gpu {

constexpr int kThreads = 256;
constexpr int kWarp = 32;
constexpr int kWarps = kThreads / kWarp;

/// Bits that kernels set in the query's status.
enum Status : unsigned {
  kTooWide = 1,  ///< A decimal needs more than 64 bits.
  kBadCast = 2,
  kZeroDivisor = 4,
  kNoCategory = 8,
  kTableIsFull = 16,
  kKeysRepeat = 32,
};

/// In a pattern of `like`. UTF-8 has neither byte.
constexpr unsigned char kAnyText = 0xfe, kAnyCharacter = 0xff;
/// A string's word has so many of its bytes, and then how many there are.
constexpr int kBytesInWord = 7;

/// The first arguments of a kernel that evaluates terms. The terms' constants are the last.
struct Pass {
  long rows;
  long blocks;
  unsigned* status;
};

/// One warp marks or compacts so many rows.
constexpr int kMaskTile = kWarp * kWarp;
struct MarkArguments {
  unsigned* mask;
  unsigned* counts;  ///< For each tile.
};
struct CompactArguments {
  const unsigned* mask;
  const long* offsets;  ///< For each tile, and one more.
};
constexpr int kCompactSharedBytes = kWarps * kMaskTile * 2;

/// What is measured of each word. All start as zero, so the least is kept inverted.
enum Measure { kHighest, kInvertedLowest, kOnes, kZeros, kHasNulls, kMeasures };
/// Of a HyperLogLog sketch.
constexpr int kRegisters = 512;
struct MeasureArguments {
  unsigned long long* results;  ///< The registers, as 32 bits each, and then the measures.
};

/// How a group's word takes a row's. Zero changes nothing under any of them.
enum Combine : char { kAdd = 'a', kAddReal = 'r', kRaise = 'm' };
struct AggregateArguments {
  unsigned long long* table;
  long stride;     ///< In words.
  long entries;    ///< In shared memory. Unless all slots fit, it is a power of two.
  long copy_bits;  ///< Neighbouring threads have copies of a group, if there is room.
};

constexpr int kScanItems = 8;
constexpr int kScanTile = kThreads * kScanItems;
constexpr int kScanSharedBytes = (kScanTile + kThreads + kWarps) * 8;
struct ScanArguments {
  const void* values;
  long are_wide;  ///< Of 64 bits, and not 32.
  long count;
  const long* starts;  ///< Of each tile, unless there is only one.
  long* offsets;       ///< `count + 1` of them. If it is null, only `totals` is written.
  long* totals;
};

constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;
constexpr int kSortItems = 16;
constexpr int kSortTile = kThreads * kSortItems;
constexpr int kSortSpan = kWarps * kSortTile;
constexpr int kCountSharedBytes = kWarps * kDigits * 4;
/// Beside a tile of words and rows.
constexpr int kScatterSharedBytes = kCountSharedBytes + (kDigits * 4) + (kWarps * 4);
struct SortArguments {
  const void* words;
  const unsigned* rows;  ///< Null stands for 0, 1, 2 and so on.
  long count;
  long spans;
  long shift;
  long digit_mask;
  unsigned short* within_span;  ///< [tile, digit]: how many the span's earlier tiles have.
  unsigned* counts;             ///< [digit, span]
  const long* offsets;          ///< Their running sums.
  void* sorted_words;
  unsigned* sorted_rows;
};

}  // namespace sunward::tables::gpu
