#pragma once

#include "sunward/systems/tables/cuda/stream.h"

namespace sunward::tables::gpu {

Stream group_stream(Context& context, const Stream& input, const GroupBy& how);

}  // namespace sunward::tables::gpu
