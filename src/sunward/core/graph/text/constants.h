#pragma once

#include <cstdint>
#include <string>

#include "sunward/array.h"
#include "sunward/core/base/files.h"
#include "sunward/core/graph/syntax/tokens.h"

namespace sunward::syntax {

/// Reads what follows the `=` of the `const` statements of one file.
class ConstantReader {
 public:
  explicit ConstantReader(Path folder) : folder_(std::move(folder)) {}

  Array read(TokenReader& tokens, DType type, const Dims& dims);

 private:
  Array read_random(TokenReader& tokens, DType type, const Dims& dims);
  Array read_file(TokenReader& tokens, DType type, const Dims& dims) const;

  Path folder_;
  int64_t random_bytes_ = 0;
};

/// "[1.5, 2.0]", in row-major order, with a line break after every few values.
std::string values_text(const Array& array);

}  // namespace sunward::syntax
