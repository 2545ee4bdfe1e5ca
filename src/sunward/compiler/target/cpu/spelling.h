#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sunward/core/graph/expr.h"

// How types and operations are written in a CPU kernel, with the help of prelude.h and narrow.h.

namespace sunward::cpu {

/// A value in a variable: 16-bit floats are f32 there. Narrow integers are i32 in a vector.
std::string scalar_type(DType type);
std::string vector_type(DType type);
std::string memory_type(DType type);
/// Whether memory holds the same bits as a vector does.
bool is_stored_as_is(DType type);
/// For the other types: a vector of `count` neighbours in memory, and the statement that stores
/// one, of which a bf16 is rounded already. Nothing if that has to go lane by lane.
std::optional<std::string> narrow_load(DType type, const std::string& from,
                                       const std::string& count);
std::optional<std::string> narrow_store(DType type, const std::string& to, const std::string& value,
                                        const std::string& count);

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
