#pragma once

#include <optional>
#include <string>

#include "sunward/compiler/gemm/product.h"

// What CUTLASS asks of a product, whatever its tiling.

namespace sunward::gemm {

constexpr size_t kMostExtras = 4;
constexpr int64_t kMostGroups = 256;

struct Objection {
  enum class Subject : uint8_t { operation, left, right, result, extra };
  Subject subject = Subject::operation;
  std::string cause;
  std::string fix;
  size_t extra = 0;  ///< Which one, if that is the subject.
};

std::optional<Objection> objection_to(const Product& product);

/// The most elements of a run that one access can take: at most 16 bytes, and aligned.
int64_t alignment_of(int64_t run, DType type);

}  // namespace sunward::gemm
