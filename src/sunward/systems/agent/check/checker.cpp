// An abstract interpreter. It keeps paths apart for as long as they are few, follows a short list
// item by item, and takes any other loop round until its head learns nothing new.

#include "sunward/systems/agent/check/checker.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "sunward/systems/agent/check/contracts.h"
#include "sunward/systems/agent/check/result_type.h"
#include "sunward/systems/agent/check/schema_types.h"
#include "sunward/systems/agent/language/fault.h"

namespace sunward::agent {
namespace {

using Worlds = std::vector<World>;

constexpr size_t kFewWorlds = 16;   ///< More are merged where a statement starts.
constexpr size_t kMostWorlds = 64;  ///< More are merged anywhere, whatever their states.
constexpr size_t kMostHeads = 16;   ///< States that one loop keeps apart.
constexpr size_t kMostUnrolled = 64;
constexpr int kDeepestPeeled =
    3;  ///< Loops whose first pass is followed apart from the later ones.
constexpr int64_t kMostWork = 200'000'000;  ///< In places copied: a few seconds.

struct Rejection {
  Objection objection;
};

struct ValueFault {
  std::string message;
};

TypePtr type_or_fault(const Function& function, const std::vector<TypePtr>& types, size_t& weight) {
  try {
    return result_type(function, types, weight);
  } catch (const TypeFault&) {
    throw;
  } catch (const PlanFault& fault) {
    throw ValueFault{fault.what()};
  }
}

Objection objection_in(const World& world, int line, std::string message) {
  Objection objection{line, std::move(message)};
  for (const Trail* step = world.trail.get(); step != nullptr; step = step->before.get())
    objection.path.push_back({step->line, step->text});
  std::ranges::reverse(objection.path);
  return objection;
}

void move_onto(Worlds& all, Worlds more) { std::ranges::move(more, std::back_inserter(all)); }

/// Whether the result may be a list or a dict that its operands held before.
bool gives_a_part(std::string_view function) {
  return function == "[]" || function == ".get" || function == "min()" || function == "next()";
}

/// The first operand that the result may refer to as a whole.
size_t first_kept_operand(std::string_view function) {
  if (function == "[...]" || function == "{...}") return 0;
  if (function == ".append" || function == "next()") return 1;
  if (function == "[]=" || function == ".get") return 2;
  return function == "min()" ? 3 : SIZE_MAX;
}

class Checker {
 public:
  explicit Checker(const Program& program) : program_(program), contracts_(program, terms_) {}

  void run(const Value& start) {
    follow(program_.body, {contracts_.world_at(start)});
    for (const auto& [id, objection] : dead_ends_)
      if (objection) throw Rejection{*objection};
  }

 private:
  struct Loop {
    Worlds stopped;
    Worlds skipped;
  };

  Worlds follow(const Block& block, Worlds worlds) {
    using enum Instruction::Op;
    for (const Instruction& one : block) {
      if (worlds.empty()) break;
      if (worlds.size() > (one.starts_statement ? kFewWorlds : kMostWorlds)) merge(worlds);
      if (one.op == branch) {
        worlds = follow_branch(one, std::move(worlds));
      } else if (one.op == loop) {
        worlds = follow_loop(one, std::move(worlds));
      } else if (one.op == stop || one.op == skip) {
        move_onto(one.op == stop ? loops_.back().stopped : loops_.back().skipped,
                  std::exchange(worlds, {}));
      } else {
        std::erase_if(worlds, [&](World& world) { return !survives(one, world); });
      }
    }
    return worlds;
  }

  /// `max` of a list that the page may leave empty stops a run, and breaks no contract. So a fault
  /// of values ends only its path, unless the instruction can do nothing else.
  bool survives(const Instruction& one, World& world) {
    try {
      blaming(world, one, [&] { step(one, world); });
      dead_ends_[one.id] = std::nullopt;
      return true;
    } catch (const ValueFault& fault) {
      dead_ends_.emplace(one.id, objection_in(world, one.line, fault.message));
      return false;
    }
  }

  void blaming(const World& world, const Instruction& one, const std::function<void()>& work) {
    try {
      constexpr int64_t kWorkOfAStep = 100;
      spend(kWorkOfAStep);
      work();
    } catch (const UnmetCondition& unmet) {
      Objection objection = objection_in(world, one.line, unmet.what());
      objection.mismatch = unmet.mismatch;
      throw Rejection{objection};
    } catch (const InputError& error) {
      throw Rejection{objection_in(world, one.line, error.what())};
    }
  }

  void spend(int64_t work) {
    if ((work_ += work) > kMostWork)
      throw PlanFault("the plan is too intricate to check; make it shorter, or nest fewer loops");
  }

  Known& read(World& world, Slot slot) const {
    if (!world.places[slot].type)
      throw PlanFault("{} has no value yet on this path", quote(program_.names[slot]));
    return world.places[slot];
  }

  void step(const Instruction& one, World& world) {
    using enum Instruction::Op;
    std::vector<Known> operands;
    operands.reserve(one.operands.size());
    for (const Slot slot : one.operands) operands.push_back(read(world, slot));
    Known made;
    if (one.op == constant) {
      made = known_constant(one);
    } else if (one.op == copy) {
      if (!program_.names[one.operands[0]].empty()) world.places[one.operands[0]].is_own = false;
      made = world.places[one.operands[0]];
    } else if (one.op == call) {
      made = {terms_.fresh(), contracts_.call(one, operands, world), true};
    } else if (one.op == ask) {
      if (const auto why =
              misfit(Schema(Value::dict({{"type", "string"}})), operands[0].type, "the question"))
        throw PlanFault("{}", *why);
      made = {terms_.fresh(), type_of(Schema(one.value)), true};
    } else {
      made = computed(one, operands, world);
    }
    world.places[one.target] = std::move(made);
  }

  const Known& known_constant(const Instruction& one) {
    const auto [entry, is_new] = constants_.try_emplace(&one);
    if (is_new) entry->second = {terms_.of(one.value), type_of(one.value)};
    return entry->second;
  }

  Known computed(const Instruction& one, const std::vector<Known>& operands, World& world) {
    const std::string_view name = one.function->name;
    Terms::Application application{one.function};
    std::vector<TypePtr> types;
    for (const Known& operand : operands) {
      application.operands.push_back(operand.term);
      types.push_back(operand.type);
    }
    const auto entry = results_.try_emplace({one.function, types}).first;
    if (!entry->second) {
      size_t weight = 0;
      entry->second = type_or_fault(*one.function, types, weight);
      spend(static_cast<int64_t>(weight));
    }
    if (one.op == Instruction::Op::change) expect_own(one, operands[0]);
    for (size_t i = first_kept_operand(name); i < operands.size(); ++i)
      world.places[one.operands[i]].is_own = false;
    Known made = world.recall(terms_.of(std::move(application)), entry->second, terms_);
    made.is_own = !gives_a_part(name);
    return made;
  }

  /// Python would change what every other name for it sees too, which our copies would not.
  void expect_own(const Instruction& change, const Known& changed) const {
    const bool is_operator =
        !change.function->name.starts_with('.') && change.function->name != "[]=";
    if (changed.is_own ||
        (is_operator && (!changed.type->may_be(Kind::list) || changed.type->is_unknown)))
      return;
    const std::string& name = program_.names[change.target];
    throw PlanFault(
        "{} is changed in place, but something else may refer to it; change a copy from list() or "
        "dict()",
        name.empty() ? "a list" : quote(name));
  }

  /// Those of `worlds` in which the slot may have that truth.
  Worlds supposing(const Instruction& one, Worlds worlds, bool truth, const char* note) {
    std::erase_if(worlds, [&](World& world) {
      bool is_possible = false;
      blaming(world, one, [&] {
        spend(std::ssize(world.places) + 4 * std::ssize(world.truths));
        const Known test = read(world, one.operands[0]);
        is_possible = assume(world, test, truth, terms_);
        if (test.type->constant() == nullptr) world.note(one.line, note);
      });
      return !is_possible;
    });
    return worlds;
  }

  Worlds follow_branch(const Instruction& one, Worlds worlds) {
    Worlds after = follow(one.body, supposing(one, worlds, true, "the test is true"));
    move_onto(after,
              follow(one.otherwise, supposing(one, std::move(worlds), false, "the test is false")));
    return after;
  }

  /// Gives the worlds that go round again.
  Worlds follow_pass(const Instruction& loop, Worlds worlds) {
    Worlds after = follow(loop.body, std::move(worlds));
    move_onto(after, std::exchange(loops_.back().skipped, {}));
    return after;
  }

  Worlds follow_loop(const Instruction& loop, Worlds worlds) {
    if (loop.is_parallel) expect_read_only(loop, worlds[0]);
    std::vector<std::pair<TypePtr, Worlds>> groups;
    for (World& world : worlds) {
      TypePtr source;
      blaming(world, loop, [&] {
        source = read(world, loop.operands[0]).type;
        const TypePtr scalar =
            restricted(source, ~(bit_of(Kind::text) | bit_of(Kind::list) | bit_of(Kind::dict)));
        if (source == undeclared_type())
          throw PlanFault("this answer has no items, since its tool has no outputSchema");
        if (scalar && !scalar->is_unknown)
          throw PlanFault("a loop cannot go over {}", description_of(scalar));
      });
      const auto is_alike = [&](const auto& group) {
        return includes(group.first, source) && includes(source, group.first);
      };
      auto group = std::ranges::find_if(groups, is_alike);
      if (group == groups.end()) group = groups.insert(group, {source, {}});
      group->second.push_back(std::move(world));
    }
    loops_.emplace_back();
    Worlds after;
    for (auto& [source, group] : groups) {
      const size_t count = source->is_only(Kind::list) ? source->places.size() : 0;
      const bool is_short = count > 0 && count * unrolled_ <= kMostUnrolled;
      move_onto(after, is_short ? unroll(loop, *source, std::move(group))
                                : go_round(loop, element_of(source), std::move(group)));
    }
    move_onto(after, std::move(loops_.back().stopped));
    loops_.pop_back();
    return after;
  }

  static void expect_read_only(const Instruction& loop, const World& world) {
    for_each_in(loop.body, [&](const Instruction& one) {
      if (one.tool != nullptr && !one.tool->is_read_only)
        throw Rejection{
            objection_in(world, one.line,
                         fmt::format("{} is not read-only, so it cannot be in a parallel loop",
                                     spelling_of(one.tool->name)))};
    });
  }

  void begin_pass(const Instruction& loop, World& world, const TypePtr& item, std::string note) {
    world.places[loop.target] = world.recall(terms_.fresh(), item, terms_);
    world.note(loop.line, std::move(note));
  }

  Worlds unroll(const Instruction& loop, const Type& list, Worlds worlds) {
    unrolled_ *= list.places.size();
    for (size_t pass = 0; pass < list.places.size(); ++pass) {
      for (World& world : worlds)
        begin_pass(loop, world, list.places[pass], fmt::format("pass {} of the loop", pass + 1));
      worlds = follow_pass(loop, std::move(worlds));
    }
    unrolled_ /= list.places.size();
    return worlds;
  }

  Worlds go_round(const Instruction& loop, const TypePtr& item, Worlds worlds) {
    Worlds after = supposing(loop, worlds, false, "the loop has no pass");
    if (!item) return after;
    worlds = supposing(loop, std::move(worlds), true, "the loop has items");
    std::map<std::string, Confluence> heads;
    if (std::ssize(loops_) > kDeepestPeeled) worlds = arrive(heads, worlds);
    for (const char* note = "a first pass of the loop"; !worlds.empty();
         note = "another pass of the loop") {
      for (World& world : worlds) begin_pass(loop, world, item, note);
      worlds = arrive(heads, follow_pass(loop, std::move(worlds)));
    }
    for (const auto& [state, head] : heads) after.push_back(head.world());
    return after;
  }

  /// Gives the heads that have grown, from which the loop must be followed again.
  Worlds arrive(std::map<std::string, Confluence>& heads, const Worlds& worlds) {
    std::set<std::string> grown;
    for (const World& world : worlds) {
      std::string state = contracts_.signature(world);
      if (heads.size() >= kMostHeads && !heads.contains(state)) state = "any other";
      const auto [head, is_new] = heads.try_emplace(state, world);
      if (is_new || head->second.add(world, terms_, true)) grown.insert(state);
    }
    Worlds again;
    for (const std::string& state : grown) again.push_back(heads.at(state).world());
    return again;
  }

  /// Joins as little as brings them to few: those with the same variables and state, then those
  /// with the same state, and then all.
  void merge(Worlds& worlds) {
    for (int kept = 2; kept >= 0 && worlds.size() > (kept == 2   ? 0
                                                     : kept == 1 ? kFewWorlds
                                                                 : kMostWorlds / 2);
         --kept) {
      std::map<std::string, Confluence> groups;
      for (const World& world : worlds) {
        std::string key = kept > 0 ? contracts_.signature(world) : "";
        for (size_t slot = 0; kept > 1 && slot < program_.names.size(); ++slot)
          if (!program_.names[slot].empty()) key += world.places[slot].type ? '1' : '0';
        const auto [group, is_new] = groups.try_emplace(key, world);
        if (!is_new) group->second.add(world, terms_, false);
      }
      worlds.clear();
      for (const auto& [key, group] : groups) worlds.push_back(group.world());
    }
  }

  const Program& program_;
  Terms terms_;
  Contracts contracts_;
  std::map<const Instruction*, Known> constants_;
  std::map<std::pair<const Function*, std::vector<TypePtr>>, TypePtr> results_;
  std::map<int, std::optional<Objection>>
      dead_ends_;  ///< None for an instruction that can succeed.
  std::deque<Loop> loops_;
  size_t unrolled_ = 1;  ///< How many times the loops that are followed item by item repeat this.
  int64_t work_ = 0;
};

double cost_of(const Block& block) {
  using enum Instruction::Op;
  double seconds = 0;
  for (const Instruction& one : block) {
    if (one.op == call) seconds += kUsualToolSeconds;
    if (one.op == ask) seconds += kUsualModelSeconds;
    if (one.op == branch) seconds += std::max(cost_of(one.body), cost_of(one.otherwise));
    if (one.op == loop) seconds += kUsualPasses * cost_of(one.body);
  }
  return seconds;
}

}  // namespace

std::string Objection::text() const {
  constexpr size_t kMostSteps = 12;
  std::string all = fmt::format("line {}: {}", line, message);
  if (!path.empty()) all += "\nThe path to it:";
  if (path.size() > kMostSteps) all += "\n  ...";
  for (size_t i = path.size() - std::min(path.size(), kMostSteps); i < path.size(); ++i)
    all += fmt::format("\n  line {}: {}", path[i].line, path[i].text);
  return all;
}

Plan check_plan(std::string source, const Toolset& tools, const Value& start) {
  Plan plan{std::move(source)};
  try {
    plan.program = lower_plan(parse_plan(plan.source), tools);
    plan.cost_seconds = std::round(cost_of(plan.program.body) * 10) / 10;
    Checker(plan.program).run(start);
  } catch (const PlanFault& fault) {
    plan.objection = Objection{fault.line, fault.what()};
  } catch (const Rejection& rejection) {
    plan.objection = rejection.objection;
  }
  return plan;
}

}  // namespace sunward::agent
