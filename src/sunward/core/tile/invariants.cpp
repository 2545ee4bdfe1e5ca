#include "sunward/core/tile/invariants.h"

#include <fmt/format.h>

namespace sunward::tile {
namespace {

void substitute_in(Region& region, const Substitution& sizes) {
  for (Axis& axis : region.axes) axis.extent = axis.extent.substitute(sizes);
  region.domain = region.domain.substitute(sizes);
}

}  // namespace

Assertion Assertion::substitute(const Substitution& values) const {
  return {kind, label, other, begin.substitute(values), end.substitute(values), line};
}

std::string Assertion::text() const {
  if (kind == Kind::meets) return fmt::format("{} == {}", label, other);
  if (kind == Kind::spans && end - begin == 1) return fmt::format("{} == {}", label, begin.text());
  return fmt::format("{} {} {}..{}", label, kind == Kind::spans ? "==" : "in", begin.text(),
                     end.text());
}

Invariants Invariants::substitute(const Substitution& sizes) const {
  Invariants changed = *this;
  for (Tag& tag : changed.tags) {
    substitute_in(tag.region, sizes);
    for (Label& label : tag.labels) label.value = label.value.substitute(sizes);
  }
  for (Result& result : changed.results) {
    substitute_in(result.region, sizes);
    for (Assertion& assertion : result.assertions) assertion = assertion.substitute(sizes);
  }
  return changed;
}

}  // namespace sunward::tile
