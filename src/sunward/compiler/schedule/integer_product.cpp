#include "sunward/compiler/schedule/integer_product.h"

#include <algorithm>

#include "sunward/compiler/rewrite/access.h"

namespace sunward {
namespace {

Expr whole_number(int64_t value) { return constant(DType::i32, Scalar{.integer = value}); }

int64_t lowest_level(DType type) {
  return is_signed_integer(type) ? -(int64_t{1} << (bits_of(type) - 1)) : 0;
}

/// Whether two products of them by a u8 always fit an i16, as after quantising to 7 bits.
bool are_small(const Array& levels, int64_t shift) {
  constexpr int64_t kLargest = INT16_MAX / (2 * UINT8_MAX);
  const bool is_signed = is_signed_integer(levels.type());
  return std::all_of(levels.data(), levels.data() + levels.size(), [&](std::byte bits) {
    const int64_t level =
        is_signed ? int64_t{static_cast<int8_t>(bits)} : static_cast<uint8_t>(bits);
    return std::abs(level + shift) <= kLargest;
  });
}

void choose_types(IntegerProduct& product, DotProducts instructions, const Array& weights) {
  product.has_nibbles = bits_of(weights.type()) <= 4;
  const int64_t shift = (product.has_nibbles ? 0 : INT8_MIN) - lowest_level(weights.type());
  product.right_shift = whole_number(shift);
  product.saturates =
      instructions == DotProducts::pairs && (product.has_nibbles || are_small(weights, shift));
  if (instructions == DotProducts::pairs && !product.saturates) return;
  // Nibbles come out of their bytes without a sign, and x86 wants a sign on exactly one side.
  const bool is_mixed = instructions != DotProducts::signed_bytes;
  product.right_type = is_mixed && product.has_nibbles ? DType::u8 : DType::i8;
  product.left_type = is_mixed && !product.has_nibbles ? DType::u8 : DType::i8;
  const int64_t lowest = lowest_level(product.left.levels.type());
  const bool fits =
      product.left_type == DType::u8 ? lowest == 0 : product.left.levels.type() != DType::u8;
  product.left_shift = whole_number(fits ? 0 : lowest_level(product.left_type) - lowest);
}

}  // namespace

Expr plus(const Expr& value, const Expr& addend) {
  const Expr zero = constant(value.type(), 0.0);
  return addend == zero ? value : value == zero ? addend : value + addend;
}

Expr IntegerProduct::left_offset() const {
  return left_type == DType::i16 ? whole_number(0) : plus(left.zero, left_shift);
}

Expr IntegerProduct::right_offset() const { return plus(right.zero, right_shift); }

std::optional<IntegerProduct> find_integer_product(const Problem& problem,
                                                   const KernelBuilder& builder,
                                                   const Product& product) {
  // A term is at most 383 * 383, where a level and its zero point differ in sign. A sum of floats
  // has to stay inside an i32, and one of integers wraps as the model's does.
  constexpr int64_t kMostTerms = INT32_MAX / (383 * 383);
  constexpr int64_t kFewestInGroup = 8;
  if (problem.hardware.dot_products == DotProducts::none ||
      problem.group.family != Family::contraction || !can_pack(builder, product)) {
    return std::nullopt;
  }
  const auto left = find_quantized(product.nest.term->operands[0]);
  const auto right = find_quantized(product.nest.term->operands[1]);
  if (!left || !right) return std::nullopt;
  IntegerProduct found{*left, *right};
  for (const Axis& axis : product.nest.reduce_axes) {
    const auto goes_by_it = [&](const Expr& parameter) { return uses(parameter, axis.name); };
    const std::vector<Expr> parameters{left->zero, left->scale, right->zero, right->scale};
    (std::ranges::any_of(parameters, goes_by_it) ? found.groups : found.terms).push_back(axis);
  }
  const int64_t terms = point_count(found.terms);
  if (found.terms.empty() || (!found.groups.empty() && terms < kFewestInGroup) ||
      (terms > kMostTerms && is_float(product.nest.term.type()))) {
    return std::nullopt;
  }
  const Tensor& weights = problem.plan.graph.tensor(builder.tensor_of(right->levels->source));
  choose_types(found, problem.hardware.dot_products, weights.data.value());
  found.reads_in_place = left->levels.type() == found.left_type && product.nest.domain.always() &&
                         found.terms.size() == 1 && terms % found.terms_in_step() == 0 &&
                         left->levels->indices[0].stride_of(found.terms[0].name) == 1;
  return found;
}

}  // namespace sunward
