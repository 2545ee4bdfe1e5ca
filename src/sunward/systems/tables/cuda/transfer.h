#pragma once

#include "sunward/systems/tables/cuda/stream.h"

namespace sunward::tables::gpu {

/// Each column is sent when a kernel first reads it. One with a decimal beyond 64 bits then throws
/// Lack.
Stream upload(Context& context, const Table& table, const std::string& label);

Table download(Context& context, const Stream& stream, const std::vector<Type>& types);

}  // namespace sunward::tables::gpu
