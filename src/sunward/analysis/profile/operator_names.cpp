#include "sunward/analysis/profile/operator_names.h"

#include <algorithm>

#include "sunward/core/base/file_ending.h"
#include "sunward/core/base/quantity.h"

namespace sunward::profile {
namespace {

using Words = std::initializer_list<std::string_view>;

bool is_one_of(std::string_view name, Words words) { return std::ranges::count(words, name) > 0; }

bool has_one_of(std::string_view name, Words words) {
  return std::ranges::any_of(words, [&](auto word) { return name.find(word) != name.npos; });
}

}  // namespace

std::string plain_name(std::string_view operation) {
  operation.remove_prefix(operation.rfind(':') + 1);
  operation.remove_prefix(std::min(operation.find_first_not_of('_'), operation.size()));
  return lower_case(std::string(operation.substr(0, operation.find_last_not_of('_') + 1)));
}

ProductKind product_kind(std::string_view name) {
  // A generated kernel is named after all the operators that it has a part of.
  if (has_one_of(name, {"_fused"}) && !name.starts_with("triton_tem")) return ProductKind::none;
  if (has_one_of(name, {"conv"}) && !has_one_of(name, {"convert"})) return ProductKind::convolution;
  if (has_one_of(name, {"bmm", "attention", "einsum", "lstm", "gru", "rnn"}))
    return ProductKind::batched;
  const bool is_linear = name.starts_with("linear") || name.ends_with("_linear") ||
                         has_one_of(name, {"addmm", "matmul", "gemm", "_mm"}) ||
                         is_one_of(name, {"mm", "mv", "addmv"});
  return is_linear ? ProductKind::linear : ProductKind::none;
}

bool may_be_view(std::string_view name) {
  return name.starts_with("empty") || is_one_of(name, {"view",
                                                       "view_as",
                                                       "unsafe_view",
                                                       "reshape",
                                                       "flatten",
                                                       "unflatten",
                                                       "squeeze",
                                                       "unsqueeze",
                                                       "transpose",
                                                       "permute",
                                                       "t",
                                                       "numpy_t",
                                                       "mt",
                                                       "expand",
                                                       "expand_as",
                                                       "slice",
                                                       "narrow",
                                                       "select",
                                                       "split",
                                                       "chunk",
                                                       "unbind",
                                                       "alias",
                                                       "detach",
                                                       "as_strided",
                                                       "to",
                                                       "type_as",
                                                       "contiguous",
                                                       "movedim",
                                                       "lift_fresh",
                                                       "split_with_sizes",
                                                       "reinterpret_tensor",
                                                       "alloc_from_pool"});
}

bool is_copy(std::string_view name) {
  return may_be_view(name) || name.starts_with("memcpy") || name.starts_with("reorder") ||
         is_one_of(name, {"copy", "clone", "to_copy", "cat", "concat", "stack", "pad", "repeat"});
}

std::string function_name(std::string_view signature) {
  std::string outside;
  int depth = 0;
  for (const char c : signature) {
    depth += int{c == '<' || c == '('};
    if (depth == 0) outside += c;
    depth -= int{depth > 0 && (c == '>' || c == ')')};
  }
  const std::string_view name = trimmed(outside);
  return std::string(name.substr(name.find_last_of(": ") + 1));
}

}  // namespace sunward::profile
