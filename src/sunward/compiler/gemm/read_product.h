#pragma once

#include "sunward/compiler/gemm/description.h"
#include "sunward/compiler/gemm/reader.h"

namespace sunward::gemm {

constexpr std::array<std::string_view, 5> kClauseNames{"tile", "cluster", "stages", "schedule",
                                                       "epilogue"};

/// Reads an operation, such as `gemm(x, w)`, and the lines of clauses after it. Once it has passed
/// the rules, its nodes are added, the last being its result.
Call read_product(Reader& reader, Builder& builder, Architecture architecture,
                  std::optional<DType> result_type);

}  // namespace sunward::gemm
