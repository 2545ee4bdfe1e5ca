#include "sunward/core/tile/scope.h"

#include <algorithm>

#include "sunward/error.h"

namespace sunward::tile {
namespace {

constexpr size_t kMostVariables = 256;
/// Starts a variable's name once it is expanded, so that a helper cannot see its caller's.
constexpr char kExpanded = '%';

bool same_declaration(const Buffer& a, const Buffer& b) {
  return a.type == b.type && a.shape == b.shape && a.scope == b.scope;
}

}  // namespace

NameScope::NameScope(Kernel& kernel, int64_t lanes)
    : kernel_(kernel),
      names_{[this, lanes](const std::string& name) -> std::optional<Index> {
               // A file may take this name for something of its own.
               if (name == "lanes" && !variable(name)) return lanes;
               return variable(name);
             },
             [this](const std::string& name) { return source(name); },
             [this](const syntax::Phrase& phrase) { return definitions_.expand(phrase); }} {}

std::optional<Index> NameScope::variable(const std::string& name) const {
  if (name.starts_with(kExpanded))
    return std::ranges::find(variables_, name.substr(1), &Axis::name)->index();
  const auto size = std::ranges::find(kernel_.sizes, name, &SizeParameter::name);
  if (size == kernel_.sizes.end()) return std::nullopt;
  return Index::symbol(name, size->range);
}

std::optional<syntax::Source> NameScope::source(const std::string& name) const {
  const auto found = ids_.find(name);
  if (found == ids_.end() || allocations_[found->second] == 0) return std::nullopt;
  const Buffer& buffer = kernel_.buffers[found->second];
  return syntax::Source{
      found->second, buffer.type, buffer.shape,
      buffer.can_be_table() ? std::optional(IndexTable{buffer.name}) : std::nullopt};
}

void NameScope::restore(const Mark& mark) {
  definitions_ = mark.definitions;
  variables_.resize(mark.variables);
  for (; live_.size() > mark.buffers; live_.pop_back()) --allocations_[live_.back()];
}

std::string NameScope::take_new_name(syntax::TokenReader& tokens, std::string_view what) const {
  std::string name = tokens.take_name(what);
  if (definitions_.find(name) != nullptr || variable(name))
    throw InputError("{} is already in use; choose another name", quote(name));
  return name;
}

Axis NameScope::declare(const std::string& name, const Size& extent) {
  if (variables_.size() == kMostVariables)
    throw InputError("more than {} variables are in scope; use fewer", kMostVariables);
  Axis axis{name, extent};
  while (std::ranges::count(variables_, axis.name, &Axis::name) > 0 || variable(axis.name))
    axis.name += '_';
  definitions_.define(name, {syntax::Phrase::Kind::name, kExpanded + axis.name});
  return variables_.emplace_back(std::move(axis));
}

// Unrolling repeats an `alloc`, so the same declaration again means the same buffer.
BufferId NameScope::declare(Buffer buffer, bool in_helper) {
  const std::string written = buffer.name;
  const auto clashes = [&] {
    const auto found = ids_.find(buffer.name);
    if (found == ids_.end()) return false;
    return buffer.is_parameter() || !same_declaration(kernel_.buffers[found->second], buffer) ||
           (in_helper && allocations_[found->second] > 0);
  };
  while (in_helper && clashes()) buffer.name += '_';
  if (clashes()) throw InputError("{} already names another buffer; rename one", quote(written));
  if (in_helper) definitions_.define(written, {syntax::Phrase::Kind::name, buffer.name});
  const auto [entry, is_new] = ids_.emplace(buffer.name, std::ssize(kernel_.buffers));
  if (is_new) {
    kernel_.buffers.push_back(std::move(buffer));
    allocations_.push_back(0);
  }
  ++allocations_[entry->second];
  return live_.emplace_back(entry->second);
}

BufferId NameScope::take_buffer(syntax::TokenReader& tokens) const {
  const std::string name = tokens.take_name("a buffer's name");
  const auto found = source(definitions_.expand({syntax::Phrase::Kind::element, name}).text);
  if (!found) throw InputError("{} is not defined; define it above", quote(name));
  return found->id;
}

void NameScope::check_unchanging(const syntax::Phrase& phrase) const {
  for (const syntax::Phrase& part : phrase.parts) check_unchanging(part);
  if (phrase.kind != syntax::Phrase::Kind::element) return;
  const auto found = source(phrase.text);
  if (!found || kernel_.buffers[found->id].scope == Scope::input) return;
  throw syntax::PlacedError(
      phrase.place, "{} can change before this is used; copy the element to registers, or use def",
      quote(phrase.text));
}

void NameScope::name_formula(const std::string& name, syntax::Phrase meaning) {
  check_unchanging(meaning);
  definitions_.define(name, std::move(meaning));
}

}  // namespace sunward::tile
