#include "sunward/tile/interpreter.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "sunward/base/error.h"
#include "sunward/base/integers.h"

namespace sunward::tile {
namespace {

using Kind = ExprNode::Kind;

constexpr int64_t kNobody = -1;

struct Memory {
  Array values;
  Dims dims;
  std::vector<int64_t> writers;  ///< The task that wrote each element. Empty for an input.
  bool exists = false;
};

class Interpreter {
 public:
  Interpreter(const Kernel& kernel, const std::vector<Array>& arguments)
      : kernel_(&kernel), memories_(kernel.buffers.size()) {
    if (arguments.size() != kernel.parameter_count()) {
      throw InputError("the kernel takes {} arguments, but {} were given", kernel.parameter_count(),
                       arguments.size());
    }
    for (BufferId id = 0; id < std::ssize(arguments); ++id) bind(id, arguments[id]);
  }

  void run() {
    for_each_point(kernel_->grid, 0, [&] {
      run(kernel_->body);
      ++task_;
    });
  }

  void operator()(const Alloc& alloc) {
    const Buffer& buffer = kernel_->buffers.at(alloc.buffer);
    bind(alloc.buffer, Array(buffer.type, to_dims(buffer.shape)));
  }

  void operator()(const For& loop) {
    const int64_t begin = value_of(loop.begin);
    if (begin < 0) throw VerificationError("the loop over {} starts at {}", loop.variable, begin);
    for_each_value(loop.variable, begin, value_of(loop.end), [&] { run(loop.body); });
  }

  void operator()(const If& branch) {
    run(holds(branch.condition) ? branch.then : branch.otherwise);
  }

  void operator()(const Operation& operation) {
    Axes axes;
    for (const TileAxis& own : operation.axes) axes.push_back(own.axis);
    for (const TileAxis& own : operation.reduce_axes) axes.push_back(own.axis);
    for_each_point(axes, 0, [&] {
      if (holds(operation.domain)) run_point(operation);
    });
  }

  void operator()(const Prefetch& /*hint*/) {}

  /// A lone thread has nobody to wait for or to join.
  void operator()(const Collective& collective) const {
    if (collective.kind > Collective::Kind::join) fail("uses fragments, which take a warp");
  }

  void operator()(const Sort& sort) {
    const DType type = kernel_->buffers.at(sort.keys).type;
    std::vector<Scalar> keys(memory(sort.keys).values.size());
    for (int64_t i = 0; i < std::ssize(keys); ++i) keys[i] = read(sort.keys, i, true);
    const auto is_nan = [&](int64_t i) { return is_float(type) && std::isnan(keys[i].real); };
    std::vector<int64_t> order(keys.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
      if (sort.descending) std::swap(a, b);
      return is_nan(b) ? !is_nan(a) : apply(Op::less, type, keys[a], keys[b]).integer != 0;
    });
    for (int64_t i = 0; i < std::ssize(order); ++i) {
      write(sort.order, offset_of(sort.order, {i}), {.integer = order[i]});
    }
  }

 private:
  void bind(BufferId id, const Array& values) {
    const Buffer& buffer = kernel_->buffers[id];
    const Dims dims = to_dims(buffer.shape);
    if (values.type() != buffer.type || values.size() != element_count(dims)) {
      throw InputError("the argument {} must be {}, but {} was given", quote(buffer.name),
                       describe(buffer.type, dims), describe(values.type(), values.dims()));
    }
    const int64_t writable = buffer.scope == Scope::input ? 0 : values.size();
    memories_[id] = {values, dims, std::vector(writable, kNobody), true};
  }

  void run(const Block& block) {
    for (const Statement& statement : block) std::visit(*this, statement);
    for (const Statement& statement : block) {
      if (const auto* alloc = std::get_if<Alloc>(&statement))
        memories_[alloc->buffer].exists = false;
    }
  }

  void for_each_value(const std::string& name, int64_t begin, int64_t end,
                      const std::function<void()>& body) {
    for (int64_t value = begin; value < end; ++value) {
      variables_.emplace_back(name, value);
      body();
      variables_.pop_back();
    }
  }

  void for_each_point(const Axes& axes, size_t first, const std::function<void()>& body) {
    if (first == axes.size()) {
      body();
      return;
    }
    for_each_value(axes[first].name, 0, value_of(axes[first].extent),
                   [&] { for_each_point(axes, first + 1, body); });
  }

  [[noreturn]] void fail(const std::string& what) const {
    std::string where;
    for (const auto& [name, value] : variables_) {
      where += fmt::format("{} {} = {}", where.empty() ? ", at" : ",", name, value);
    }
    throw VerificationError("the kernel {}{}", what, where);
  }

  int64_t value_of(const Atom& atom) const {
    if (atom.is_variable()) {
      for (auto own = variables_.rbegin(); own != variables_.rend(); ++own) {
        if (own->first == atom.text) return own->second;
      }
      fail("uses " + atom.text + " outside its loop");
    }
    const int64_t a = value_of(atom.left);
    const int64_t b = value_of(atom.right);
    if (atom.kind == Atom::Kind::minimum) return std::min(a, b);
    if (atom.kind == Atom::Kind::exclusive_or) return a ^ b;
    if (b <= 0) fail("divides an index by " + std::to_string(b));
    return atom.kind == Atom::Kind::quotient ? floor_div(a, b) : floor_mod(a, b);
  }

  int64_t value_of(const Index& index) const {
    int64_t sum = index.constant_term();
    bool overflows = false;
    for (const Index::Term& term : index.terms()) {
      int64_t part = term.coefficient;
      for (const auto& atom : term.factors) {
        overflows |= __builtin_mul_overflow(part, value_of(*atom), &part);
      }
      overflows |= __builtin_add_overflow(sum, part, &sum);
    }
    if (overflows) fail("overflows the index " + index.text());
    return sum;
  }

  bool holds(const Predicate& predicate) const {
    return std::ranges::all_of(predicate.non_negatives(),
                               [&](const Index& index) { return value_of(index) >= 0; });
  }

  const std::string& buffer_name(BufferId id) const { return kernel_->buffers.at(id).name; }

  Memory& memory(BufferId id) {
    if (!memories_.at(id).exists) fail("uses " + buffer_name(id) + " outside its alloc's block");
    return memories_[id];
  }

  int64_t offset_of(BufferId id, const Dims& at) {
    const Dims& dims = memory(id).dims;
    bool inside = at.size() == dims.size();
    int64_t offset = 0;
    for (size_t d = 0; inside && d < at.size(); ++d) {
      inside = at[d] >= 0 && at[d] < dims[d];
      if (inside) offset = (offset * dims[d]) + at[d];
    }
    if (inside) return offset;
    fail(fmt::format("touches {}[{}], outside [{}]", buffer_name(id), fmt::join(at, ", "),
                     fmt::join(dims, ", ")));
  }

  int64_t locate(const ExprNode& element, bool is_used) {
    Dims at;
    for (const Index& index : element.indices) at.push_back(value_of(index));
    for (size_t i = 0; i < element.operands.size(); ++i) {
      const size_t dim = element.indirect_dims[i];
      const int64_t extent = memory(element.source).dims.at(dim);
      at[dim] = evaluate(element.operands[i], is_used).integer;
      if (at[dim] >= 0 && at[dim] < extent) continue;
      throw InputError(
          "the index {} is outside dimension {} of {}, which has {} elements; check the values of "
          "the integer inputs",
          at[dim], dim, quote(buffer_name(element.source)), extent);
    }
    return offset_of(element.source, at);
  }

  Scalar read(BufferId id, int64_t offset, bool is_used) {
    const Memory& from = memory(id);
    const bool is_given = from.writers.empty() || (kernel_->buffers[id].is_preloaded &&
                                                   from.writers[offset] == kNobody);
    if (is_used && !is_given && from.writers[offset] != task_) {
      fail(fmt::format("reads element {} of {} before this task has written it", offset,
                       buffer_name(id)));
    }
    return from.values.at(offset);
  }

  void write(BufferId id, int64_t offset, Scalar value) {
    Memory& to = memory(id);
    if (to.writers.empty()) fail("writes to its input " + buffer_name(id));
    const auto bits = [&] { return std::bit_cast<uint64_t>(to.values.at(offset)); };
    const uint64_t before = bits();
    to.values.set(offset, value);
    const int64_t writer = std::exchange(to.writers[offset], task_);
    if (writer != kNobody && writer != task_ && bits() != before) {
      fail(fmt::format("overwrites element {} of {}, which another task wrote", offset,
                       buffer_name(id)));
    }
  }

  /// Compiled code loads both branches of a select, so the one that is not used must stay inside
  /// its buffers too. But it may read what was never written.
  Scalar evaluate(const Expr& expr, bool is_used) {
    const std::vector<Expr>& operands = expr->operands;
    switch (expr->kind) {
      case Kind::constant: return expr->value;
      case Kind::index: return {.integer = value_of(expr->indices[0])};
      case Kind::test: return {.integer = holds(expr->guard) ? 1 : 0};
      case Kind::load:
        return holds(expr->guard) ? read(expr->source, locate(*expr, is_used), is_used) : Scalar{};
      case Kind::cast:
        return convert(evaluate(operands[0], is_used), operands[0].type(), expr.type());
      case Kind::select: return evaluate(chosen_branch(expr, is_used), is_used);
      case Kind::apply: break;
    }
    const Scalar a = evaluate(operands[0], is_used);
    const Scalar b = operands.size() > 1 ? evaluate(operands[1], is_used) : Scalar{};
    return apply(expr->op, operands[0].type(), a, b);
  }

  const Expr& chosen_branch(const Expr& select, bool is_used) {
    const bool first = evaluate(select->operands[0], is_used).integer != 0;
    evaluate(select->operands[first ? 2 : 1], false);
    return select->operands[first ? 1 : 2];
  }

  void run_point(const Operation& operation) {
    const BufferId target = operation.target->source;
    const int64_t offset = locate(*operation.target, true);
    const Expr* source = &operation.value;
    while ((*source)->kind == Kind::select) source = &chosen_branch(*source, true);
    // A masked store keeps what its lane held, even nothing.
    if (!operation.reducer && *source == operation.target) return;
    Scalar value = evaluate(*source, true);
    if (operation.reducer) {
      value = apply(combiner_of(*operation.reducer), operation.target.type(),
                    read(target, offset, true), value);
    }
    write(target, offset, value);
  }

  const Kernel* kernel_;
  std::vector<Memory> memories_;
  std::vector<std::pair<std::string_view, int64_t>> variables_;
  int64_t task_ = 0;
};

}  // namespace

void run_kernel(const Kernel& kernel, const std::vector<Array>& arguments) {
  if (kernel.threads > 1) {
    throw InputError("the interpreter runs tasks of one thread, and this kernel's have {}",
                     kernel.threads);
  }
  Interpreter(kernel, arguments).run();
}

}  // namespace sunward::tile
