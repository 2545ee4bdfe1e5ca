#include "sunward/core/tile/kernel.h"

#include <algorithm>
#include <iterator>

#include "sunward/error.h"

namespace sunward::tile {
namespace {

/// Each call gives what one statement becomes.
struct Substituter {
  const Substitution& values;

  Block operator()(const For& loop) const {
    For changed{loop.variable, loop.begin.substitute(values), loop.end.substitute(values),
                loop.unrolled};
    if ((changed.begin - changed.end).never_negative()) return {};
    Substitution inner = values;
    inner[loop.variable] = changed.index();  // Its range may have narrowed.
    changed.body = substitute(loop.body, inner);
    return {std::move(changed)};
  }

  Block operator()(const If& branch) const {
    const Predicate condition = branch.condition.substitute(values);
    if (condition.always()) return substitute(branch.then, values);
    if (condition.never()) return substitute(branch.otherwise, values);
    return {If{condition, substitute(branch.then, values), substitute(branch.otherwise, values)}};
  }

  Block operator()(Operation operation) const {
    operation.domain = operation.domain.substitute(values);
    if (operation.domain.never()) return {};
    for (TileAxes* axes : {&operation.axes, &operation.reduce_axes}) {
      for (TileAxis& own : *axes) own.axis.extent = own.axis.extent.substitute(values);
    }
    for (Assertion& assertion : operation.assertions) assertion = assertion.substitute(values);
    return {map_expressions(std::move(operation),
                            [&](const Expr& expr) { return substitute(expr, values); })};
  }

  Block operator()(const Prefetch& hint) const {
    return {Prefetch{substitute(hint.element, values)}};
  }
  Block operator()(Collective collective) const {
    for (Expr& element : collective.elements) element = substitute(element, values);
    return {std::move(collective)};
  }
  Block operator()(const Alloc& alloc) const { return {alloc}; }
  Block operator()(const Sort& sort) const { return {sort}; }
};

}  // namespace

size_t Kernel::parameter_count() const {
  return std::ranges::count_if(buffers, &Buffer::is_parameter);
}

Operation store(const Expr& target, const Expr& value) {
  return {.target = target, .value = value};
}

Operation map_expressions(Operation operation, const std::function<Expr(const Expr&)>& change) {
  operation.target = change(operation.target);
  operation.value = change(operation.value);
  for (Expr& element : operation.prefetches) element = change(element);
  return operation;
}

Block substitute(const Block& block, const Substitution& values) {
  Block result;
  for (const Statement& statement : block) {
    append(result, std::visit(Substituter{values}, statement));
  }
  return result;
}

Kernel specialize(Kernel kernel, const Substitution& sizes) {
  for (Buffer& buffer : kernel.buffers) buffer.shape = sunward::substitute(buffer.shape, sizes);
  for (Axis& axis : kernel.grid) axis.extent = axis.extent.substitute(sizes);
  kernel.body = substitute(kernel.body, sizes);
  kernel.invariants = kernel.invariants.substitute(sizes);
  kernel.sizes.clear();
  return kernel;
}

void for_each_statement(Block& block, const std::function<void(Statement&)>& visit) {
  for (Statement& statement : block) {
    visit(statement);
    if (auto* loop = std::get_if<For>(&statement)) for_each_statement(loop->body, visit);
    if (auto* branch = std::get_if<If>(&statement)) {
      for_each_statement(branch->then, visit);
      for_each_statement(branch->otherwise, visit);
    }
  }
}

void for_each_operation(const Block& block, const std::function<void(const Operation&)>& visit) {
  for (const Statement& statement : block) {
    if (const auto* operation = std::get_if<Operation>(&statement)) visit(*operation);
    if (const auto* loop = std::get_if<For>(&statement)) for_each_operation(loop->body, visit);
    if (const auto* branch = std::get_if<If>(&statement)) {
      for_each_operation(branch->then, visit);
      for_each_operation(branch->otherwise, visit);
    }
  }
}

void for_each_index(const Block& block, const std::function<void(const Index&)>& visit) {
  const auto all = [&](const Indices& indices) { std::ranges::for_each(indices, visit); };
  const auto inside = [&](const std::vector<Expr>& exprs) {
    for (const Expr& expr : exprs) all(indices_in(expr));
  };
  for (const Statement& statement : block) {
    if (const auto* loop = std::get_if<For>(&statement)) {
      all({loop->begin, loop->end});
      for_each_index(loop->body, visit);
    } else if (const auto* branch = std::get_if<If>(&statement)) {
      all(branch->condition.non_negatives());
      for_each_index(branch->then, visit);
      for_each_index(branch->otherwise, visit);
    } else if (const auto* operation = std::get_if<Operation>(&statement)) {
      for (const TileAxis& own : operation->axes) visit(own.axis.extent);
      for (const TileAxis& own : operation->reduce_axes) visit(own.axis.extent);
      all(operation->domain.non_negatives());
      inside({operation->target, operation->value});
      inside(operation->prefetches);
    } else if (const auto* collective = std::get_if<Collective>(&statement)) {
      inside(collective->elements);
    } else if (const auto* hint = std::get_if<Prefetch>(&statement)) {
      inside({hint->element});
    }
  }
}

std::map<std::string, Range> tables_in(const Block& block) {
  std::map<std::string, Range> tables;
  for_each_index(block, [&](const Index& index) {
    if (!index.reads_tables()) return;
    index.for_each_atom([&](const Atom& atom) {
      if (atom.kind != Atom::Kind::lookup) return;
      if (tables.emplace(atom.table.name, atom.range).first->second != atom.range)
        throw InputError("{} is read with two ranges; give all its elements one",
                         quote(atom.table.name));
    });
  });
  return tables;
}

Substitution tables_at_most(const Kernel& kernel) {
  Substitution values;
  for (const Buffer& buffer : kernel.buffers) {
    if (buffer.can_be_table()) values.insert(filling_table(buffer.name, INT64_MAX));
  }
  return values;
}

Block replace_statements(Block block,
                         const std::function<std::optional<Block>(const Statement&)>& change) {
  Block result;
  for (Statement& statement : block) {
    if (auto changed = change(statement)) {
      append(result, std::move(*changed));
      continue;
    }
    if (auto* loop = std::get_if<For>(&statement))
      loop->body = replace_statements(std::move(loop->body), change);
    if (auto* branch = std::get_if<If>(&statement)) {
      branch->then = replace_statements(std::move(branch->then), change);
      branch->otherwise = replace_statements(std::move(branch->otherwise), change);
    }
    result.push_back(std::move(statement));
  }
  return result;
}

Block only_if(const Predicate& condition, Block body) {
  if (condition.always()) return body;
  if (condition.never()) return {};
  return {If{condition, std::move(body)}};
}

void map_expressions(Block& block, const std::function<Expr(const Expr&)>& change) {
  for_each_statement(block, [&](Statement& statement) {
    if (auto* operation = std::get_if<Operation>(&statement)) {
      *operation = map_expressions(std::move(*operation), change);
    } else if (auto* collective = std::get_if<Collective>(&statement)) {
      for (Expr& element : collective->elements) element = change(element);
    }
    if (auto* hint = std::get_if<Prefetch>(&statement)) hint->element = change(hint->element);
  });
}

void append(Block& block, Block more) { std::ranges::move(more, std::back_inserter(block)); }

}  // namespace sunward::tile
