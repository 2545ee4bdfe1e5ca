#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace sunward {

/// As `allocate`, but only the pages that are touched take memory, so it may be larger than the
/// machine's. It suits a workspace that is laid out for the far end of a range.
std::shared_ptr<std::byte> reserve(int64_t bytes);

}  // namespace sunward
