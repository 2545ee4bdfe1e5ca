#include "sunward/compiler/target/cuda/cutlass/source.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "sunward/compiler/gemm/product_rules.h"
#include "sunward/compiler/gemm/tiling_rules.h"
#include "sunward/compiler/target/cuda/dialect.h"
#include "sunward/compiler/target/simt/emit.h"
#include "sunward/compiler/target/simt/spelling.h"
#include "sunward/core/base/hash.h"

namespace sunward::cuda {
namespace {

using gemm::Product;

constexpr std::string_view kTerms =
#include "product_terms.h.text"
    ;
constexpr std::string_view kCommon =
#include "product_common.h.text"
    ;
constexpr std::string_view kAmpere =
#include "product_sm80.h.text"
    ;
constexpr std::string_view kHopper =
#include "product_sm90.h.text"
    ;

/// On sm_90a: a table of the groups, and up to five TMA descriptors for each multiprocessor.
int64_t scratch_bytes(const Product& product) {
  constexpr int64_t kMostMultiprocessors = 160;
  if (product.architecture == gemm::Architecture::sm_80 || product.group_rows.empty()) return 0;
  return 2048 + (256 * product.parts) + (kMostMultiprocessors * 5 * 128);
}

std::string operand_lines(const Product& p) {
  return fmt::format(
      "  static constexpr Operation kOperation = Operation::{};\n"
      "  static constexpr Type kOperandType = Type::{}, kSumType = Type::{}, kResultType = "
      "Type::{};\n"
      "  static constexpr int kParts = {}, kRows = {}, kColumns = {}, kDepth = {};\n"
      "  static constexpr bool kLeftIsTransposed = {}, kRightIsTransposed = {};\n"
      "  static constexpr int kLeftRun = {}, kRightRun = {}, kResultRun = {};\n",
      name_of(p.operation), name_of(p.operand_type), name_of(p.sum_type()), name_of(p.result_type),
      p.parts, p.tallest_part(), p.columns, p.depth, p.left_is_transposed, p.right_is_transposed,
      gemm::alignment_of(p.left_run(), p.operand_type),
      gemm::alignment_of(p.right_run(), p.operand_type),
      gemm::alignment_of(p.columns, p.result_type));
}

std::string convolution_lines(const Product& product) {
  if (product.operation != gemm::Operation::conv2d) return "";
  const auto slide = [](const gemm::Slide& s) {
    return fmt::format("{{{}, {}, {}, {}, {}, {}}}", s.input, s.window, s.stride, s.padding,
                       s.dilation, s.output());
  };
  const auto& [images, channels, slides] = product.convolution;
  return fmt::format(
      "  static constexpr int kImages = {}, kChannels = {};\n"
      "  static constexpr Slide kHeight{}, kWidth{};\n",
      images, channels, slide(slides[0]), slide(slides[1]));
}

std::string tiling_lines(const Product& product) {
  const gemm::Tiling& t = product.tiling;
  const auto [warp_rows, warp_columns] = gemm::warp_tile(t);
  const std::string sharing =
      product.architecture == gemm::Architecture::sm_80
          ? fmt::format("kWarpRows = {}, kWarpColumns = {}", warp_rows, warp_columns)
          : fmt::format("kClusterRows = {}, kClusterColumns = {}", t.cluster_rows,
                        t.cluster_columns);
  return fmt::format(
      "  static constexpr Style kStyle = Style::{};\n"
      "  static constexpr int kTileRows = {}, kTileColumns = {}, kTileDepth = {}, kStages = {};\n"
      "  static constexpr int {};\n"
      "  static constexpr long kSharedBytes = {}, kScratchStart = {}, kScratchBytes = {};\n",
      name_of(t.style), t.rows, t.columns, t.depth, t.stages, sharing,
      gemm::shared_bytes(product, t), simt::kScratchStart, scratch_bytes(product));
}

std::string buffer_lines(const tile::LibraryGemm& call) {
  std::vector<std::string> extras;
  for (const gemm::Extra& extra : call.cutlass->extras) {
    extras.push_back(fmt::format("Extra<{}, Type::{}, {}, {}, {}>", call.extras[extras.size()],
                                 name_of(extra.type), extra.by_part, extra.by_row,
                                 extra.by_column));
  }
  // A kernel's outputs come after its inputs.
  return fmt::format(
      "  static constexpr int kLeft = {}, kRight = {}, kResult = {}, kBuffers = {};\n"
      "  using Extras = List<{}>;\n",
      call.left, call.right, call.output, call.output + 1, fmt::join(extras, ", "));
}

std::string first_row_function(const Product& product) {
  std::string body = fmt::format("return part * {}L;", product.rows);
  if (!product.group_rows.empty()) {
    Dims starts{0};
    std::partial_sum(product.group_rows.begin(), product.group_rows.end(),
                     std::back_inserter(starts));
    body = fmt::format("static const int starts[] = {{{}}};\n    return starts[part];",
                       fmt::join(starts, ", "));
  }
  return fmt::format("  __host__ __device__ static long first_row(int part) {{\n    {}\n  }}\n",
                     body);
}

std::string finish_function(const Product& product) {
  std::vector<std::string> inputs{"sum"};
  while (inputs.size() <= product.extras.size())
    inputs.push_back(fmt::format("extra{}", inputs.size() - 1));
  std::unordered_map<Expr, std::string, ExprHash> names;
  std::string body;
  int count = 0;
  for (const Expr& part : post_order(product.epilogue)) {
    if (part->operands.empty()) {
      names[part] =
          part->is_load() ? inputs[part->source] : simt::literal(part.type(), part->value);
      continue;
    }
    std::vector<std::string> operands;
    for (const Expr& operand : part->operands) operands.push_back(names.at(operand));
    names[part] = fmt::format("t{}", count++);
    body += fmt::format("    const {} {} = {};\n", simt::scalar_type(part.type()), names[part],
                        simt::formula(dialect(), *part, operands));
  }
  return fmt::format("  FUNCTION f32 finish(f32 {}) {{\n{}    return {};\n  }}\n",
                     fmt::join(inputs, ", f32 "), body, names.at(product.epilogue));
}

}  // namespace

KernelSource cutlass_source(const tile::LibraryGemm& call) {
  const Product& product = *call.cutlass;
  const std::string text = fmt::format(
      "{8}#include \"product_sm{0}.h\"\n\nnamespace sunward::own {{\n{1}\nstruct Product {{\n"
      "{2}{3}{4}{5}\n{6}\n{7}}};\n}}\n\n"
      "SUNWARD_ENTRIES(sunward::sm{0}::Launcher, sunward::own::Product)\n",
      capability_of(product.architecture), simt::kIncludes, operand_lines(product),
      convolution_lines(product), tiling_lines(product), buffer_lines(call),
      first_row_function(product), finish_function(product),
      product.operation == gemm::Operation::conv2d ? "#define SUNWARD_CONVOLUTION\n" : "");
  return {.symbol = "cutlass_" + fingerprint(text).substr(0, 20),
          .text = text,
          .scratch_bytes = scratch_bytes(product),
          .threads = gemm::thread_count(product.tiling),
          .shared_bytes = gemm::shared_bytes(product, product.tiling),
          .library = call};
}

std::map<std::string, std::string_view> cutlass_headers(const tile::LibraryGemm& call) {
  const bool is_ampere = call.cutlass->architecture == gemm::Architecture::sm_80;
  return {{"product_terms.h", kTerms},
          {"product_common.h", kCommon},
          {is_ampere ? "product_sm80.h" : "product_sm90.h", is_ampere ? kAmpere : kHopper}};
}

}  // namespace sunward::cuda
