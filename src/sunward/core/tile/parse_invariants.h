#pragma once

#include "sunward/core/tile/scope.h"

// The parts of the parser that read what follows `tag` and `assert`.

namespace sunward::tile {

void parse_tag(syntax::TokenReader& tokens, NameScope& scope, Kernel& kernel);
/// One that stands before the grid.
void parse_kernel_assertion(syntax::TokenReader& tokens, NameScope& scope, Kernel& kernel);
/// Those at the end of `operation`.
void parse_assertions(syntax::TokenReader& tokens, const NameScope& scope, const Kernel& kernel,
                      Operation& operation);

}  // namespace sunward::tile
