#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "sunward/systems/agent/check/type.h"
#include "sunward/systems/agent/language/functions.h"

namespace sunward::agent {

/// Names a value without saying what it is. Two places with one term hold the same value.
using Term = int;

/// Gives a pure function of the same terms the same term again.
class Terms {
 public:
  struct Application {
    const Function* function = nullptr;
    std::vector<Term> operands;

    auto operator<=>(const Application&) const = default;
  };

  Term fresh();
  Term of(const Value& constant);
  Term of(Application application);

  /// Its function is null if it is none.
  const Application& application(Term term) const { return all_[term].application; }
  const Value* constant(Term term) const {
    return all_[term].constant ? &*all_[term].constant : nullptr;
  }

 private:
  struct Entry {
    Application application;
    std::optional<Value> constant;
  };

  std::deque<Entry> all_;
  std::map<std::string, Term> constants_;
  std::map<Application, Term> applications_;
};

/// What is known of a slot, or of a key of the page's state.
struct Known {
  Term term = -1;
  TypePtr type;         ///< Null if there is no value, on some path at least.
  bool is_own = false;  ///< No other name refers to this list or dict.
};

/// The choices that lead somewhere, with the latest first.
struct Trail {
  int line;
  std::string text;
  std::shared_ptr<const Trail> before;
  size_t length;
};

/// All that is known on a set of paths.
struct World {
  std::vector<Known> places;  ///< The program's slots, and then the keys of the state.
  std::map<Term, bool> truths;
  std::map<Term, TypePtr> narrowed;  ///< What tests have shown, for a term that is computed again.
  std::map<Term, Term> equals;       ///< A term that a test found to be equal to an older one.
  std::shared_ptr<const Trail> trail;

  void note(int line, std::string text);
  /// With what tests have shown of it.
  Known recall(Term term, const TypePtr& type, Terms& terms) const;
};

/// Narrows a world by the outcome of a test. False if the test cannot come out so.
bool assume(World& world, const Known& test, bool truth, Terms& terms);

/// Holds the paths of several worlds as one, as the head of a loop does.
class Confluence {
 public:
  explicit Confluence(World first) : world_(std::move(first)) {}

  /// False if it held all of those paths already.
  bool add(const World& other, Terms& terms, bool is_loop);
  const World& world() const { return world_; }

 private:
  World world_;
  /// Terms that stand for whatever arrives. The others mean the same on every path.
  std::map<Term, int> growths_;
};

}  // namespace sunward::agent
