#pragma once

#include <map>

#include "sunward/core/graph/syntax/formulas.h"
#include "sunward/core/tile/definitions.h"
#include "sunward/core/tile/kernel.h"

namespace sunward::tile {

/// The names that a statement of a `.tile` file can use. A helper's variables and buffers are
/// renamed where they would clash with its caller's.
class NameScope {
 public:
  /// To go back to, at the end of a block.
  struct Mark {
    Definitions definitions;
    size_t variables = 0;
    size_t buffers = 0;
  };

  NameScope(Kernel& kernel, int64_t lanes);
  NameScope(const NameScope&) = delete;
  NameScope& operator=(const NameScope&) = delete;
  ~NameScope() = default;

  const syntax::Names& names() const { return names_; }
  Definitions& definitions() { return definitions_; }
  Mark mark() const { return {definitions_, variables_.size(), live_.size()}; }
  void restore(const Mark& mark);

  /// Reads a name that is not in use yet.
  std::string take_new_name(syntax::TokenReader& tokens, std::string_view what) const;
  Axis declare(const std::string& name, const Size& extent);
  BufferId declare(Buffer buffer, bool in_helper);
  BufferId take_buffer(syntax::TokenReader& tokens) const;
  /// Gives a name to an expanded formula, which must mean the same wherever it is used.
  void name_formula(const std::string& name, syntax::Phrase meaning);

 private:
  std::optional<Index> variable(const std::string& name) const;
  std::optional<syntax::Source> source(const std::string& name) const;
  void check_unchanging(const syntax::Phrase& phrase) const;

  Kernel& kernel_;
  syntax::Names names_;
  Definitions definitions_;
  Axes variables_;
  std::map<std::string, BufferId> ids_;
  std::vector<BufferId> live_;
  std::vector<int> allocations_;  ///< For each buffer, how many of its declarations are live.
};

}  // namespace sunward::tile
