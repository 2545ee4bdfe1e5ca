#pragma once

#include <optional>

#include "sunward/compiler/rewrite/plan.h"

namespace sunward {

/// An attention group whose rows end in masked columns, as under a causal mask. There every stage
/// has a value that does not depend on the column, so only the columns before need computing.
struct MaskedRows {
  Size columns;
  Index reach;  ///< Row r has no live column after r + reach.
  /// The group's stages, for the first `live` columns.
  std::vector<Stage> stages;
  /// By stage: for a reduction along the row, what the other columns give.
  std::vector<std::optional<Expr>> rest;
};

/// `live` makes a size of the number of columns: a formula of a new symbol.
std::optional<MaskedRows> find_masked_rows(const Group& group,
                                           const std::function<Size(const Size& columns)>& live);

}  // namespace sunward
