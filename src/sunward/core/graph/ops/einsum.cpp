#include <algorithm>
#include <cctype>
#include <map>
#include <string>

#include "sunward/core/graph/ops/linear.h"
#include "sunward/core/graph/ops/shapes.h"
#include "sunward/error.h"

namespace sunward::ops {
namespace {

/// One label per dimension: its letter, or for those under an ellipsis a code below any letter.
using Labels = std::string;
using Extents = std::map<char, Size>;

constexpr size_t kMaxOperands = 64;

struct Operand {
  TensorId id = 0;
  Labels labels;
};

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }
bool is_letter(char label) { return std::isalpha(static_cast<unsigned char>(label)) != 0; }

/// The codes count down to 1, so that ellipses of different lengths align at their ends.
Labels ellipsis_labels(size_t count) {
  Labels labels;
  for (size_t code = count; code > 0; --code) labels.push_back(static_cast<char>(code));
  return labels;
}

Labels parse_term(const std::string& term, size_t ellipsis_rank) {
  Labels labels = term;
  const size_t dots = term.find("...");
  if (dots != std::string::npos) labels.erase(dots, 3);
  if (!std::ranges::all_of(labels, is_letter)) {
    throw InputError("einsum expects letters and at most one '...', found {}", quote(term));
  }
  if (dots != std::string::npos) labels.insert(dots, ellipsis_labels(ellipsis_rank));
  return labels;
}

std::vector<Operand> parse_operands(const Builder& b, const std::string& terms,
                                    const std::vector<TensorId>& ids) {
  const size_t count = std::ranges::count(terms, ',') + 1;
  if (count != ids.size() || count > kMaxOperands) {
    throw InputError("einsum expects one operand for each term of {} and at most {}, found {}",
                     quote(terms), kMaxOperands, ids.size());
  }
  std::vector<Operand> operands;
  size_t start = 0;
  for (const TensorId id : ids) {
    const std::string term = terms.substr(start, terms.find(',', start) - start);
    start += term.size() + 1;
    const size_t letters = std::ranges::count_if(term, is_letter);
    const size_t rank = expect_min_rank(b, "einsum", id, letters).size();
    operands.push_back({id, parse_term(term, rank - letters)});
    expect_rank(b, "einsum", id, operands.back().labels.size());
  }
  return operands;
}

Extents extents_of_labels(const Builder& b, const std::vector<Operand>& operands) {
  Extents extents;
  for (const Operand& operand : operands) {
    const Shape shape = b.shape(operand.id);
    for (size_t i = 0; i < shape.size(); ++i) {
      Size& extent = extents.try_emplace(operand.labels[i], 1).first->second;
      extent = broadcast_shapes(b, {extent}, {shape[i]})[0];
    }
  }
  return extents;
}

Labels all_labels(const std::vector<Operand>& operands, size_t first = 0) {
  Labels labels;
  for (size_t i = first; i < operands.size(); ++i) labels += operands[i].labels;
  return labels;
}

Labels distinct_labels(const Labels& labels, const std::function<bool(char)>& keep) {
  Labels kept;
  for (const char label : labels) {
    if (!has(kept, label) && keep(label)) kept.push_back(label);
  }
  return kept;
}

/// Without an arrow, the result has the ellipsis and then the letters used once, in order.
Labels result_labels(const std::optional<std::string>& term, const Labels& used) {
  const size_t ellipsis_rank = distinct_labels(used, std::not_fn(is_letter)).size();
  if (!term) {
    Labels once = distinct_labels(
        used, [&](char c) { return is_letter(c) && std::ranges::count(used, c) == 1; });
    std::ranges::sort(once);
    return ellipsis_labels(ellipsis_rank) + once;
  }
  Labels labels = parse_term(*term, ellipsis_rank);
  if (labels != distinct_labels(labels, [&](char c) { return has(used, c); })) {
    throw InputError("einsum expects distinct letters of the operands after '->', found {}",
                     quote(*term));
  }
  return labels;
}

/// The product of one or two operands, summed over the labels that `result` lacks.
Operand contract(Builder& b, const std::vector<Operand>& factors, const Labels& result) {
  const Extents extents = extents_of_labels(b, factors);
  const Labels summed =
      distinct_labels(all_labels(factors), [&](char c) { return !has(result, c); });
  const auto shape_of = [&](const Labels& labels) {
    Shape shape;
    for (const char label : labels) shape.push_back(extents.at(label));
    return shape;
  };
  const auto element = [&](const Operand& factor, const Indices& at) {
    Indices indices;
    for (const char label : factor.labels) indices.push_back(at[(result + summed).find(label)]);
    return b.at(factor.id, broadcast_indices(b.shape(factor.id), indices));
  };
  const auto term = [&](const Indices& at) {
    const Expr first = element(factors[0], at);
    return factors.size() == 1 ? first : first * element(factors[1], at);
  };
  if (summed.empty()) return {b.map(shape_of(result), term), result};
  const auto terms = [&](const Indices& at, const Indices& over) {
    return Builder::Term{term(joined(at, over))};
  };
  return {b.reduce(Reducer::sum, shape_of(result), shape_of(summed), terms), result};
}

}  // namespace

TensorId einsum(Builder& b, std::string_view equation, const std::vector<TensorId>& operands) {
  std::string text(equation);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::vector<Operand> factors = parse_operands(b, text.substr(0, arrow), operands);
  const Labels result = result_labels(
      arrow == std::string::npos ? std::nullopt : std::optional(text.substr(arrow + 2)),
      all_labels(factors));
  if (factors.size() == 1) return contract(b, factors, result).id;
  Operand left = factors[0];
  for (size_t i = 1; i + 1 < factors.size(); ++i) {
    const Labels needed = result + all_labels(factors, i + 1);
    const Labels kept =
        distinct_labels(left.labels + factors[i].labels, [&](char c) { return has(needed, c); });
    left = contract(b, {left, factors[i]}, kept);
  }
  return contract(b, {left, factors.back()}, result).id;
}

}  // namespace sunward::ops
