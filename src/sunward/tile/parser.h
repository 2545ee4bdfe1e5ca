#pragma once

#include <string_view>

#include "sunward/base/files.h"
#include "sunward/tile/kernel.h"

namespace sunward::tile {

/// The inverse of `print_kernel`. It checks names, types and forms, but not that accesses stay
/// inside their buffers. Throws InputError, which names `origin` and the line.
Kernel parse_kernel(std::string_view text, const Path& origin = "text.tile");

}  // namespace sunward::tile
