#pragma once

#include "sunward/systems/tables/cuda/stream.h"

namespace sunward::tables::gpu {

/// Gives row numbers, through which later operators read the columns that they need.
Stream join_streams(Context& context, const Stream& left, const Stream& right, const Join& how);

}  // namespace sunward::tables::gpu
