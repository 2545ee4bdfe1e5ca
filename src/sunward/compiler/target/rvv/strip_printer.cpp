#include "sunward/compiler/target/rvv/strip_printer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "sunward/compiler/lower/loops.h"
#include "sunward/compiler/lower/register_life.h"
#include "sunward/compiler/lower/strip_mine.h"
#include "sunward/compiler/target/cpu/spelling.h"
#include "sunward/error.h"

namespace sunward::rvv {
namespace {

using Kind = ExprNode::Kind;

template <class... Operands>
std::string call(std::string_view function, const Operands&... operands) {
  return fmt::format("{}({}, vl)", function,
                     fmt::join(std::initializer_list<std::string_view>{operands...}, ", "));
}

template <class... Operands>
std::string intrinsic(std::string_view name, const Operands&... operands) {
  return call(fmt::format("__riscv_{}", name), operands...);
}

/// An instruction, and the one that does the same with its operands the other way round.
struct Mnemonics {
  std::string_view name;
  std::string_view reversed;
};

const Mnemonics* mnemonics_for(Op op) {
  static const std::map<Op, Mnemonics> kAll{{Op::neg, {"vfneg"}},
                                            {Op::abs, {"vfabs"}},
                                            {Op::sqrt, {"vfsqrt"}},
                                            {Op::bit_not, {"vmnot"}},
                                            {Op::add, {"vfadd", "vfadd"}},
                                            {Op::sub, {"vfsub", "vfrsub"}},
                                            {Op::mul, {"vfmul", "vfmul"}},
                                            {Op::div, {"vfdiv", "vfrdiv"}},
                                            {Op::equal, {"vmfeq", "vmfeq"}},
                                            {Op::less, {"vmflt", "vmfgt"}},
                                            {Op::less_equal, {"vmfle", "vmfge"}},
                                            {Op::bit_and, {"vmand"}},
                                            {Op::bit_or, {"vmor"}},
                                            {Op::bit_xor, {"vmxor"}}};
  const auto found = kAll.find(op);
  return found == kAll.end() ? nullptr : &found->second;
}

Expr with_guard(const Expr& element, const Predicate& guard) {
  ExprNode node = *element;
  node.guard = guard;
  return rebuild(std::move(node));
}

Reducer reducer_for(Op op) {
  for (const Reducer reducer : {Reducer::sum, Reducer::product, Reducer::min, Reducer::max}) {
    if (combiner_of(reducer) == op) return reducer;
  }
  throw InputError("lanes cannot be joined by {}", info(op).name);
}

}  // namespace

StripPrinter::StripPrinter(const tile::Kernel& kernel, const tile::For& strip, CodeWriter& code,
                           cpu::OperationPrinter& scalars)
    : kernel_(kernel),
      code_(code),
      scalars_(scalars),
      lane_(strip.variable),
      group_(fmt::format("M{}", lmul_of(strip).value())) {
  tile::Block body = strip.body;
  for_each_statement(body, [&](tile::Statement& statement) {
    if (const auto* alloc = std::get_if<tile::Alloc>(&statement)) vectors_.insert(alloc->buffer);
  });
  for (const tile::Operation& operation : operations_in(body)) {
    if (!varies(operation.target)) start_reduction(operation);
  }
  const std::string first = CodeWriter::name_of(lane_);
  const std::string end = code_.index(strip.end);
  scalars_.forget();
  code_.open(fmt::format("for (i64 {0} = {1}, vl; {0} < {2}; {0} += vl)", first,
                         code_.index(strip.begin), end),
             lane_);
  code_.line(fmt::format("vl = {}::take({} - {});", group_, end, first));
}

void StripPrinter::close() {
  code_.close();
  scalars_.forget();
  for (const Partials& partials : reductions_) finish_reduction(partials);
}

void StripPrinter::declare_registers(tile::BufferId buffer) {
  const tile::Buffer& registers = kernel_.buffers[buffer];
  std::vector<std::string> names(product(registers.shape).value());
  for (size_t i = 0; i < names.size(); ++i) names[i] = fmt::format("{}_{}", registers.name, i);
  code_.line(fmt::format("{}::Floats {};", group_, fmt::join(names, ", ")));
}

void StripPrinter::print(const tile::Operation& operation) {
  const Expr& target = operation.target;
  if (vectors_.contains(target->source)) {
    code_.line(fmt::format("{} = {};", register_of(target), stored_value(operation)));
  } else if (varies(target)) {
    const std::string stored = stored_value(operation);
    const std::string only = operation.domain.always() ? "" : mask(operation.domain) + ", ";
    const std::string address = scalars_.scalar_access(target).first;
    code_.line(call(group_ + "::store", only + address, step_of(target), stored) + ";");
  } else {
    accumulate(*std::ranges::find(reductions_, target, &Partials::target),
               operation.value->operands[1]);
  }
  scalars_.forget(target->source);
  std::erase_if(computed_,
                [&](const auto& entry) { return cpu::reads_from(entry.first, target->source); });
}

void StripPrinter::forget() {
  scalars_.forget();
  computed_.clear();
}

void StripPrinter::start_reduction(const tile::Operation& operation) {
  const Expr& joined = operation.value;
  if (joined->kind != Kind::apply || joined->operands.size() != 2 ||
      joined->operands[0] != operation.target) {
    throw InputError("all the lanes of a vector store to one element of {}; use a reduce",
                     quote(kernel_.buffers[operation.target->source].name));
  }
  if (std::ranges::count(reductions_, operation.target, &Partials::target) > 0) return;
  const auto declare = [&](Scalar initial) {
    std::string name = code_.new_name("lanes");
    code_.line(fmt::format("{0}::Floats {1} = {0}::splat({2}, {0}::most());", group_, name,
                           cpu::literal(DType::f32, initial)));
    return name;
  };
  const Op op = joined->op;
  reductions_.push_back({operation.target, op, declare(identity_of(reducer_for(op), DType::f32)),
                         op == Op::min || op == Op::max ? declare({.real = 0}) : ""});
}

/// The lanes past `vl` keep what earlier turns left in them.
void StripPrinter::accumulate(const Partials& partials, const Expr& term) {
  const auto& [target, op, name, squares] = partials;
  if (op == Op::add && is_lane_product(term)) {
    code_.line(fmt::format("{} = {};", name, multiply_into("vfmacc_tu", name, term)));
    return;
  }
  const std::string next = as_vector(term);
  code_.line(fmt::format("{} = {};", name,
                         intrinsic(fmt::format("vf{}_tu", info(op).name), name, name, next)));
  if (squares.empty()) return;
  code_.line(fmt::format("{} = {};", squares, intrinsic("vfmacc_tu", squares, next, next)));
}

void StripPrinter::finish_reduction(const Partials& partials) {
  const auto& [target, op, name, squares] = partials;
  const std::string total =
      code_.define("f32", fmt::format("fold_{}({}, {}{}, {}::most())", info(op).name,
                                      scalars_.scalar_value(target), name,
                                      squares.empty() ? "" : ", " + squares, group_));
  scalars_.store_scalar(target, total);
}

StripPrinter::Value StripPrinter::value(const Expr& expr) {
  if (!varies(expr)) return {scalars_.scalar_value(expr)};
  if (expr->is_load() && vectors_.contains(expr->source) && expr->guard.always()) {
    return {register_of(expr), true};
  }
  if (const auto found = computed_.find(expr); found != computed_.end()) return found->second;
  Value result{code_.define("auto", formula(expr)), true};
  return computed_[expr] = result;
}

std::string StripPrinter::formula(const Expr& expr) {
  const std::vector<Expr>& operands = expr->operands;
  if (expr->is_load()) return load(expr);
  if (expr->kind == Kind::test) return mask(expr->guard);
  if (expr->kind == Kind::cast) return select(operands[0], constant(DType::f32, 1.0), Expr());
  if (expr->kind == Kind::select) return select(operands[0], operands[1], operands[2]);
  if (operands.size() == 2) return binary(expr);
  const std::string operand = as_vector(operands[0]);
  if (const Mnemonics* own = mnemonics_for(expr->op)) return intrinsic(own->name, operand);
  return call(fmt::format("lanes_{}", info(expr->op).name), operand);
}

std::string StripPrinter::load(const Expr& read) {
  const tile::Buffer& buffer = kernel_.buffers[read->source];
  const bool is_one_safe_element =
      !offset_of(read).uses(lane_) && read.type() == DType::f32 &&
      Predicate::inside(offset_of(read), product(buffer.shape)).always();
  if (buffer.scope == tile::Scope::registers || is_one_safe_element) {
    return select(test(read->guard), with_guard(read, {}), Expr());
  }
  Predicate uniform = read->guard;
  const Predicate by_lane = tile::take_conditions(uniform, lane_);
  const std::string only = by_lane.always() ? "" : value(test(by_lane)).name + ", ";
  const auto [address, allowed] = scalars_.scalar_access(with_guard(read, uniform));
  std::string loaded = call(group_ + "::load", only + address, step_of(read));
  if (allowed == "true") return loaded;
  return fmt::format("{} ? {} : {}", allowed, loaded, as_vector(constant(read.type(), 0.0)));
}

std::string StripPrinter::select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  const Value which = value(condition);
  const Value taken = value(if_true);
  const Value other = value(if_false);
  if (!which.is_vector) {
    return fmt::format("{} ? {} : {}", which.name, as_vector(if_true), as_vector(if_false));
  }
  if (taken.is_vector && !other.is_vector) {
    return intrinsic("vfmerge", taken.name, other.name, intrinsic("vmnot", which.name));
  }
  return intrinsic(taken.is_vector ? "vmerge" : "vfmerge", as_vector(if_false), taken.name,
                   which.name);
}

std::string StripPrinter::binary(const Expr& expr) {
  const Mnemonics* own = mnemonics_for(expr->op);
  if (own == nullptr) return extreme(expr);
  const Value a = value(expr->operands[0]);
  const Value b = value(expr->operands[1]);
  if (own->reversed.empty()) {
    return intrinsic(own->name, as_vector(expr->operands[0]), as_vector(expr->operands[1]));
  }
  return a.is_vector ? intrinsic(own->name, a.name, b.name)
                     : intrinsic(own->reversed, b.name, a.name);
}

std::string StripPrinter::extreme(const Expr& expr) {
  Expr a = expr->operands[0];
  Expr b = expr->operands[1];
  if (!varies(a)) std::swap(a, b);
  const std::string first = as_vector(a);
  if (b->kind == Kind::constant && !std::isnan(b->value.real)) {
    return call(expr->op == Op::min ? "lanes_at_most" : "lanes_at_least", first, value(b).name);
  }
  return call(fmt::format("lanes_{}", info(expr->op).name), first, as_vector(b));
}

std::string StripPrinter::stored_value(const tile::Operation& operation) {
  const auto step = tile::product_step(operation);
  if (!step || !is_lane_product(step->a * step->b)) return as_vector(operation.value);
  const std::string before = as_vector(operation.target);
  std::string after = code_.define("auto", multiply_into("vfmacc", before, step->a * step->b));
  if (step->counts->kind == Kind::constant) return after;
  return code_.define("auto", intrinsic("vmerge", before, after, as_vector(step->counts)));
}

std::string StripPrinter::multiply_into(std::string_view name, const std::string& sum,
                                        const Expr& product) {
  Value a = value(product->operands[0]);
  Value b = value(product->operands[1]);
  if (!b.is_vector) std::swap(a, b);
  return intrinsic(name, sum, a.name, b.name);
}

std::string StripPrinter::mask(const Predicate& predicate) {
  std::string all;
  for (const Index& margin : predicate.non_negatives()) {
    const std::string own =
        margin.uses(lane_)
            ? call(group_ + "::test", std::to_string(margin.stride_of(lane_).value()),
                   code_.index(margin))
            : as_vector(test(Predicate::at_least(margin, 0)));
    all = all.empty() ? own : intrinsic("vmand", all, own);
  }
  return all;
}

std::string StripPrinter::as_vector(const Expr& expr) {
  const Value own = value(expr);
  return own.is_vector ? own.name : call(group_ + "::splat", own.name);
}

bool StripPrinter::varies(const Expr& expr) const {
  return uses(expr, lane_) || std::ranges::any_of(loads_in(expr), [&](const Expr& read) {
           return vectors_.contains(read->source);
         });
}

Index StripPrinter::offset_of(const Expr& element) const {
  return flatten(element->indices, kernel_.buffers[element->source].shape);
}

std::string StripPrinter::step_of(const Expr& element) {
  return code_.index(offset_of(element).step_of(lane_).value());
}

std::string StripPrinter::register_of(const Expr& element) const {
  const std::string& name = kernel_.buffers[element->source].name;
  const Index row = offset_of(element);
  if (row.is_constant()) return fmt::format("{}_{}", name, row.value());
  throw InputError("the registers {} are indexed by {}, not by constants", name, row.text());
}

}  // namespace sunward::rvv
