#pragma once

#include <string_view>

#include "sunward/base/files.h"
#include "sunward/tile/kernel.h"

namespace sunward::tile {

/// The inverse of `print_kernel`. Constants and helpers are written out. It checks names, types
/// and forms. Throws InputError, which names `origin` and shows the line with a caret.
Kernel parse_kernel(std::string_view text, const Path& origin = "text.tile");

/// Throws InputError for a file that is missing or past the limit.
std::string read_kernel_text(const Path& file);

}  // namespace sunward::tile
