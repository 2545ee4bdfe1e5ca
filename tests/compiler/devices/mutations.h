#pragma once

// The slips that an author of kernels makes, made everywhere that they can be.

#include <algorithm>
#include <functional>
#include <optional>
#include <set>

#include "sunward/core/tile/kernel.h"

namespace sunward::mutations {

struct Mutation {
  std::string kind;  ///< index, swizzle, stage, barrier or bound
  size_t place = 0;  ///< Among the statements, outer ones first.
  tile::Statement replacement;
};

/// Replaces each atom for which `change` gives something.
inline Index with_atoms(const Index& index,
                        const std::function<std::optional<Index>(const Atom&)>& change) {
  Index sum = index.constant_term();
  for (const Index::Term& term : index.terms()) {
    Index product = term.coefficient;
    for (const auto& atom : term.factors)
      product = product * change(*atom).value_or(Index::of({1, {atom}}));
    sum = sum + product;
  }
  return sum;
}

class Finder {
 public:
  explicit Finder(tile::Kernel kernel) : kernel_(std::move(kernel)) {
    tile::for_each_statement(kernel_.body, [&](const tile::Statement& statement) {
      std::visit([&](const auto& own) { mutate(own); }, statement);
      ++place_;
    });
  }

  const std::vector<Mutation>& all() const { return found_; }

 private:
  using Replace = std::function<tile::Statement(const Expr&)>;

  void add(const std::string& kind, tile::Statement replacement) {
    found_.push_back({kind, place_, std::move(replacement)});
  }

  void mutate(const auto& /*statement*/) {}

  void mutate(const tile::For& loop) {
    if (!loop.unrolled) loops_.insert(loop.variable);
    for (const auto& [later, longer] : {std::pair(1, 0), std::pair(0, -1), std::pair(0, 1)})
      add("bound", tile::For{loop.variable, loop.begin + later, loop.end + longer, loop.unrolled,
                             loop.body});
  }

  static std::vector<Predicate> moved(const Predicate& condition) {
    std::vector<Predicate> all;
    for (const Index& chosen : condition.non_negatives()) {
      for (const int64_t shift : {-1, 1}) {
        Predicate& changed = all.emplace_back();
        for (const Index& margin : condition.non_negatives())
          changed = changed & Predicate::at_least(margin, margin == chosen ? shift : 0);
      }
    }
    return all;
  }

  void mutate(const tile::If& branch) {
    for (const Predicate& condition : moved(branch.condition))
      add("bound", tile::If{condition, branch.then, branch.otherwise});
  }

  void mutate(const tile::Collective& collective) {
    using enum tile::Collective::Kind;
    if (collective.kind <= wait) add(collective.kind == barrier ? "barrier" : "stage", tile::If{});
    tile::Collective later = collective;
    ++later.count;
    if (collective.kind == wait) add("stage", later);
    for (size_t i = 0; i < collective.elements.size(); ++i) {
      mutate_access(collective.elements[i], [&](const Expr& element) {
        tile::Collective changed = collective;
        changed.elements[i] = element;
        return changed;
      });
    }
  }

  void mutate(const tile::Operation& operation) {
    tile::Operation changed = operation;
    for (const Predicate& domain : moved(operation.domain)) {
      changed.domain = domain;
      add("bound", changed);
    }
    for (const auto axes : {&tile::Operation::axes, &tile::Operation::reduce_axes}) {
      for (size_t i = 0; i < (operation.*axes).size(); ++i) {
        changed = operation;
        Size& extent = (changed.*axes)[i].axis.extent;
        extent = extent - 1;
        add("bound", changed);
      }
    }
    mutate_access(operation.target, [&](const Expr& target) {
      changed = operation;
      changed.target = target;
      return changed;
    });
    for (const Expr& read : loads_in(operation.value)) {
      mutate_access(read, [&](const Expr& other) {
        changed = operation;
        changed.value = replace_loads(operation.value,
                                      [&](const Expr& own) { return own == read ? other : own; });
        return changed;
      });
    }
  }

  void mutate_access(const Expr& access, const Replace& replace) {
    const tile::Buffer& buffer = kernel_.buffers[access->source];
    for (size_t dim = 0; dim < access->indices.size(); ++dim) {
      if (std::ranges::count(access->indirect_dims, dim) > 0) continue;
      const Index& index = access->indices[dim];
      const auto offer = [&](const std::string& kind, const Index& other) {
        ExprNode node = *access;
        node.indices[dim] = other;
        if (!(other == index)) add(kind, replace(rebuild(std::move(node))));
      };
      offer("index", index + 1);
      offer("index", (index + 1) % buffer.shape[dim]);  // This one stays in bounds.
      for (const Index::Term& term : index.terms()) offer("index", index - Index::of(term));
      for (const Index& other : other_swizzles(index)) offer("swizzle", other);
      if (buffer.scope == tile::Scope::shared) offer("stage", next_stage(index));
    }
  }

  /// None at all, and one with too few bits of either operand.
  static Indices other_swizzles(const Index& index) {
    Indices all;
    for (const int64_t kept : {1, 4}) {
      for (const bool left : {true, false}) {
        all.push_back(with_atoms(index, [&](const Atom& atom) -> std::optional<Index> {
          if (atom.kind != Atom::Kind::exclusive_or) return std::nullopt;
          return left ? (atom.left % kept) ^ atom.right : atom.left ^ (atom.right % kept);
        }));
      }
    }
    return all;
  }

  Index next_stage(const Index& index) const {
    return with_atoms(index, [&](const Atom& atom) -> std::optional<Index> {
      const auto turns = [&](const std::string& loop) { return atom.left.uses(loop); };
      if (atom.kind != Atom::Kind::remainder || std::ranges::none_of(loops_, turns))
        return std::nullopt;
      return (atom.left + 1) % atom.right;
    });
  }

  tile::Kernel kernel_;
  size_t place_ = 0;
  std::set<std::string> loops_;
  std::vector<Mutation> found_;
};

inline tile::Kernel apply(tile::Kernel kernel, const Mutation& mutation) {
  std::vector<tile::Statement*> statements;
  tile::for_each_statement(kernel.body, [&](tile::Statement& own) { statements.push_back(&own); });
  *statements.at(mutation.place) = mutation.replacement;
  return kernel;
}

}  // namespace sunward::mutations
