#include "sunward/compiler/gemm/product_rules.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "sunward/core/base/integers.h"

namespace sunward::gemm {
namespace {

using Subject = Objection::Subject;
using Verdict = std::optional<Objection>;

bool is_hopper(const Product& product) { return product.architecture == Architecture::sm_90a; }
bool is_fp8(DType type) { return type == DType::f8e4m3 || type == DType::f8e5m2; }
bool is_epilogue_type(DType type) {
  return type == DType::f32 || type == DType::f16 || type == DType::bf16;
}

Verdict check_types(const Product& product) {
  const DType type = product.operand_type;
  if (!is_epilogue_type(type) && !is_fp8(type) && type != DType::i8) {
    return Objection{Subject::left, fmt::format("a product cannot multiply {}", name_of(type)),
                     "use f16, bf16, f32, i8, f8e4m3 or f8e5m2, or cast(...) to one"};
  }
  if (is_fp8(type) && product.operation == Operation::conv2d) {
    return Objection{Subject::left, fmt::format("conv2d does not take {}", name_of(type)),
                     "use f16, bf16 or i8"};
  }
  if (is_fp8(type) && !is_hopper(product)) {
    return Objection{Subject::left, fmt::format("sm_80 has no tensor cores for {}", name_of(type)),
                     "write `arch sm_90a`, or use f16, bf16 or i8"};
  }
  if (!is_epilogue_type(product.result_type)) {
    return Objection{Subject::result,
                     fmt::format("a product cannot write {}", name_of(product.result_type)),
                     "make the result f16, bf16 or f32, and cast(...) it afterwards"};
  }
  return std::nullopt;
}

/// Tensor cores transpose only 16-bit elements. sm_80 reads TF32 one by one, in any order.
Verdict check_layouts(const Product& product) {
  const int64_t bytes = size_of(product.operand_type);
  if (bytes == 2 || (bytes == 4 && !is_hopper(product))) return std::nullopt;
  const std::string cause =
      fmt::format("on {}, both operands of {} must have their depth innermost",
                  name_of(product.architecture), name_of(product.operand_type));
  if (product.left_is_transposed) {
    return Objection{Subject::left, cause,
                     fmt::format("store this one as {} rows of {}, without transpose(...)",
                                 product.rows, product.depth)};
  }
  if (!product.right_is_transposed) {
    return Objection{Subject::right, cause,
                     fmt::format("store this one as {} rows of {}, and pass transpose(...) of it",
                                 product.columns, product.depth)};
  }
  return std::nullopt;
}

Verdict check_run(const Product& product, Subject subject, int64_t run, DType type) {
  const auto least_bytes = [&](bool on_hopper) -> int64_t {
    if (on_hopper) return 16;
    return subject == Subject::left || subject == Subject::right ? 4 : 1;
  };
  const int64_t bytes = run * size_of(type);
  const int64_t least = least_bytes(is_hopper(product));
  if (bytes % least == 0) return std::nullopt;
  std::string fix = fmt::format("pad that dimension to {}", round_up(run, least / size_of(type)));
  Product on_ampere = product;
  on_ampere.architecture = Architecture::sm_80;
  if (is_hopper(product) && !objection_to(on_ampere)) fix += ", or write `arch sm_80`";
  return Objection{
      subject,
      fmt::format("its innermost dimension is {} of {}, or {} bytes, and {} needs a multiple of {}",
                  run, name_of(type), bytes, is_hopper(product) ? "TMA" : "cp.async", least),
      fix};
}

Verdict check_alignment(const Product& product) {
  const DType type = product.operand_type;
  if (auto found = check_run(product, Subject::left, product.left_run(), type)) return found;
  if (auto found = check_run(product, Subject::right, product.right_run(), type)) return found;
  return check_run(product, Subject::result, product.columns, product.result_type);
}

/// On sm_90a a whole matrix comes through TMA, as CUTLASS's one source operand.
Verdict check_hopper_matrix(const Product& product, size_t place) {
  const Extra& extra = product.extras[place];
  if (std::any_of(product.extras.begin(), product.extras.begin() + static_cast<int64_t>(place),
                  std::mem_fn(&Extra::is_matrix))) {
    return Objection{Subject::extra,
                     "on sm_90a an epilogue reads only one tensor of the result's size",
                     "move this step to another product, or write `arch sm_80`"};
  }
  if (product.operation == Operation::batched_gemm && product.parts > 1 && !extra.by_part) {
    return Objection{Subject::extra, "on sm_90a a batch cannot share a matrix in its epilogue",
                     "give it the batch dimension, or write `arch sm_80`"};
  }
  return check_run(product, Subject::extra, product.columns, extra.type);
}

Verdict check_extra(const Product& product, size_t place) {
  const Extra& extra = product.extras[place];
  if (place >= kMostExtras) {
    return Objection{Subject::extra,
                     fmt::format("an epilogue reads at most {} tensors", kMostExtras),
                     "combine some of them beforehand"};
  }
  if (!is_epilogue_type(extra.type)) {
    return Objection{Subject::extra, fmt::format("an epilogue cannot read {}", name_of(extra.type)),
                     "use f16, bf16 or f32, or cast(...) to one"};
  }
  if (product.operation == Operation::conv2d && extra.by_row && !extra.by_column) {
    return Objection{Subject::extra, "conv2d's epilogue cannot read one number for each pixel",
                     "give it one for each channel, or the result's shape"};
  }
  return is_hopper(product) && extra.is_matrix() ? check_hopper_matrix(product, place)
                                                 : std::nullopt;
}

Verdict check_extras(const Product& product) {
  for (size_t place = 0; place < product.extras.size(); ++place) {
    if (auto found = check_extra(product, place)) {
      found->extra = place;
      return found;
    }
  }
  return std::nullopt;
}

Verdict past_limit(std::string_view what, int64_t value, int64_t most, std::string_view why) {
  if (value <= most) return std::nullopt;
  return Objection{Subject::operation, fmt::format("{} is {}, and {} {}", what, value, why, most),
                   fmt::format("keep it to {}", most)};
}

/// Coordinates are 32 bits wide, and two of a grid's dimensions only 16.
Verdict check_sizes(const Product& product) {
  constexpr std::string_view kWhy = "a kernel takes at most";
  const bool is_grouped = product.operation == Operation::grouped_gemm;
  if (auto found = past_limit("the number of rows", product.rows, 1 << 30, kWhy)) return found;
  if (auto found = past_limit("the depth", product.depth, 1 << 30, kWhy)) return found;
  if (auto found = past_limit("the number of columns", product.columns, 1'000'000, kWhy))
    return found;
  return past_limit(is_grouped ? "the number of groups" : "the batch", product.parts,
                    is_grouped ? kMostGroups : 65535, kWhy);
}

/// TMA's im2col mode keeps these in a few bits each.
Verdict check_hopper_slide(const Slide& slide) {
  constexpr std::string_view kWhy = "TMA allows";
  if (auto found = past_limit("the stride", slide.stride, 8, kWhy)) return found;
  if (auto found = past_limit("the padding", slide.padding, 127, kWhy)) return found;
  return past_limit("the dilated window", slide.reach() + 1,
                    std::min<int64_t>(slide.padding + 129, 255), kWhy);
}

Verdict check_convolution(const Product& product) {
  if (product.operation != Operation::conv2d) return std::nullopt;
  const auto& [images, channels, slides] = product.convolution;
  for (const Slide& slide : slides) {
    auto found = is_hopper(product)
                     ? check_hopper_slide(slide)
                     : past_limit("the window", slide.window, 32, "CUTLASS's masks on sm_80 hold");
    if (found) return found;
  }
  if (is_hopper(product)) return std::nullopt;
  const int64_t bytes = size_of(product.operand_type);
  const int64_t largest = std::max({images * slides[0].input * slides[1].input * channels * bytes,
                                    product.columns * product.depth * bytes,
                                    product.rows * product.columns * size_of(product.result_type)});
  return past_limit("the largest tensor's size in bytes", largest, INT32_MAX,
                    "a convolution on sm_80 can address");
}

}  // namespace

std::optional<Objection> objection_to(const Product& product) {
  for (const auto check : {check_types, check_sizes, check_layouts, check_alignment, check_extras,
                           check_convolution}) {
    if (auto found = check(product)) return found;
  }
  return std::nullopt;
}

int64_t alignment_of(int64_t run, DType type) { return std::gcd(run, 16 / size_of(type)); }

}  // namespace sunward::gemm
