#pragma once

#include <unordered_map>

#include "sunward/systems/tables/cuda/context.h"
#include "sunward/systems/tables/cuda/term.h"

namespace sunward::tables::gpu {

/// Turns expressions into terms over some columns. Throws Lack for a function that has no CUDA
/// form.
class Translator {
 public:
  Translator(Context& context, Terms columns) : context_(context), columns_(std::move(columns)) {}

  TermPtr operator()(const ExpressionPtr& expression);
  /// One for each term of its outer `and`s.
  Terms predicates(const ExpressionPtr& predicate);

 private:
  Context& context_;
  Terms columns_;
  std::unordered_map<ExpressionPtr, TermPtr> known_;
};

/// An integer or a decimal as an int64. A uint64 that does not fit counts as too wide.
TermPtr as_signed(const TermPtr& value);

}  // namespace sunward::tables::gpu
