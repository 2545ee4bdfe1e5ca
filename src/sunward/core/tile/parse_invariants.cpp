#include "sunward/core/tile/parse_invariants.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "sunward/error.h"

namespace sunward::tile {
namespace {

using syntax::PlacedError;
using syntax::TokenReader;

constexpr size_t kMostLabels = 256;

std::set<std::string> labels_of(const Kernel& kernel) {
  std::set<std::string> names;
  for (const Tag& tag : kernel.invariants.tags) {
    for (const Label& label : tag.labels) names.insert(label.name);
  }
  return names;
}

/// Declares its axes.
Region take_element(TokenReader& tokens, NameScope& scope, const Kernel& kernel, Scope wanted) {
  Region region{scope.take_buffer(tokens)};
  const Buffer& buffer = kernel.buffers[region.buffer];
  if (buffer.scope != wanted) {
    throw InputError("{}", wanted == Scope::input
                               ? "only inputs have tags; for an output, write assert"
                               : "this asserts what an output holds; for an input, write tag");
  }
  std::vector<std::string> names;
  tokens.take_list("[", "]", [&] {
    names.push_back(scope.take_new_name(tokens, "a name for the index"));
    if (names.size() <= buffer.shape.size())
      region.axes.push_back(scope.declare(names.back(), buffer.shape[names.size() - 1]));
  });
  if (names.size() == buffer.shape.size()) return region;
  throw InputError("{} takes {} indices, not {}", quote(buffer.name), buffer.shape.size(),
                   names.size());
}

void take_domain(TokenReader& tokens, const NameScope& scope, Region& region) {
  if (tokens.accept("where")) region.domain = parse_predicate(tokens, scope.names());
  tokens.expect(":");
}

std::string take_label(TokenReader& tokens, const Kernel& kernel) {
  const char* place = tokens.peek().text.data();
  std::string name = tokens.take_name("a label such as a.row");
  tokens.expect(".");
  name += "." + tokens.take_name("the label's name");
  const std::set<std::string> known = labels_of(kernel);
  if (known.contains(name)) return name;
  if (known.empty()) throw PlacedError(place, "there is no label {}; write a tag", quote(name));
  throw PlacedError(place, "there is no label {}; the tags give {}", quote(name),
                    fmt::join(known, ", "));
}

Assertion take_assertion(TokenReader& tokens, const NameScope& scope, const Kernel& kernel) {
  Assertion assertion{.line = tokens.line()};
  assertion.label = take_label(tokens, kernel);
  const bool is_within = tokens.accept("in");
  if (!is_within && !tokens.accept("==")) tokens.unexpected("'==' or 'in'");
  if (!is_within && tokens.peek_second().text == ".") {
    assertion.other = take_label(tokens, kernel);
    return assertion;
  }
  assertion.kind = is_within ? Assertion::Kind::within : Assertion::Kind::spans;
  assertion.begin = parse_index(tokens, scope.names());
  if (is_within && !tokens.at("..")) tokens.unexpected("'..'");
  assertion.end = tokens.accept("..") ? parse_index(tokens, scope.names()) : assertion.begin + 1;
  return assertion;
}

/// Calls `item` for each part of `item, item`.
template <class Item>
void take_items(TokenReader& tokens, const Item& item) {
  for (bool more = true; more; more = tokens.accept(",")) item();
}

}  // namespace

void parse_tag(TokenReader& tokens, NameScope& scope, Kernel& kernel) {
  tokens.allow_continuation();
  Tag tag{.region = take_element(tokens, scope, kernel, Scope::input)};
  tag.name = tokens.accept("as") ? tokens.take_name("the tag's name")
                                 : kernel.buffers[tag.region.buffer].name;
  take_domain(tokens, scope, tag.region);
  size_t count = labels_of(kernel).size() + kernel.invariants.tags.size();
  take_items(tokens, [&] {
    std::string name = tag.name + "." + tokens.take_name("a label's name");
    if (std::ranges::count(tag.labels, name, &Label::name) > 0)
      throw InputError("{} is given twice; remove one", quote(name));
    if (++count > kMostLabels)
      throw InputError("there are more than {} tags and labels; use fewer", kMostLabels);
    tokens.expect("=");
    tag.labels.push_back({std::move(name), parse_index(tokens, scope.names())});
  });
  kernel.invariants.tags.push_back(std::move(tag));
}

void parse_kernel_assertion(TokenReader& tokens, NameScope& scope, Kernel& kernel) {
  tokens.allow_continuation();
  if (tokens.peek_second().text != "[") {
    take_items(tokens, [&] {
      if (kernel.invariants.meetings.emplace_back(take_assertion(tokens, scope, kernel)).kind !=
          Assertion::Kind::meets)
        throw InputError("say which output this is about, as in assert y[i, j]: a.row == i");
    });
    return;
  }
  Result result{take_element(tokens, scope, kernel, Scope::output)};
  take_domain(tokens, scope, result.region);
  take_items(tokens, [&] {
    if (result.assertions.emplace_back(take_assertion(tokens, scope, kernel)).kind ==
        Assertion::Kind::meets)
      throw InputError("labels meet in products, not in outputs; give this an assert of its own");
  });
  kernel.invariants.results.push_back(std::move(result));
}

void parse_assertions(TokenReader& tokens, const NameScope& scope, const Kernel& kernel,
                      Operation& operation) {
  take_items(tokens, [&] {
    Assertion& assertion = operation.assertions.emplace_back(take_assertion(tokens, scope, kernel));
    if (assertion.kind == Assertion::Kind::meets && !is_product(operation))
      throw InputError("labels meet in an mma; here, compare one with an index");
    // A point may be padding, which has no label at all.
    if (assertion.kind == Assertion::Kind::spans) assertion.kind = Assertion::Kind::within;
  });
}

}  // namespace sunward::tile
