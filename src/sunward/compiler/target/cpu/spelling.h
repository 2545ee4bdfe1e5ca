#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sunward/core/graph/expr.h"

// How types and operations are written in a CPU kernel, with the help of prelude.h.

namespace sunward::cpu {

/// A value in a variable: 16-bit floats are f32 there.
std::string scalar_type(DType type);
std::string vector_type(DType type);
std::string memory_type(DType type);
/// Whether memory holds the same bits as a variable does.
bool is_stored_as_is(DType type);

std::string literal(DType type, Scalar value);
std::string from_memory(DType type, const std::string& stored);
std::string to_memory(DType type, const std::string& value);
std::string from_lane(DType type, const std::string& lane);
std::string to_lane(DType type, const std::string& value);

/// A cast, select or operation on scalars, given its operands' names.
std::string scalar_formula(const ExprNode& node, const std::vector<std::string>& operands);
/// The same on vectors, unless it has to go lane by lane.
std::optional<std::string> vector_formula(const ExprNode& node,
                                          const std::vector<std::string>& operands);

}  // namespace sunward::cpu
