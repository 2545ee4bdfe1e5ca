#pragma once

#include "sunward/cli/load_model.h"

namespace sunward::cli {

/// Whether it names a .pt2 file, a .py file or `file.py:function`.
bool is_for_python(const Path& file);

/// Has the Python package trace the model, in a child process. The user's errors are InputErrors.
OperatorList trace_file(const ModelRequest& request, bool only_counted);

}  // namespace sunward::cli
