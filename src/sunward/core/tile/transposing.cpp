#include "sunward/core/tile/transposing.h"

#include "sunward/core/base/integers.h"

namespace sunward::tile {

std::optional<std::array<int64_t, kTransposed>> transposing_offsets(const Index& offset,
                                                                    const Axis& lane) {
  const auto at = [&](const Index& place) { return offset.substitute({{lane.name, place}}); };
  const Index first = at(0);
  std::array<int64_t, kTransposed> offsets{};
  for (int64_t place = 0; place < kTransposed; ++place) {
    const Index apart = at(place + 1) - first;
    if (!apart.is_constant() || std::abs(apart.value()) <= kTransposed) return std::nullopt;
    offsets.at(place) = apart.value();
  }
  const Index run = Index::axis("$run", ceil_div(largest(lane.extent), kTransposed));
  for (int64_t place = 0; place < kTransposed; ++place) {
    if (at((run * kTransposed) + place) != at(place) + (run * offsets.back())) return std::nullopt;
  }
  return offsets;
}

}  // namespace sunward::tile
