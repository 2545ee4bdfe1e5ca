#include "sunward/core/tile/dot_product.h"

#include <algorithm>

namespace sunward::tile {
namespace {

/// The operand's element that lies so many places further on.
Expr further(const Expr& operand, const Index& places) {
  return replace_loads(operand, [&](const Expr& read) {
    ExprNode node = *read;
    if (!node.indices.empty()) node.indices.back() = node.indices.back() + places;
    return rebuild(std::move(node));
  });
}

Expr widened_product(const DotProduct::Factors& factors, const Index& place) {
  return cast(further(factors.a, place), DType::i32) * cast(further(factors.b, place), DType::i32);
}

bool is_widened_integer(const Expr& value) {
  if (value->kind != ExprNode::Kind::cast) return false;
  const Expr& narrow = value->operands[0];
  const auto has_no_next = [](const Expr& read) { return read->indices.empty(); };
  return is_integer(narrow.type()) &&
         (bits_of(narrow.type()) == 8 || bits_of(narrow.type()) == 16) &&
         std::ranges::none_of(loads_in(narrow), has_no_next);
}

/// Those of the products in the expression, in their order.
std::vector<DotProduct::Factors> factors_in(const Expr& sum) {
  std::vector<DotProduct::Factors> all;
  for (const Expr& part : post_order(sum)) {
    if (!part->is(Op::mul) || !std::ranges::all_of(part->operands, is_widened_integer)) continue;
    all.push_back({part->operands[0]->operands[0], part->operands[1]->operands[0]});
    if (bits_of(all.back().a.type()) != bits_of(all.back().b.type())) return {};
  }
  return all;
}

}  // namespace

int64_t DotProduct::term_count() const {
  return saturates ? 2 : 4 / size_of(factors.at(0).a.type());
}

Expr DotProduct::term(const Index& place) const {
  if (!saturates) return widened_product(factors.at(0), place);
  std::optional<Expr> shorts;
  for (const Factors& own : factors) {
    const Expr pair = widened_product(own, place * 2) + widened_product(own, (place * 2) + 1);
    const Expr limited = apply(Op::max, apply(Op::min, pair, constant(DType::i32, INT16_MAX + 0.0)),
                               constant(DType::i32, INT16_MIN + 0.0));
    shorts = shorts ? *shorts + cast(limited, DType::i16) : cast(limited, DType::i16);
  }
  return cast(shorts.value(), DType::i32);
}

Expr DotProduct::sum() const {
  Expr total = term(0);
  for (int64_t place = 1; place < term_count(); ++place) total = total + term(place);
  return total;
}

std::optional<DotProduct> find_dot_product(const Expr& sum) {
  const std::vector<DotProduct::Factors> all = factors_in(sum);
  if (all.empty()) return std::nullopt;
  if (const DotProduct plain{{all[0]}}; plain.sum() == sum) return plain;
  // The first half of the products is the first term, in which each pair of factors has two.
  DotProduct saturating{.saturates = true};
  for (size_t i = 0; i < all.size() / 2; i += 2) {
    if (size_of(all[i].a.type()) != 1) return std::nullopt;
    saturating.factors.push_back(all[i]);
  }
  const bool matches = !saturating.factors.empty() && saturating.sum() == sum;
  return matches ? std::optional(saturating) : std::nullopt;
}

}  // namespace sunward::tile
