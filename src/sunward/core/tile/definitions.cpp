#include "sunward/core/tile/definitions.h"

#include <algorithm>

#include "sunward/error.h"

namespace sunward::tile {
namespace {

using syntax::Phrase;
using syntax::PlacedError;

constexpr int kMostDefinitions = 2048;
/// Helpers that each call the last one twice double a formula with every line.
constexpr int64_t kMostExpandedParts = 200000;

class Expander {
 public:
  Phrase expand(const Phrase& phrase, const Definitions& scope) {
    count(phrase);
    Phrase result{phrase.kind, phrase.text, {}, phrase.parenthesized, 1, phrase.place};
    for (const Phrase& part : phrase.parts) syntax::add_part(result, expand(part, scope));
    const Definitions::Definition* found = scope.find(phrase.text);
    if (found == nullptr) return result;
    if (phrase.kind == Phrase::Kind::call && found->parameters) return call(*found, result);
    if (found->parameters) return result;
    if (phrase.kind == Phrase::Kind::name) return copy(found->meaning);
    if (phrase.kind == Phrase::Kind::element && found->meaning.kind == Phrase::Kind::name)
      result.text = found->meaning.text;
    return result;
  }

 private:
  void count(const Phrase& phrase) {
    if (++parts_ <= kMostExpandedParts) return;
    throw InputError("with its helpers, the formula at {} has more than {} parts; split it",
                     quote(phrase.text), kMostExpandedParts);
  }

  Phrase copy(const Phrase& meaning) {
    Phrase result = expand(meaning, {});
    result.parenthesized = true;
    return result;
  }

  Phrase call(const Definitions::Definition& helper, const Phrase& call) {
    if (helper.body) {
      throw PlacedError(call.place, "{} is a block of statements; call it on a line of its own",
                        quote(call.text));
    }
    if (call.parts.size() != helper.parameters->size()) {
      throw PlacedError(call.place, "{} takes {} arguments, not {}", quote(call.text),
                        helper.parameters->size(), call.parts.size());
    }
    Definitions arguments;
    for (size_t i = 0; i < call.parts.size(); ++i)
      arguments.define(fmt::format("${}", i), call.parts[i]);
    Phrase result = expand(helper.meaning, arguments);
    result.parenthesized = true;
    return result;
  }

  int64_t parts_ = 0;
};

}  // namespace

void Definitions::add(Definition definition) {
  if (count_ == kMostDefinitions)
    throw InputError("more than {} names are in scope; use fewer", kMostDefinitions);
  definition.outer = *this;
  newest_ = std::make_shared<const Definition>(std::move(definition));
  ++count_;
}

void Definitions::define(const std::string& name, Phrase meaning) {
  add({.name = name, .meaning = std::move(meaning)});
}

void Definitions::define_formula(const std::string& name,
                                 const std::vector<std::string>& parameters,
                                 const Phrase& formula) {
  // Parameters become names that no file can spell, so that no argument is mistaken for one.
  Definitions inner = *this;
  for (size_t i = 0; i < parameters.size(); ++i)
    inner.define(parameters[i], {Phrase::Kind::name, fmt::format("${}", i)});
  add({name, parameters, inner.expand(formula)});
}

void Definitions::define_block(const std::string& name, std::vector<std::string> parameters,
                               const syntax::TokenReader& body, int indent) {
  add({name, std::move(parameters), {}, body, indent});
}

const Definitions::Definition* Definitions::find(const std::string& name) const {
  const Definition* definition = newest_.get();
  while (definition != nullptr && definition->name != name)
    definition = definition->outer.newest_.get();
  return definition;
}

Phrase Definitions::expand(const Phrase& phrase) const { return Expander().expand(phrase, *this); }

}  // namespace sunward::tile
