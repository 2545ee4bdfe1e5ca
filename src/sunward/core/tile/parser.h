#pragma once

#include <string_view>

#include "sunward/core/base/files.h"
#include "sunward/core/tile/kernel.h"

namespace sunward::tile {

/// The inverse of `print_kernel`. Constants and helpers are written out. It checks names, types
/// and forms. Throws InputError, which names `origin` and shows the line with a caret.
/// `lanes` is the value of that name in the text: how many f32 the target's vectors hold.
Kernel parse_kernel(std::string_view text, const Path& origin = "text.tile", int64_t lanes = 4);

/// Throws InputError for a file that is missing or past the limit.
std::string read_kernel_text(const Path& file);

}  // namespace sunward::tile
