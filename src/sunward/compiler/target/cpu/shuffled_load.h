#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace sunward::cpu {

/// For each lane, how many elements past a pointer it reads. A lane without an offset is zero.
using LaneOffsets = std::vector<std::optional<int64_t>>;

/// Whether the elements lie so close together that loading whole vectors and shuffling them beats
/// loading them one by one, as for every second element, or each element twice.
bool is_worth_shuffling(const LaneOffsets& offsets, int64_t lanes);

/// The formula for such a vector of f32. It reads nothing beyond the outermost elements. With the
/// name of a `mask` it reads only for the lanes that are set, whose offsets must then be distinct.
std::string shuffled_load(const std::string& pointer, const LaneOffsets& offsets, int64_t lanes,
                          const std::string& mask = {});

}  // namespace sunward::cpu
