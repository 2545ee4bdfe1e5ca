#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "sunward/core/graph/builder.h"
#include "sunward/core/graph/syntax/tokens.h"
#include "sunward/error.h"

namespace sunward::gemm {

/// The tokens of a `.gemm` file, and the names that it has defined so far. The language's own words
/// match in any letter case, and the file's names only exactly.
class Reader : public syntax::TokenReader {
 public:
  using TokenReader::TokenReader;

  /// The next token in lower case.
  std::string word() const;
  bool accept_word(std::string_view wanted);
  /// The place of the next word among `choices`.
  size_t take_choice(std::string_view what, std::span<const std::string_view> choices);
  DType take_element_type();

  /// Whole numbers and named sizes, joined by `*` and `/`.
  int64_t take_size(int64_t least = 1);
  /// `[size, ...]`
  Dims take_sizes(int64_t least = 1);
  /// Such as 128x64, with as many parts as `example` has.
  Dims take_extents(std::string_view example);
  TensorId take_tensor();

  std::string take_new_name();
  void define_size(const std::string& name, int64_t value) { sizes_[name] = value; }
  void define_tensor(const std::string& name, TensorId id) { tensors_[name] = id; }
  std::string name_of(TensorId id) const;
  const std::map<std::string, int64_t>& sizes() const { return sizes_; }

  /// Throws InputError, for an earlier line than the current one.
  [[noreturn]] void refuse(int line, const std::string& message);
  int faulty_line() const { return blamed_.value_or(line()); }

 private:
  int64_t take_factor();

  std::map<std::string, int64_t> sizes_;
  std::map<std::string, TensorId> tensors_;
  std::optional<int> blamed_;
};

constexpr int64_t kLargestSize = INT32_MAX;

/// Throws InputError if a tensor of this shape could not lie in any GPU.
void check_shape(const Dims& dims);
/// Such as "[4, 128]".
std::string text_of(const Dims& dims);

}  // namespace sunward::gemm
