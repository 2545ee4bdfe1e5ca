#include "sunward/systems/agent/check/world.h"

#include <algorithm>

#include "sunward/systems/agent/language/fault.h"

namespace sunward::agent {
namespace {

/// What a plan's tests say of terms.
class Narrowing {
 public:
  Narrowing(World& world, Terms& terms) : world_(world), terms_(terms) {}

  bool assume(Term term, const TypePtr& type, bool truth) {
    if (const auto [known, is_new] = world_.truths.emplace(term, truth); !is_new)
      return known->second == truth;
    if (type && !narrow(term, with_truth(type, truth))) return false;
    const Terms::Application& made = terms_.application(term);
    if (made.function == nullptr) return true;
    const std::string_view name = made.function->name;
    const std::vector<Term>& in = made.operands;
    if (name == "not" || name == "bool" || name == "len")
      return assume(in[0], type_now(in[0]), truth != (name == "not"));
    if (name == "==" || name == "is") return assume_equality(made, truth);
    if (name == "in") return assume_membership(made, truth);
    return filter_values(made, truth) && (name != "<" || assume_length(made, truth));
  }

 private:
  /// Null if nothing holds the term any more.
  TypePtr type_now(Term term) const {
    if (const Value* constant = terms_.constant(term)) return type_of(*constant);
    if (const auto known = world_.narrowed.find(term); known != world_.narrowed.end())
      return known->second;
    const auto holder = std::ranges::find(world_.places, term, &Known::term);
    return holder == world_.places.end() ? nullptr : holder->type;
  }

  bool narrow(Term term, const TypePtr& type) {
    if (!type) return false;
    if (terms_.constant(term) != nullptr) return true;
    world_.narrowed[term] = type;
    for (Known& place : world_.places)
      if (place.term == term) place.type = type;
    return true;
  }

  /// Where one operand has few values and the others are constants, tries each value.
  bool filter_values(const Terms::Application& test, bool truth) {
    const auto is_open = [&](Term term) { return terms_.constant(term) == nullptr; };
    if (std::ranges::count_if(test.operands, is_open) != 1) return true;
    const Term open = *std::ranges::find_if(test.operands, is_open);
    const TypePtr type = type_now(open);
    if (!type || !type->values) return true;
    Value::List kept = *type->values;
    std::erase_if(kept, [&](const Value& value) { return outcome(test, value) == !truth; });
    return narrow(open, type_among(kept));
  }

  std::optional<bool> outcome(const Terms::Application& test, const Value& for_open) const {
    Value::List operands;
    for (const Term term : test.operands)
      operands.push_back(terms_.constant(term) ? *terms_.constant(term) : for_open);
    try {
      return test.function->run(operands).is_true();
    } catch (const PlanFault&) {
      return std::nullopt;
    }
  }

  /// A comparison of `len(x)` with a constant may say whether x is empty.
  bool assume_length(const Terms::Application& test, bool truth) {
    const size_t side = terms_.constant(test.operands[0]) != nullptr ? 1 : 0;
    const Value* bound = terms_.constant(test.operands[1 - side]);
    const Terms::Application& length = terms_.application(test.operands[side]);
    if (bound == nullptr || !bound->is_number() || !length.function ||
        length.function->name != "len")
      return true;
    const Term whole = length.operands[0];
    if (outcome(test, 0) != truth) return assume(whole, type_now(whole), true);
    // Past 1 nothing changes for such a bound.
    const bool is_empty =
        bound->real() <= 1 && outcome(test, 1) != truth && outcome(test, 2) != truth;
    return !is_empty || assume(whole, type_now(whole), false);
  }

  bool assume_equality(const Terms::Application& test, bool truth) {
    if (!filter_values(test, truth) || !assume_length(test, truth)) return false;
    auto [older, newer] = std::minmax(test.operands[0], test.operands[1]);
    if (older == newer) return truth;
    const bool is_swapped = terms_.constant(newer) != nullptr;
    const Term kept = is_swapped ? newer : older;
    const Term other = is_swapped ? older : newer;
    const TypePtr type = type_now(other);
    const TypePtr kept_type = type_now(kept);
    if (!type || !kept_type) return true;
    if (!truth)
      return !kept_type->is_only(Kind::none) ||
             narrow(other, restricted(type, ~bit_of(Kind::none)));
    // 1 == True, yet a schema tells them apart.
    if (kept_type->may_be(Kind::boolean) != type->may_be(Kind::boolean) && !type->is_unknown)
      return true;
    if (includes(kept_type, type) && !narrow(kept, type)) return false;
    unify(other, kept);
    return true;
  }

  void unify(Term gone, Term kept) {
    const TypePtr type = type_now(kept);
    world_.equals[gone] = kept;
    world_.narrowed[kept] = type;
    for (Known& place : world_.places)
      if (place.term == gone) place = {kept, type, place.is_own};
  }

  bool assume_membership(const Terms::Application& test, bool truth) {
    if (!filter_values(test, truth)) return false;
    if (!truth) return true;
    const Term member = test.operands[0];
    const Term whole = test.operands[1];
    const TypePtr type = type_now(member);
    const TypePtr whole_type = type_now(whole);
    if (!whole_type || whole_type->is_unknown || whole_type->may_be(Kind::text)) return true;
    const TypePtr element = element_of(whole_type);
    if (type && element && includes(type, element) && !narrow(member, element)) return false;
    return assume(whole, whole_type, true);
  }

  World& world_;
  Terms& terms_;
};

template <class Map, class Agree>
bool keep_common(Map& ours, const Map& theirs, Agree agree) {
  return std::erase_if(ours, [&](const auto& entry) {
           const auto found = theirs.find(entry.first);
           return found == theirs.end() || !agree(entry.second, found->second);
         }) > 0;
}

/// Numbers and containers usually change in every pass, and text takes a few values at most.
TypePtr widened_after(const TypePtr& type, int growths) {
  constexpr int kMostGrowths = 4;
  if (growths > kMostGrowths) return widened(type);
  constexpr uint8_t kFew = bit_of(Kind::none) | bit_of(Kind::boolean) | bit_of(Kind::text);
  if (!type->values || (type->kinds & ~kFew) == 0) return type;
  Type open = *type;
  open.values.reset();
  return finished(std::move(open));
}

}  // namespace

Term Terms::fresh() {
  all_.emplace_back();
  return static_cast<Term>(all_.size() - 1);
}

Term Terms::of(const Value& constant) {
  const auto [entry, is_new] = constants_.emplace(source_of(constant), all_.size());
  if (is_new) all_.push_back({.constant = constant});
  return entry->second;
}

Term Terms::of(Application application) {
  if (application.function->name == "==") std::ranges::sort(application.operands);
  const auto [entry, is_new] = applications_.emplace(application, all_.size());
  if (is_new) all_.push_back({std::move(application)});
  return entry->second;
}

void World::note(int line, std::string text) {
  constexpr size_t kLongestTrail = 200;
  constexpr size_t kKeptSteps = 40;
  if (trail && trail->length == kLongestTrail) {  // Freeing a longer one could overflow the stack.
    std::vector<Trail> latest;
    for (const Trail* step = trail.get(); latest.size() < kKeptSteps; step = step->before.get())
      latest.push_back(*step);
    trail = nullptr;
    note(latest.back().line, "...");
    for (; !latest.empty(); latest.pop_back()) note(latest.back().line, latest.back().text);
  }
  trail = std::make_shared<const Trail>(
      Trail{line, std::move(text), trail, trail ? trail->length + 1 : 1});
}

Known World::recall(Term term, const TypePtr& type, Terms& terms) const {
  for (auto equal = equals.find(term); equal != equals.end(); equal = equals.find(term))
    term = equal->second;
  const auto known = narrowed.find(term);
  const TypePtr& best =
      known != narrowed.end() && includes(type, known->second) ? known->second : type;
  return {best->constant() != nullptr ? terms.of(*best->constant()) : term, best};
}

bool assume(World& world, const Known& test, bool truth, Terms& terms) {
  if (const Value* constant = test.type->constant()) return constant->is_true() == truth;
  return Narrowing(world, terms).assume(test.term, test.type, truth);
}

bool Confluence::add(const World& other, Terms& terms, bool is_loop) {
  bool has_grown = keep_common(world_.truths, other.truths, std::equal_to());
  has_grown |= keep_common(world_.equals, other.equals, std::equal_to());
  has_grown |= keep_common(world_.narrowed, other.narrowed, includes);
  // Places that agree on both sides get one term again, so that they are still known to be equal.
  std::map<std::pair<Term, Term>, Term> merged;
  std::map<Term, Term> stands_for;
  for (size_t i = 0; i < world_.places.size(); ++i) {
    Known& ours = world_.places[i];
    const Known& theirs = other.places[i];
    if (!ours.type) continue;
    if (!theirs.type) {
      ours = {};
      has_grown = true;
      continue;
    }
    const bool is_standing = growths_.contains(ours.term);
    if (is_standing ? stands_for.emplace(ours.term, theirs.term).first->second != theirs.term
                    : ours.term != theirs.term) {
      const auto [entry, is_new] = merged.emplace(std::pair{ours.term, theirs.term}, 0);
      if (is_new) growths_[entry->second = terms.fresh()] = 0;
      ours.term = entry->second;
      has_grown = true;
    }
    if (!includes(ours.type, theirs.type)) {
      ours.type = either(ours.type, theirs.type);
      if (is_loop && growths_.contains(ours.term))
        ours.type = widened_after(ours.type, ++growths_[ours.term]);
      has_grown = true;
    }
    has_grown |= ours.is_own && !theirs.is_own;
    ours.is_own &= theirs.is_own;
  }
  if (has_grown) world_.trail = other.trail;
  return has_grown;
}

}  // namespace sunward::agent
