#pragma once

#include "sunward/compiler/gemm/reader.h"

namespace sunward::gemm {

constexpr std::array<std::string_view, 4> kTransformNames{"cast", "permute", "reshape",
                                                          "transpose"};

/// Reads a nest of transforms, such as `cast(transpose(x), f16)`, and adds it as one map.
TensorId read_transform(Reader& reader, Builder& builder);

}  // namespace sunward::gemm
