#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "sunward/compiler/import/options.h"
#include "sunward/core/graph/builder.h"

namespace sunward {

/// A fixed extent, or the name of an open one.
using DeclaredDim = std::variant<int64_t, std::string>;

struct DeclaredInput {
  std::string name;
  DType type = DType::f32;
  std::optional<std::vector<DeclaredDim>> shape;  ///< Unset if even the rank is open.
};

/// Adds the inputs to the graph, with every open dimension fixed or given its range. One named by
/// a formula of others, such as "past + 2*seq", follows from them unless it is given itself.
std::vector<TensorId> add_inputs(Builder& b, const std::vector<DeclaredInput>& inputs,
                                 const ImportOptions& options);

}  // namespace sunward
