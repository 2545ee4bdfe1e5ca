#pragma once

#include "sunward/compiler/prove/formula.h"

namespace sunward::prove {

/// A claim in new variables, which can hold exactly if the first could.
struct Narrowed {
  Facts facts;
  Formula formula;
  Substitution old_variables;  ///< Those that were replaced, in terms of the new ones.
};

/// Moves each bound on one axis into that axis's extent, and splits axes into the digits that the
/// claim takes of them. The index algebra then does away with most divisions.
Narrowed narrow(Facts facts, Formula formula);

}  // namespace sunward::prove
