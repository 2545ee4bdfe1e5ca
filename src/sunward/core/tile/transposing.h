#pragma once

#include <array>
#include <optional>

#include "sunward/core/graph/index.h"

namespace sunward::tile {

/// How many neighbouring vectors one transposing load gives.
constexpr int64_t kTransposed = 4;

/// The offsets of lanes 1 to 4 from lane 0, if they suit such a load: all lie far from it, and the
/// pattern repeats. It is a stride, or that of interleaved phases.
std::optional<std::array<int64_t, kTransposed>> transposing_offsets(const Index& offset,
                                                                    const Axis& lane);

}  // namespace sunward::tile
