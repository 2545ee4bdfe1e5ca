#pragma once

#include <cstdint>
#include <functional>

namespace sunward {

/// Calls `body(i)` for each i below `count` on up to `threads` threads, which have all ended when
/// it returns. After an exception no further call starts, and the first is thrown again.
void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& body);

}  // namespace sunward
