#include "sunward/compiler/target/cpu/shuffled_load.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "sunward/core/base/integers.h"

namespace sunward::cpu {
namespace {

std::vector<int64_t> present(const LaneOffsets& offsets) {
  std::vector<int64_t> all;
  for (const auto& offset : offsets) {
    if (offset) all.push_back(*offset);
  }
  return all;
}

std::string shuffle_of(const std::string& a, const std::string& b,
                       const std::vector<int64_t>& picks) {
  return fmt::format("__builtin_shufflevector({}, {}, {})", a, b, fmt::join(picks, ", "));
}

}  // namespace

bool is_worth_shuffling(const LaneOffsets& offsets, int64_t lanes) {
  constexpr int64_t kMostVectors = 4;
  const std::vector<int64_t> all = present(offsets);
  if (all.empty()) return false;
  const auto [first, last] = std::ranges::minmax(all);
  const int64_t vectors = ceil_div(last - first + 1, lanes);
  return vectors <= kMostVectors && 2 * vectors <= std::ssize(all);
}

std::string shuffled_load(const std::string& pointer, const LaneOffsets& offsets, int64_t lanes,
                          const std::string& mask) {
  const auto [first, last] = std::ranges::minmax(present(offsets));
  // Where every lane is filled or unused, the first vector needs no zeros to blend with.
  const bool has_zeros = present(offsets).size() < offsets.size();
  std::string result = "f32x{}";
  std::vector<int64_t> kept(lanes, has_zeros ? 0 : -1);
  for (int64_t start = first; start <= last; start += lanes) {
    std::vector<int64_t> picks = kept;
    std::vector<int64_t> readers(lanes, lanes);
    for (int64_t lane = 0; lane < std::ssize(offsets); ++lane) {
      const int64_t place = offsets[lane].value_or(start - 1) - start;
      if (place < 0 || place >= lanes) continue;
      picks[lane] = lanes + place;
      readers[place] = lane;
    }
    const std::string from = fmt::format("{} + ({})", pointer, start);
    const std::string vector =
        mask.empty()
            ? fmt::format("load<f32x, {}>({})", std::min(lanes, last + 1 - start), from)
            : fmt::format("load_masked({}, {})", from, shuffle_of(mask, "i32x{}", readers));
    if (start == first && !has_zeros && start + lanes <= last) {
      // It can stay unshuffled until the second joins it.
      result = vector;
      std::ranges::transform(picks, kept.begin(),
                             [&](int64_t pick) { return pick < 0 ? pick : pick - lanes; });
    } else {
      result = shuffle_of(result, vector, picks);
      std::iota(kept.begin(), kept.end(), 0);
    }
  }
  return result;
}

}  // namespace sunward::cpu
