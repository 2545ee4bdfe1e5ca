#include "sunward/compiler/lower/strip_mine.h"

#include <algorithm>
#include <utility>

#include "sunward/compiler/lower/load_ahead.h"
#include "sunward/compiler/lower/loops.h"
#include "sunward/compiler/lower/lower.h"
#include "sunward/compiler/lower/register_life.h"
#include "sunward/core/tile/validate.h"

namespace sunward::tile {
namespace {

constexpr int64_t kVectorRegisters = 32;
/// The vectors that exp or erf needs beside its operand.
constexpr int64_t kFunctionTemporaries = 4;
/// Neighbouring stretches up to this long share one strip, and its masks.
constexpr int64_t kShortStretch = 3;

std::string strip_name(int64_t lmul) { return "lane_m" + std::to_string(lmul); }

/// Replaces each operation, at any depth, by what `change` makes of it.
Block replace_operations(Block block, const std::function<Block(Operation)>& change) {
  Block result;
  for (Statement& statement : block) {
    if (auto* operation = std::get_if<Operation>(&statement)) {
      append(result, change(std::move(*operation)));
      continue;
    }
    if (auto* loop = std::get_if<For>(&statement)) {
      loop->body = replace_operations(std::move(loop->body), change);
    } else if (auto* branch = std::get_if<If>(&statement)) {
      branch->then = replace_operations(std::move(branch->then), change);
      branch->otherwise = replace_operations(std::move(branch->otherwise), change);
    }
    result.push_back(std::move(statement));
  }
  return result;
}

Expr joined_value(const Operation& operation, const Expr& term) {
  return operation.reducer ? apply(combiner_of(*operation.reducer), operation.target, term) : term;
}

TileAxes all_loops(const Operation& operation) {
  TileAxes loops = operation.reduce_axes;
  loops.insert(loops.end(), operation.axes.begin(), operation.axes.end());
  return loops;
}

Block scalar_loops(const Operation& operation) {
  return nest_loops(all_loops(operation), operation.domain, operation.prefetches,
                    {store(operation.target, joined_value(operation, operation.value))});
}

int64_t spare_vectors(int64_t lmul, int64_t held) {
  // Of only four groups, the compiler needs one to move an accumulator through.
  return (kVectorRegisters / lmul) - held - (lmul == 8 ? 1 : 0);
}

/// For a strip of one lane, such as a border.
For as_scalar_loop(For strip) {
  strip.variable = "lane";
  strip.body = replace_operations(std::move(strip.body), scalar_loops);
  return strip;
}

/// The stretches along `lane` in which no guard changes, by their ends.
std::vector<Size> stretch_ends(const Block& body, const Axis& lane) {
  if (!lane.extent.is_constant()) return {lane.extent};
  std::vector<Expr> values;
  for (const Operation& operation : operations_in(body)) values.push_back(operation.value);
  std::vector<Size> ends;
  int64_t start = 0;
  bool after_short = false;
  for (const int64_t end : breakpoints(values, lane)) {
    if (end == 0) continue;
    const bool is_short = end - std::exchange(start, end) <= kShortStretch;
    if (std::exchange(after_short, is_short) && is_short) ends.pop_back();
    ends.emplace_back(end);
  }
  return ends;
}

class StripMiner {
 public:
  StripMiner(Kernel& kernel, int64_t expected_lanes)
      : kernel_(kernel), expected_lanes_(expected_lanes) {}

  Block expand(Block block) {
    Block result;
    for (size_t i = 0; i < block.size(); ++i) {
      if (allocates_vectors(kernel_, block[i])) {
        const auto life = std::span(block).subspan(i);
        const Block statements(life.begin(), life.begin() + life_length(kernel_, life));
        if (const auto columns = independent_columns(kernel_, statements)) {
          append(result, across_lanes(statements, *columns));
          i += statements.size() - 1;
          continue;
        }
        // In memory, the tile can pass between operations on lanes and scalar ones.
        kernel_.buffers[std::get<Alloc>(block[i]).buffer].scope = Scope::local;
      }
      append(result, expand(std::move(block[i])));
    }
    return result;
  }

 private:
  Block expand(Statement statement) {
    if (const auto* operation = std::get_if<Operation>(&statement)) return expand(*operation);
    if (auto* loop = std::get_if<For>(&statement)) loop->body = expand(std::move(loop->body));
    if (auto* branch = std::get_if<If>(&statement)) {
      branch->then = expand(std::move(branch->then));
      branch->otherwise = expand(std::move(branch->otherwise));
    }
    return {std::move(statement)};
  }

  Block expand(const Operation& operation) {
    const TileAxes loops = all_loops(operation);
    const Axis* lane = vector_axis(loops);
    if (lane == nullptr || largest(lane->extent) <= 1 ||
        !runs_on_lanes(kernel_, operation, *lane)) {
      return scalar_loops(operation);
    }
    const bool reduces_lanes = vector_axis(operation.reduce_axes) != nullptr;
    if (operation.reducer && !reduces_lanes) return through_registers(operation, *lane);

    Operation inner = operation;
    inner.axes = reduces_lanes ? TileAxes{} : TileAxes{{*lane, Mode::vector}};
    inner.prefetches.clear();
    Predicate outer_domain;
    if (!reduces_lanes) {
      outer_domain = operation.domain;
      inner.domain = take_conditions(outer_domain, lane->name);
    }
    return nest_loops(without_vector(operation.axes), outer_domain, {},
                      across_lanes({inner}, lane->extent));
  }

  /// A reduction into memory keeps its unrolled rows in registers while it runs.
  Block through_registers(Operation operation, const Axis& lane) {
    TileAxes outer;
    TileAxes held;
    Shape shape;
    Indices position;
    for (const TileAxis& own : without_vector(operation.axes)) {
      (own.mode == Mode::unrolled ? held : outer).push_back(own);
    }
    held.push_back({lane, Mode::vector});
    for (const TileAxis& own : held) {
      shape.emplace_back(largest(own.axis.extent));
      position.push_back(own.axis.index());
    }
    const auto buffer = static_cast<BufferId>(kernel_.buffers.size());
    kernel_.buffers.push_back(
        {"held" + std::to_string(buffer), DType::f32, shape, Scope::registers});
    const Expr in_memory = std::exchange(operation.target, load(buffer, DType::f32, position));
    operation.axes = held;
    const Block life{
        Alloc{buffer}, Operation{.axes = held, .target = operation.target, .value = in_memory},
        operation, Operation{.axes = held, .target = in_memory, .value = operation.target}};
    return nest_loops(outer, {}, {}, across_lanes(life, lane.extent));
  }

  /// Makes strips of statements whose operations all have a vector axis.
  Block across_lanes(Block statements, const Size& columns) {
    const Axis lane{"lane", largest(columns)};
    int64_t held = 0;
    std::set<BufferId> vectors;
    for_each_statement(statements, [&](Statement& statement) {
      if (!allocates_vectors(kernel_, statement)) return;
      const BufferId buffer = *vectors.insert(std::get<Alloc>(statement).buffer).first;
      kernel_.buffers[buffer].shape.back() = 1;
      held += product(kernel_.buffers[buffer].shape).value();
    });
    Block body = replace_operations(std::move(statements), [&](Operation operation) {
      return in_one_lane(std::move(operation), lane, columns, vectors);
    });
    body = unroll({.body = std::move(body)}).body;

    Block strips;
    Size start = 0;
    for (const Size& end : stretch_ends(body, {lane.name, columns})) {
      const Size length = end - start;
      const int64_t lmul = choose_lmul(body, held, largest(length));
      For strip{strip_name(lmul), 0, length};
      strip.body = substitute(body, {{lane.name, start + strip.index()}});
      if (largest(length) > 1) {
        strip.body =
            load_ahead(kernel_, std::move(strip.body), strip.variable, spare_vectors(lmul, held));
      } else {
        strip = as_scalar_loop(std::move(strip));
      }
      strips.emplace_back(std::move(strip));
      start = end;
    }
    return strips;
  }

  /// What `lane`, one of `columns`, does of the operation.
  static Block in_one_lane(Operation operation, const Axis& lane, const Size& columns,
                           const std::set<BufferId>& vectors) {
    const TileAxes loops = all_loops(operation);
    const Axis own = *vector_axis(loops);
    const Substitution renamed{{own.name, lane.index()}};
    Predicate active = take_conditions(operation.domain, own.name).substitute(renamed);
    if (own.extent != columns) active = active & Predicate::below(lane.index(), own.extent);
    operation = map_expressions(std::move(operation), [&](const Expr& expr) {
      return replace_loads(substitute(expr, renamed), [&](const Expr& read) {
        if (!vectors.contains(read->source)) return read;
        Indices row = read->indices;
        row.back() = 0;
        return load(read->source, read.type(), row);
      });
    });

    Operation step = store(operation.target, operation.value);
    const bool to_memory = uses(operation.target, lane.name);
    const Expr unchanged = operation.reducer ? reduction_identity(operation)
                           : to_memory       ? Expr()
                                             : operation.target;
    step.value = joined_value(operation, guarded(active, operation.value, unchanged));
    if (to_memory) {
      step.value = operation.reducer ? guarded(active, step.value, Expr()) : step.value;
      step.domain = active;
    }
    return nest_loops(without_vector(loops), operation.domain, {}, {step});
  }

  int64_t choose_lmul(const Block& body, int64_t held, int64_t length) const {
    int64_t needed = held + 1;
    for (const Operation& operation : operations_in(body)) {
      for (const Expr& part : post_order(operation.value)) {
        if (part->kind == ExprNode::Kind::apply && info(part->op).cost == CostClass::transcendental)
          needed = held + 1 + kFunctionTemporaries;
      }
    }
    int64_t lmul = kernel_.lmul;
    while (lmul > 1 && (needed * lmul > kVectorRegisters || length <= lmul / 2 * expected_lanes_)) {
      lmul /= 2;
    }
    return lmul;
  }

  Kernel& kernel_;
  int64_t expected_lanes_;
};

}  // namespace

Kernel strip_mine(Kernel kernel, int64_t expected_lanes) {
  const auto make_strips = [=](Kernel own) {
    own.body = StripMiner(own, expected_lanes).expand(std::move(own.body));
    return own;
  };
  return run_passes(std::move(kernel), {{"strip_mine", make_strips}, {"unroll", unroll}});
}

std::optional<int64_t> lmul_of(const For& loop) {
  for (const int64_t lmul : {1, 2, 4, 8}) {
    if (loop.variable == strip_name(lmul)) return lmul;
  }
  return std::nullopt;
}

}  // namespace sunward::tile
