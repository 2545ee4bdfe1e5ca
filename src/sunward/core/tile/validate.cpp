#include "sunward/core/tile/validate.h"

#include <algorithm>
#include <set>

#include "sunward/core/tile/printer.h"
#include "sunward/error.h"

namespace sunward::tile {
namespace {

/// What one block can name.
struct InScope {
  const Kernel& kernel;
  std::set<std::string> variables;
  std::set<BufferId> buffers;

  void check(const Index& index) const {
    index.for_each_atom([&](const Atom& atom) {
      if (atom.is_variable() && !variables.contains(atom.text))
        throw InputError("the variable {} is not in scope", atom.text);
      const auto is_table = [&](const Buffer& own) {
        return own.name == atom.table.name && own.can_be_table();
      };
      if (atom.kind == Atom::Kind::lookup && std::ranges::none_of(kernel.buffers, is_table))
        throw InputError("there is no table {}", atom.table.name);
    });
  }

  void check(const Predicate& predicate) const {
    for (const Index& margin : predicate.non_negatives()) check(margin);
  }

  void check(const Expr& expr) const {
    for (const Index& index : indices_in(expr)) check(index);
    for (const Expr& read : loads_in(expr)) {
      if (!buffers.contains(read->source))
        throw InputError("buffer {} is not in scope", read->source);
      const Buffer& buffer = kernel.buffers.at(read->source);
      if (read.type() != buffer.type || read->indices.size() != buffer.shape.size())
        throw InputError("{} is accessed with another type or rank than its own", buffer.name);
    }
  }
};

void validate_operation(const Operation& operation, InScope scope) {
  for (const TileAxes* axes : {&operation.axes, &operation.reduce_axes}) {
    for (const TileAxis& own : *axes) {
      scope.check(own.axis.extent);
      scope.variables.insert(own.axis.name);
    }
  }
  scope.check(operation.domain);
  scope.check(operation.target);
  scope.check(operation.value);
  if (!operation.target->is_load() || operation.target.type() != operation.value.type() ||
      scope.kernel.buffers[operation.target->source].scope == Scope::input)
    throw InputError("a target is not a writable element of its value's type");
}

void validate_block(const Block& block, InScope scope) {
  for (const Statement& statement : block) {
    if (const auto* alloc = std::get_if<Alloc>(&statement)) {
      scope.buffers.insert(alloc->buffer);
    } else if (const auto* loop = std::get_if<For>(&statement)) {
      scope.check(loop->begin);
      scope.check(loop->end);
      InScope inner = scope;
      inner.variables.insert(loop->variable);
      validate_block(loop->body, inner);
    } else if (const auto* branch = std::get_if<If>(&statement)) {
      scope.check(branch->condition);
      validate_block(branch->then, scope);
      validate_block(branch->otherwise, scope);
    } else if (const auto* operation = std::get_if<Operation>(&statement)) {
      validate_operation(*operation, scope);
    } else if (const auto* collective = std::get_if<Collective>(&statement)) {
      for (const Expr& element : collective->elements) scope.check(element);
    }
  }
}

}  // namespace

void validate(const Kernel& kernel) {
  InScope scope{kernel, {"thread"}};
  for (const SizeParameter& size : kernel.sizes) scope.variables.insert(size.name);
  for (const Axis& axis : kernel.grid) scope.variables.insert(axis.name);
  for (BufferId id = 0; id < static_cast<BufferId>(kernel.parameter_count()); ++id)
    scope.buffers.insert(id);
  validate_block(kernel.body, scope);
}

Kernel run_passes(Kernel kernel, const std::vector<Pass<Kernel>>& passes) {
  return sunward::run_passes<Kernel>(std::move(kernel), {".tile", print_kernel, validate}, passes);
}

}  // namespace sunward::tile
