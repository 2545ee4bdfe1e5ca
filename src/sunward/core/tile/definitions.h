#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sunward/core/graph/syntax/phrase.h"

namespace sunward::tile {

/// What a `.tile` file's own names stand for: constants, variables and helpers. A copy is a scope.
class Definitions {
 public:
  struct Definition;

  /// `meaning` is expanded already.
  void define(const std::string& name, syntax::Phrase meaning);
  /// `def name(parameters) = formula`
  void define_formula(const std::string& name, const std::vector<std::string>& parameters,
                      const syntax::Phrase& formula);
  /// `def name(parameters):`, with a reader that stands at the colon.
  void define_block(const std::string& name, std::vector<std::string> parameters,
                    const syntax::TokenReader& body, int indent);

  /// Null if the name has none here.
  const Definition* find(const std::string& name) const;
  /// Replaces every defined name.
  syntax::Phrase expand(const syntax::Phrase& phrase) const;

 private:
  void add(Definition definition);

  std::shared_ptr<const Definition> newest_;
  int count_ = 0;
};

struct Definitions::Definition {
  std::string name;
  std::optional<std::vector<std::string>> parameters;
  syntax::Phrase meaning;
  std::optional<syntax::TokenReader> body;
  int indent = 0;
  Definitions outer;  ///< What was in scope before it.
};

}  // namespace sunward::tile
