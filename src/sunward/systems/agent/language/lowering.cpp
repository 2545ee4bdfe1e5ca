#include <algorithm>
#include <map>
#include <set>

#include "sunward/systems/agent/language/fault.h"
#include "sunward/systems/agent/language/program.h"
#include "sunward/systems/agent/language/signatures.h"

namespace sunward::agent {
namespace {

using Op = Instruction::Op;
using Emitter = std::function<void()>;

constexpr size_t kDeepestLoops = 20;  // As in Python.

class Lowering {
 public:
  using Form = Node::Form;

  explicit Lowering(const Toolset& tools) : tools_(tools) { variable("result"); }

  Program run(const Node& plan) {
    program_.body = captured([&] { statements(plan); });
    for (const auto& [slot, line] : first_reads_)
      if (!assigned_.contains(slot))
        throw PlanFault("nothing is named {}", quote(program_.names[slot])).at(line);
    return std::move(program_);
  }

 private:
  Slot new_slot(const std::string& name) {
    program_.names.push_back(name);
    return program_.names.size() - 1;
  }

  Slot variable(const std::string& name) {
    const auto found = variables_.find(name);
    return found != variables_.end() ? found->second : variables_[name] = new_slot(name);
  }

  /// Each statement uses the same ones again.
  Slot temporary() {
    if (temporaries_used_ == temporaries_.size()) temporaries_.push_back(new_slot(""));
    return temporaries_[temporaries_used_++];
  }

  Slot emit(Instruction instruction) {
    instruction.starts_statement = std::exchange(is_at_statement_, false);
    instruction.id = next_id_++;
    block_->push_back(std::move(instruction));
    return block_->back().target;
  }

  Block captured(const Emitter& emitter) {
    Block block;
    Block* const outer = std::exchange(block_, &block);
    emitter();
    block_ = outer;
    is_at_statement_ = false;
    return block;
  }

  Slot constant(int line, Value value) {
    return emit({Op::constant, line, temporary(), {}, std::move(value)});
  }
  void copy(int line, Slot target, Slot source) { emit({Op::copy, line, target, {source}}); }

  Slot apply(int line, std::string_view function, std::vector<Slot> operands) {
    return emit({Op::apply, line, temporary(), std::move(operands), {}, find_function(function)});
  }

  void change(int line, std::string_view function, std::vector<Slot> operands) {
    emit({Op::change, line, operands[0], operands, {}, find_function(function)});
  }

  void branch(int line, Slot test, const Emitter& body, const Emitter& otherwise = [] {}) {
    emit({Op::branch, line, 0, {test}});
    Instruction& own = block_->back();
    own.body = captured(body);
    own.otherwise = captured(otherwise);
  }

  /// The body gets the item's slot.
  void loop(int line, Slot source, bool is_parallel, const std::function<void(Slot)>& body) {
    if (++loop_depth_ > kDeepestLoops)
      throw PlanFault("loops are nested over {} deep", kDeepestLoops).at(line);
    const Slot item = emit({.op = Op::loop,
                            .line = line,
                            .target = temporary(),
                            .operands = {source},
                            .is_parallel = is_parallel});
    Instruction& own = block_->back();
    own.body = captured([&] { body(item); });
    --loop_depth_;
  }

  void statements(const Node& block) {
    for (const Node& node : block.children) {
      const size_t used = temporaries_used_;
      is_at_statement_ = true;
      statement(node);
      temporaries_used_ = used;
    }
  }

  void statement(const Node& node) {
    const std::vector<Node>& parts = node.children;
    if (node.form == Form::assignment) {
      Slot source = value(parts[0]);
      for (size_t i = 1; i < parts.size(); ++i) {
        assign(parts[i], source);
        if (parts[i].form == Form::name) source = variable(parts[i].text);
      }
    } else if (node.form == Form::update) {
      update(node);
    } else if (node.form == Form::branch) {
      branch(
          node.line, value(parts[0]), [&] { statements(parts[1]); }, [&] { statements(parts[2]); });
    } else if (node.form == Form::loop) {
      for_statement(node);
    } else if (node.form == Form::jump) {
      if (loop_depth_ == 0) throw PlanFault("{} is outside any loop", node.text).at(node.line);
      emit({node.text == "break" ? Op::stop : Op::skip, node.line});
    } else if (is_growth(node)) {
      function_in(node, tools_);
      change(node.line, "." + node.text, {changed_variable(parts[0], true), value(parts[1])});
    } else {
      value(node);
    }
  }

  static bool is_growth(const Node& node) {
    return node.is(Form::method, "append") || node.is(Form::method, "extend");
  }
  bool is_builtin(const Node& node, std::string_view name) const {
    return node.is(Form::call, name) && tools_.find(name) == nullptr;
  }

  /// Values are copies here, which a plan cannot tell from Python's references if it changes only
  /// whole variables. The checker sees to it that no other name shares such a one.
  Slot changed_variable(const Node& container, bool grows) {
    if (container.form != Form::name)
      throw PlanFault(
          "only a variable can be changed in place; assign a new value, as in d[k] = d[k] + [v]")
          .at(container.line);
    if (grows && std::ranges::count(iterated_, container.text) > 0)
      throw PlanFault("{} grows while a loop goes over it", quote(container.text))
          .at(container.line);
    return value(container);
  }

  void assign(const Node& target, Slot source) {
    if (target.form == Form::name) {
      assigned_.insert(variable(target.text));
      copy(target.line, variable(target.text), source);
    } else if (target.is(Form::operation, "[]")) {
      change(target.line, "[]=",
             {changed_variable(target.children[0], false), value(target.children[1]), source});
    } else if (target.is(Form::operation, "[...]")) {
      const Slot parts = apply(
          target.line, "a, b =", {source, constant(target.line, std::ssize(target.children))});
      for (int64_t i = 0; const Node& part : target.children)
        assign(part, apply(target.line, "[]", {parts, constant(target.line, i++)}));
    } else {
      throw PlanFault("this cannot be assigned to").at(target.line);
    }
  }

  void update(const Node& node) {
    const Node& target = node.children[0];
    if (target.form == Form::name)
      return change(node.line, node.text, {value(target), value(node.children[1])});
    if (!target.is(Form::operation, "[]"))
      throw PlanFault("this cannot be assigned to").at(node.line);
    const Slot container = changed_variable(target.children[0], false);
    const Slot key = value(target.children[1]);
    const Slot item = apply(node.line, "[]", {container, key});
    change(node.line, node.text, {item, value(node.children[1])});
    change(node.line, "[]=", {container, key, item});
  }

  /// Adds the names whose growth Python's loop would see.
  void note_iterated(const Node& source) {
    if (source.form == Form::name) iterated_.push_back(source.text);
    if (source.is(Form::call, "enumerate") || source.is(Form::call, "zip") ||
        source.is(Form::call, "parallel"))
      for (const Node& argument : source.children) note_iterated(argument);
  }

  void loop_over(const Node& source, int line, const std::function<void(Slot)>& body) {
    const bool is_parallel = is_builtin(source, "parallel");
    loop(line, value(is_parallel ? *given_in(source, 1, 1).positional[0] : source), is_parallel,
         body);
  }

  void for_statement(const Node& node) {
    const size_t outer = iterated_.size();
    note_iterated(node.children[1]);
    loop_over(node.children[1], node.line, [&](Slot item) {
      assign(node.children[0], item);
      statements(node.children[2]);
    });
    iterated_.resize(outer);
  }

  std::vector<Slot> values(const std::vector<Node>& nodes) {
    std::vector<Slot> slots;
    slots.reserve(nodes.size());
    for (const Node& node : nodes)
      slots.push_back(value(node.form == Form::keyword ? node.children[0] : node));
    return slots;
  }

  Slot value(const Node& node) {
    switch (node.form) {
      case Form::literal: return constant(node.line, node.value);
      case Form::name:
        first_reads_.emplace(variable(node.text), node.line);
        return variable(node.text);
      case Form::operation: return apply(node.line, node.text, values(node.children));
      case Form::comparison: return comparisons(node, 1, value(node.children[0]));
      case Form::logic:
      case Form::choice: return conditional(node);
      case Form::call: return call(node);
      case Form::method:
        if (is_growth(node))
          throw PlanFault("{} must be a statement of its own", node.text).at(node.line);
        return apply(node.line, function_in(node, tools_).name, values(node.children));
      case Form::comprehension: return comprehension(node);
      case Form::set: throw PlanFault("a set can stand only after in; use a list").at(node.line);
      default: throw PlanFault("a lambda can only be the key of sorted, min or max").at(node.line);
    }
  }

  Slot conditional(const Node& node) {
    const Slot out = temporary();
    const auto gives = [&](size_t part) {
      return Emitter([&, part] { copy(node.line, out, value(node.children[part])); });
    };
    const Slot test = value(node.children[0]);
    const Emitter keeps = [&] { copy(node.line, out, test); };
    if (node.form == Form::choice) branch(node.line, test, gives(1), gives(2));
    if (node.text == "and") branch(node.line, test, gives(1), keeps);
    if (node.text == "or") branch(node.line, test, keeps, gives(1));
    return out;
  }

  /// In `a < b < c`, each link is tried only if those before it hold.
  Slot comparisons(const Node& node, size_t index, Slot left) {
    const Node& link = node.children[index];
    const Node& side = link.children[0];
    for (const Node* own : {&side, node.children.data()})
      if (!link.text.ends_with("in") &&
          (own->is(Form::method, "keys") || own->is(Form::method, "items")))
        throw PlanFault("compare sorted(d.{0}()), and not d.{0}() itself", own->text).at(link.line);
    const bool is_set = side.form == Form::set && link.text.ends_with("in");
    const Slot right = is_set ? apply(side.line, "[...]", values(side.children)) : value(side);
    const Slot holds = compared(link, left, right);
    if (index + 1 == node.children.size()) return holds;
    if (index > kDeepestLoops)
      throw PlanFault("this chain of comparisons is too long").at(link.line);
    branch(link.line, holds, [&] { copy(link.line, holds, comparisons(node, index + 1, right)); });
    return holds;
  }

  /// No value is NaN, so every comparison follows from `<`, `==`, `in` and `is`.
  Slot compared(const Node& link, Slot left, Slot right) {
    const std::string& mark = link.text;
    const Node& side = link.children[0];
    if (mark.starts_with("is") && (side.form != Form::literal || side.value.kind() > Kind::boolean))
      throw PlanFault("is can only be followed by None, True or False; use ==").at(link.line);
    if (mark == ">" || mark == "<=") std::swap(left, right);
    const char* function = mark.ends_with("in")           ? "in"
                           : mark.starts_with("is")       ? "is"
                           : mark == "==" || mark == "!=" ? "=="
                                                          : "<";
    const Slot plain = apply(link.line, function, {left, right});
    const bool is_negated =
        mark == "!=" || mark == "<=" || mark == ">=" || mark.find("not") != mark.npos;
    return is_negated ? apply(link.line, "not", {plain}) : plain;
  }

  /// Gives each name in the target a new variable, which hides any other while `scope` runs.
  void with_locals(const Node& target, Slot source, const Emitter& scope) {
    std::vector<std::pair<std::string, Slot>> hidden;
    const std::function<void(const Node&)> hide = [&](const Node& part) {
      if (part.form == Form::name) {
        hidden.emplace_back(part.text, variable(part.text));
        variables_[part.text] = new_slot(part.text);
      }
      if (part.is(Form::operation, "[...]")) std::ranges::for_each(part.children, hide);
    };
    hide(target);
    assign(target, source);
    scope();
    for (; !hidden.empty(); hidden.pop_back())
      variables_[hidden.back().first] = hidden.back().second;
  }

  /// Runs `leaf` for each item of a comprehension, until the slot `is_done`, if any, is true.
  void clauses(const Node& whole, size_t index, const Emitter& leaf,
               std::optional<Slot> is_done = {}) {
    if (index == whole.children.size()) return leaf();
    const Node& clause = whole.children[index];
    const Emitter rest = [&] { clauses(whole, index + 1, leaf, is_done); };
    if (clause.form == Form::if_clause) return branch(clause.line, value(clause.children[0]), rest);
    loop_over(clause.children[1], clause.line, [&](Slot item) {
      with_locals(clause.children[0], item, rest);
      if (is_done) branch(clause.line, *is_done, [&] { emit({Op::stop, clause.line}); });
    });
  }

  /// Python may never run a generator to its end, but here it becomes a list.
  void expect_no_action(const Node& node) const {
    const Tool* tool = node.form == Form::call ? tools_.find(node.text) : nullptr;
    if (tool != nullptr && !tool->is_read_only)
      throw PlanFault("{} is an action, so it needs a loop or [...] and not a generator", node.text)
          .at(node.line);
    for (const Node& child : node.children) expect_no_action(child);
  }

  Slot comprehension(const Node& node) {
    if (node.text == "generator") expect_no_action(node);
    const Slot all = apply(node.line, "[...]", {});
    clauses(node, 1, [&] { change(node.line, ".append", {all, value(node.children[0])}); });
    return node.text == "dict" ? apply(node.line, "dict", {all}) : all;
  }

  /// `any`, `all` and `next` stop a generator early, so that it calls no tool past their answer.
  Slot first_of_generator(const Node& call) {
    const Given given = given_in(call, 1, call.text == "next" ? 2 : 1);
    const Node& generator = *given.positional[0];
    const int line = call.line;
    if (!generator.is(Form::comprehension, "generator"))
      throw PlanFault("next needs a generator that is written inside its brackets").at(line);
    std::vector<Slot> operands{apply(line, "[...]", {})};
    if (given.positional.size() > 1) operands.push_back(value(*given.positional[1]));
    const Slot is_done = constant(line, false);
    const Emitter finish = [&] { copy(line, is_done, constant(line, true)); };
    const Emitter leaf = [&] {
      const Slot item = value(generator.children[0]);
      if (call.text != "next")
        return branch(line, call.text == "any" ? item : apply(line, "not", {item}), finish);
      change(line, ".append", {operands[0], item});
      finish();
    };
    clauses(generator, 1, leaf, is_done);
    if (call.text == "next") return apply(line, "next()", operands);
    return call.text == "any" ? is_done : apply(line, "not", {is_done});
  }

  /// Where order does not show, a set can be a list without repeats.
  Slot collection(const Node& node) {
    if (!is_builtin(node, "set")) return value(node);
    return apply(node.line, "set()", {value(*given_in(node, 1, 1).positional[0])});
  }

  Slot keys_for(Slot items, const Node& key) {
    const Slot keys = apply(key.line, "[...]", {});
    const Node parameter{Form::name, key.line, key.form == Form::lambda ? key.text : "(item)"};
    if (key.form != Form::lambda && key.form != Form::name)
      throw PlanFault("a key must be a lambda or a function's name").at(key.line);
    const Node called{Form::call, key.line, key.text, {parameter}};
    loop(key.line, items, false, [&](Slot item) {
      with_locals(parameter, item, [&] {
        change(key.line, ".append",
               {keys, value(key.form == Form::lambda ? key.children[0] : called)});
      });
    });
    return keys;
  }

  /// `sorted`, `min` and `max`.
  Slot ordered(const Node& call) {
    const bool sorts = call.text == "sorted";
    const Given given =
        given_in(call, 1, sorts ? 1 : SIZE_MAX, {"key", sorts ? "reverse" : "default"});
    std::vector<Slot> parts;
    for (const Node* part : given.positional)
      parts.push_back(sorts ? collection(*part) : value(*part));
    const Slot items = apply(call.line, parts.size() == 1 ? "list" : "[...]", parts);
    const Node* reverse = given.keyword("reverse");
    std::vector<Slot> operands{items, items,
                               reverse ? value(*reverse) : constant(call.line, call.text == "max")};
    if (const Node* otherwise = given.keyword("default")) operands.push_back(value(*otherwise));
    if (const Node* key = given.keyword("key")) operands[1] = keys_for(items, *key);
    return apply(call.line, sorts ? "sorted()" : "min()", operands);
  }

  Slot question(const Node& call) {
    const Given given = given_in(call, 1, SIZE_MAX, {"type", "choices"});
    std::vector<Slot> operands;
    for (const Node* part : given.positional) operands.push_back(value(*part));
    return emit({Op::ask, call.line, temporary(), operands, answer_schema(given)});
  }

  Slot call(const Node& node) {
    const std::string& name = node.text;
    if (const Tool* tool = tools_.find(name)) {
      std::vector<std::string> names = parameters_in(node, *tool);
      std::vector<Slot> operands = values(node.children);
      return emit({Op::call,
                   node.line,
                   temporary(),
                   std::move(operands),
                   {},
                   nullptr,
                   tool,
                   std::move(names)});
    }
    const bool has_generator =
        !node.children.empty() && node.children[0].is(Form::comprehension, "generator");
    if (name == "next" || (has_generator && (name == "any" || name == "all")))
      return first_of_generator(node);
    if (name == "sorted" || name == "min" || name == "max") return ordered(node);
    if (name == "len")
      return apply(node.line, name, {collection(*given_in(node, 1, 1).positional[0])});
    if (name == "ask") return question(node);
    return apply(node.line, function_in(node, tools_).name, values(node.children));
  }

  const Toolset& tools_;
  Program program_;
  Block* block_ = nullptr;
  std::map<std::string, Slot> variables_;
  std::map<Slot, int> first_reads_;  ///< The line of each variable's.
  std::set<Slot> assigned_;
  std::vector<Slot> temporaries_;
  size_t temporaries_used_ = 0;
  std::vector<std::string> iterated_;
  size_t loop_depth_ = 0;
  bool is_at_statement_ = false;
  int next_id_ = 0;
};

}  // namespace

Program lower_plan(const Node& plan, const Toolset& tools) { return Lowering(tools).run(plan); }

void for_each_in(const Block& block, const std::function<void(const Instruction&)>& visit) {
  for (const Instruction& instruction : block) {
    visit(instruction);
    for_each_in(instruction.body, visit);
    for_each_in(instruction.otherwise, visit);
  }
}

}  // namespace sunward::agent
