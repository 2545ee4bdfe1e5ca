#include <algorithm>

#include "sunward/core/graph/index.h"

namespace sunward {

Predicate Predicate::at_least(const Index& a, const Index& b) {
  const Index margin = a - b;
  Predicate result;
  if ((-margin - 1).never_negative()) {
    result.non_negatives_ = {-1};
  } else if (!margin.never_negative()) {
    result.non_negatives_ = {margin};
  }
  return result;
}

Predicate Predicate::inside(const Index& index, const Size& extent) {
  return at_least(index, 0) & below(index, extent);
}

Predicate operator&(const Predicate& a, const Predicate& b) {
  if (a.never() || b.never()) return a.never() ? a : b;
  Predicate result = a;
  for (const Index& added : b.non_negatives_) {
    Indices& kept = result.non_negatives_;
    const auto implies = [&](const Index& old) { return (added - old).never_negative(); };
    const auto contradicts = [&](const Index& old) { return (added + old).range().max < 0; };
    if (std::ranges::any_of(kept, implies)) continue;
    if (std::ranges::any_of(kept, contradicts)) return Predicate::at_least(0, 1);
    std::erase_if(kept, [&](const Index& old) { return (old - added).never_negative(); });
    kept.push_back(added);
  }
  return result;
}

bool Predicate::never() const { return non_negatives_.size() == 1 && non_negatives_[0] == -1; }

bool Predicate::uses(const std::string& variable) const {
  return std::ranges::any_of(non_negatives_, [&](auto& index) { return index.uses(variable); });
}

bool Predicate::reads_tables() const {
  return std::ranges::any_of(non_negatives_, &Index::reads_tables);
}

Predicate Predicate::substitute(const Substitution& values) const {
  Predicate result;
  for (const Index& index : non_negatives_) result = result & at_least(index.substitute(values), 0);
  return result;
}

std::string Predicate::text() const {
  std::string text;
  for (const Index& index : non_negatives_) {
    text += (text.empty() ? "" : " and ") + index.text() + " >= 0";
  }
  return always() ? "true" : text;
}

std::vector<Predicate> complement(const Predicate& predicate) {
  std::vector<Predicate> parts;
  Predicate so_far;
  for (const Index& margin : predicate.non_negatives()) {
    if (const Predicate part = so_far & Predicate::below(margin, 0); !part.never())
      parts.push_back(part);
    so_far = so_far & Predicate::at_least(margin, 0);
  }
  return parts;
}

}  // namespace sunward
