#include "sunward/core/graph/ops/control.h"

#include <algorithm>
#include <set>

#include "sunward/core/graph/ops/counts.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::ops {
namespace {

using Kind = Control::Kind;

/// Sizes that are not the same on all ways to a point: a value's place, and its dimension.
using Varying = std::set<std::pair<size_t, size_t>>;

/// The value in memory of its own, which a control can read and no copy overwrites.
TensorId for_control(Builder& b, TensorId x) {
  const std::vector<Node>& nodes = b.graph().nodes;
  const auto node = std::ranges::lower_bound(nodes, x, {}, &Node::output);
  const bool suits = node != nodes.end() && node->output == x && node->reduce() == nullptr &&
                     b.graph().tensor(x).stage == b.graph().flow.size();
  return suits ? x : b.map(b.shape(x), [&](const Indices& at) { return b.at(x, at); });
}

TensorId as_condition(Builder& b, TensorId x) {
  expect_shape(b, "a branch or a loop", "a condition", {product(b.shape(x))}, {1});
  return full(b, {}, cast(b.at(x, Indices(b.shape(x).size())), DType::boolean));
}

/// The variables that take some values past a control, with one more for each size that varies.
class Passage {
 public:
  Passage(Builder& b, Varying varying) : b_(&b), varying_(std::move(varying)) {}

  /// Adds to `found` the sizes in which the values differ from those that were sent first.
  void note_differences(const Tensors& values, Varying& found) const {
    if (values.size() != shapes_.size())
      throw InputError("expected {} results, found {}", shapes_.size(), values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      const Shape shape = b_->shape(values[i]);
      if (shape.size() != shapes_[i].size() || b_->type(values[i]) != b_->type(variables_[i])) {
        throw InputError(
            "result {} is {}{} or {}{}, as the data decides; its type and rank must be fixed", i,
            name_of(b_->type(variables_[i])), text_of(*b_, shapes_[i]),
            name_of(b_->type(values[i])), text_of(*b_, shape));
      }
      for (size_t dim = 0; dim < shape.size(); ++dim) {
        if (shape[dim] != shapes_[i][dim]) found.emplace(i, dim);
      }
    }
  }

  /// With `also`, more copies that happen at the same time.
  void send(const Tensors& values, std::vector<Control> also = {}) {
    Tensors sources;
    for (const TensorId value : values) sources.push_back(for_control(*b_, value));
    for (const auto& [i, dim] : varying_) {
      const Size size = b_->shape(values[i])[dim];
      sources.push_back(full(*b_, {}, index_value(size)));
      Range& all = ranges_.try_emplace({i, dim}, size.range()).first->second;
      all = {std::min(all.min, size.range().min), std::max(all.max, size.range().max)};
    }
    for (size_t i = variables_.size(); i < sources.size(); ++i) {
      variables_.push_back(b_->variable(b_->type(sources[i])));
      if (i < values.size()) shapes_.push_back(b_->shape(values[i]));
    }
    for (size_t i = 0; i < sources.size(); ++i)
      b_->control({Kind::copy, sources[i], variables_[i]});
    for (Control& control : also) b_->control(std::move(control));
  }

  /// In a loop, later turns may make a size anything.
  Tensors receive(bool is_in_loop) {
    std::vector<Shape> shapes = shapes_;
    size_t next = shapes.size();
    for (const auto& [place, range] : ranges_) {
      b_->declare_variable(variables_[next], {});
      const Expr size = b_->at(variables_[next++], {});
      shapes[place.first][place.second] =
          is_in_loop ? measure(*b_, size, 0, std::nullopt)
                     : measure(*b_, size, std::max<int64_t>(range.min, 0), range.max);
    }
    for (size_t i = 0; i < shapes.size(); ++i) b_->declare_variable(variables_[i], shapes[i]);
    return {variables_.begin(), variables_.begin() + std::ssize(shapes)};
  }

  /// The same values after their loop.
  Passage renamed() const {
    Passage after = *this;
    for (TensorId& id : after.variables_) {
      const TensorId old = std::exchange(id, b_->variable(b_->type(id)));
      b_->control({Kind::rename, old, id});
    }
    return after;
  }

  TensorId variable(size_t i) const { return variables_.at(i); }

 private:
  Builder* b_;
  Varying varying_;
  Tensors variables_;
  std::vector<Shape> shapes_;  ///< Of the first values.
  std::map<std::pair<size_t, size_t>, Range> ranges_;
};

/// Builds something again and again, until a try finds no more sizes that vary.
template <class Try>
auto until_settled(Builder& b, const Try& build) {
  const Builder::Mark start = b.mark();
  for (Varying varying;; b.roll_back(start)) {
    if (auto result = build(varying)) return *std::move(result);
  }
}

/// One side of a branch, which cannot run with the shapes that it is given.
struct DeadSide {
  bool side = false;
  std::string message;
};

Tensors both_sides(Builder& b, TensorId condition, const std::function<Tensors(bool)>& side) {
  return until_settled(b, [&](Varying& varying) -> std::optional<Tensors> {
    const size_t known = varying.size();
    Passage results(b, varying);
    b.control({Kind::branch, condition});
    results.send(side(true));
    b.control({Kind::otherwise});
    const Tensors others = side(false);
    results.note_differences(others, varying);
    if (varying.size() > known) return std::nullopt;
    results.send(others);
    b.control({Kind::end});
    return results.receive(false);
  });
}

Turn unrolled(Builder& b, Tensors carried, int64_t turns, const LoopBody& body) {
  std::vector<Tensors> parts;
  for (int64_t turn = 0; turn < turns; ++turn) {
    const Turn next = body(turn, carried);
    carried = next.carried;
    parts.resize(next.collected.size());
    for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(next.collected[i]);
  }
  Turn whole{carried};
  for (const Tensors& own : parts) whole.collected.push_back(stack(b, own));
  return whole;
}

/// One try at a loop. With a condition, it also carries that and the number of turns taken.
class LoopBuilder {
 public:
  LoopBuilder(Builder& b, std::optional<Size> turns, std::optional<TensorId> goes_on,
              Varying& varying)
      : b_(b), turns_(std::move(turns)), goes_on_(goes_on), varying_(varying), state_(b, varying) {}

  std::optional<Turn> build(const Tensors& carried, const LoopBody& body) {
    const size_t known = varying_.size();
    state_.send(with_progress(carried, goes_on_, 0));
    begin(carried.size());
    Tensors inside = state_.receive(true);
    inside.resize(carried.size());
    const Turn turn = body(turn_, inside);
    const Tensors next = with_progress(turn.carried, turn.goes_on, turn_ + 1);
    state_.note_differences(next, varying_);
    if (varying_.size() > known) return std::nullopt;
    std::vector<Control> writes;
    for (const TensorId row : turn.collected) writes.push_back(collect(row));
    state_.send(next, writes);
    b_.control({Kind::end});
    return results(carried.size(), writes);
  }

 private:
  Tensors with_progress(Tensors values, std::optional<TensorId> goes_on, const Index& taken) {
    if (!goes_on_) return values;
    values.push_back(as_condition(b_, goes_on.value()));
    values.push_back(full(b_, {}, index_value(taken)));
    return values;
  }

  void begin(size_t carried) {
    // Exporters write a huge number for "until the condition fails".
    constexpr int64_t kMostMeant = 1 << 24;
    const bool is_limited = turns_ && (!goes_on_ || largest(*turns_) <= kMostMeant);
    first_inner_symbol_ = b_.graph().symbols.size();
    turn_ = b_.count_symbol(0, is_limited ? std::optional(largest(*turns_) - 1) : std::nullopt);
    rows_ = is_limited ? min(max(*turns_, 0), largest(turn_) + 1) : Size(largest(turn_) + 1);
    b_.control({.kind = Kind::loop,
                .source = goes_on_ ? std::optional(state_.variable(carried)) : std::nullopt,
                .count = turn_,
                .turns = turns_});
  }

  /// Writes a row of a variable, which nothing fills before: only written rows are read.
  Control collect(TensorId row) {
    const std::vector<SizeSymbol>& symbols = b_.graph().symbols;
    for (size_t i = first_inner_symbol_; i < symbols.size(); ++i) {
      const auto uses_it = [&](const Size& size) { return size.uses(symbols[i].variable); };
      if (std::ranges::any_of(b_.shape(row), uses_it))
        throw InputError("what a loop collects must have the same shape in every turn");
    }
    const TensorId all = b_.variable(b_.type(row));
    b_.declare_variable(all, joined({rows_}, b_.shape(row)));
    const auto position = [&](const Indices& at) {
      std::vector<Expr> place{index_value(turn_)};
      for (const Index& index : at) place.push_back(index_value(index));
      return place;
    };
    return {Kind::copy, scatter(b_, all, row, std::nullopt, position, true), all};
  }

  Turn results(size_t carried, const std::vector<Control>& writes) {
    Turn whole;
    for (const Control& write : writes) {
      const TensorId all = whole.collected.emplace_back(b_.variable(b_.type(*write.variable)));
      b_.control({Kind::rename, write.variable, all});
      b_.declare_variable(all, b_.shape(*write.variable));
    }
    whole.carried = state_.renamed().receive(true);
    if (goes_on_ && !writes.empty()) {
      const Size taken = measure(b_, b_.at(whole.carried.back(), {}), 0, largest(rows_));
      for (TensorId& all : whole.collected) all = slice(b_, all, {{0, 0, min(taken, rows_)}});
    }
    whole.carried.resize(carried);
    return whole;
  }

  Builder& b_;
  std::optional<Size> turns_;
  std::optional<TensorId> goes_on_;
  Varying& varying_;
  Passage state_;
  Size turn_;
  Size rows_;  ///< The room for what it collects.
  size_t first_inner_symbol_ = 0;
};

}  // namespace

Tensors branch(Builder& b, TensorId condition, const std::function<Tensors()>& if_true,
               const std::function<Tensors()>& if_false) {
  const TensorId holds = as_condition(b, condition);
  const Builder::Mark start = b.mark();
  try {
    return both_sides(b, holds, [&](bool side) {
      try {
        return side ? if_true() : if_false();
      } catch (const ShapeError& error) {
        throw DeadSide{side, error.what()};  // NOLINT(hicpp-exception-baseclass): caught below.
      }
    });
  } catch (const DeadSide& dead) {
    b.roll_back(start);
    const Expr taken = b.at(holds, {});
    b.require(full(b, {}, dead.side ? apply(Op::bit_not, taken) : taken),
              "they take a branch that does not fit their shapes: " + dead.message);
    return dead.side ? if_false() : if_true();
  }
}

Turn loop(Builder& b, const Tensors& carried, const std::optional<Size>& turns,
          std::optional<TensorId> goes_on, const LoopBody& body) {
  if (!goes_on && turns.value().is_constant() && turns->value() > 0 &&
      turns->value() <= b.options().most_unrolled)
    return unrolled(b, carried, turns->value(), body);
  return until_settled(b, [&](Varying& varying) {
    return LoopBuilder(b, turns, goes_on, varying).build(carried, body);
  });
}

TensorId row_of_turn(Builder& b, TensorId x, const Index& turn) {
  const Shape shape = expect_min_rank(b, "a loop", x, 1);
  // The prover sees only the ranges, in which a turn may be past the rows.
  if (shape[0].range().min >= 1) return unstack(b, x, min(turn, shape[0] - 1));
  return b.map(part(shape, 1), [&](const Indices& at) {
    return b.graph().at(x, joined({turn}, at), Predicate::below(turn, shape[0]));
  });
}

}  // namespace sunward::ops
