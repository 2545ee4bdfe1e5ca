#pragma once

#include <functional>

#include "sunward/compiler/schedule/schedule.h"

namespace sunward {

/// Whether they give the same bytes, going by their formulas and their sources.
bool same_packing(const Packing& a, const Packing& b);

Array pack(const Packing& packing);
/// The same a few megabytes at a time, in order.
void pack_in_pieces(const Packing& packing, int threads,
                    const std::function<void(std::string_view)>& put);

}  // namespace sunward
