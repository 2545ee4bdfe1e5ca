#pragma once

#include <map>
#include <optional>
#include <string>

#include "sunward/compiler/target/simt/dialect.h"

namespace sunward::simt {

/// The variables that hold a kernel's buffers in registers. Elements are at constant places.
class Registers {
 public:
  Registers(tile::Kernel& lowered, const Dialect& dialect);

  std::string declaration(tile::BufferId buffer) const;
  /// The element `ahead` places after this one.
  std::string scalar(const Expr& element, int64_t ahead = 0) const;
  /// The variable that is just the `count` elements from this one, if there is one.
  std::optional<std::string> vector(const Expr& first, int64_t count) const;
  /// 16-bit fragments lie two to a word, and are written only in pairs.
  bool is_paired(tile::BufferId buffer) const { return forms_.at(buffer).is_paired; }
  std::string word(const Expr& first, int64_t ahead) const;

 private:
  struct Form {
    int64_t width = 1;  ///< Elements in each variable.
    bool is_paired = false;
  };

  int64_t place_of(const Expr& element) const;
  std::string variable(tile::BufferId buffer, int64_t place) const;

  const tile::Kernel& kernel_;
  std::map<tile::BufferId, Form> forms_;
};

/// An element of an OpenCL vector.
std::string component(const std::string& vector, int64_t lane);
/// Whether OpenCL has vectors of this many, with no padding.
bool is_vector_width(int64_t count);

}  // namespace sunward::simt
