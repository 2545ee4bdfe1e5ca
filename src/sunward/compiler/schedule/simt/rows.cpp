// Rows on a device. A team of `team` threads takes one row through every stage, `lanes` elements at
// a time, and a task has `threads`. What lies between stages stays in registers if each element is
// read by the thread that made it, and otherwise in shared memory if it fits. A thin contraction is
// one stage, with a row for each output.

#include <algorithm>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/schedule/nest.h"
#include "sunward/compiler/schedule/simt/families.h"
#include "sunward/compiler/schedule/simt/teams.h"
#include "sunward/compiler/schedule/tiling.h"
#include "sunward/core/base/integers.h"

namespace sunward::simt::rows {
namespace {

using tile::Block;
using tile::Scope;

constexpr int64_t kMostUnrolledTurns = 8;
/// Until it has a buffer, what stage i hands on is loaded from the source kFirstHeld - i.
constexpr SourceId kFirstHeld = -2;

/// One walk along a row, with all its axes as `place`.
struct Sweep {
  Nest nest;
  Axis place;
  Size innermost = 1;  ///< The extent of the last of those axes.

  bool reduces() const { return !nest.reduce_axes.empty(); }
};

Sweep make_sweep(Nest nest) {
  const Axes axes = nest.reduce_axes.empty() ? nest.axes : nest.reduce_axes;
  const Axis place = nest.flatten_axes(axes, "place");
  return {std::move(nest), place, axes.empty() ? 1 : axes.back().extent};
}

struct Rows {
  Axis row;
  std::vector<Sweep> sweeps;
  std::map<SourceId, Expr> held;  ///< The last element of each row that is handed on.
};

Rows thin_product(KernelBuilder& builder, const Problem& problem) {
  Nest nest = make_nest(builder, problem);
  const Expr weights = unwidened(nest.term->operands.at(1));
  Axes order = nest.axes;
  std::erase_if(order, [&](const Axis& axis) { return !uses(weights, axis.name); });
  order.insert(order.end(), nest.reduce_axes.begin(), nest.reduce_axes.end());
  nest.term = nest.term->operands[0] * widened(builder.pack(weights, order));
  const Axis row = nest.flatten_axes(Axes(nest.axes), "row");
  return {row, {make_sweep(nest)}};
}

bool is_read_later(const Group& group, TensorId id) {
  return std::ranges::any_of(group.stages, [&](const Stage& stage) {
    return std::ranges::count(stage.node.inputs(), id) > 0;
  });
}

/// Adds the stage's sweep and, if its result is both handed on and an output, one that writes it.
void add_stage(Rows& rows, KernelBuilder& builder, const Problem& problem, const Stage& stage) {
  const auto sweep_of = [&](const Stage& own) {
    return make_sweep(make_nest(builder, problem, own, rows.row.index()));
  };
  const TensorId id = stage.node.output;
  if (!is_read_later(problem.group, id)) {
    rows.sweeps.push_back(sweep_of(stage));
    return;
  }
  const Tensor& tensor = problem.plan.graph.tensor(id);
  Layout inner = problem.plan.layouts[id];
  for (const size_t dim : stage.row_dims) std::erase(inner.order, dim);
  const auto source = static_cast<SourceId>(kFirstHeld - std::ssize(rows.held));
  const auto held = [source, type = tensor.type](const Index& place) {
    return load(source, type, {place});
  };
  rows.held[source] = held(largest(product(inner.arrange(tensor.shape))) - 1);

  std::optional<Sweep> write;
  if (std::ranges::count(problem.group.outputs, id) > 0) {
    // Taking the place as its value keeps that in step with the target as axes are merged.
    const Index place = inner.offset(indices_of(stage.node.axes), tensor.shape);
    write = sweep_of({{id, stage.node.axes, index_value(place), Map{}}, stage.row_dims});
    Expr& term = write->nest.term;
    term = held(term->indices.empty() ? 0 : term->indices[0]);
  }
  builder.place(
      id, [=, shape = tensor.shape](const Indices& at) { return held(inner.offset(at, shape)); });
  rows.sweeps.push_back(sweep_of(stage));
  if (write) rows.sweeps.push_back(*write);
}

Rows make_rows(KernelBuilder& builder, const Problem& problem) {
  if (problem.group.family != Family::row) return thin_product(builder, problem);
  Rows rows{{"row", product(extents_of(problem.group.stages[0].node.axes))}};
  for (const Stage& stage : problem.group.stages) add_stage(rows, builder, problem, stage);
  return rows;
}

class RowKernel {
 public:
  RowKernel(const Problem& problem, const Schedule& schedule)
      : builder_(problem),
        rows_(make_rows(builder_, problem)),
        threads_(schedule["threads"]),
        lanes_(schedule["lanes"]),
        teams_(rows_.row.extent, schedule["team"], threads_),
        // Joins need some of it too.
        shared_bytes_(problem.hardware.device->shared_bytes - (16 * threads_)) {}

  ScheduledKernel build() {
    Block body;
    for (const auto& [source, last] : rows_.held) allocate(body, last);
    for (const Sweep& sweep : rows_.sweeps) append(body, walk(sweep));
    if (teams_.size == 1) body = only_if(teams_.has_item, std::move(body));
    return finish(builder_, {teams_.task}, threads_, std::move(body));
  }

 private:
  struct Home {
    tile::BufferId buffer = 0;
    Scope scope = Scope::registers;
    bool is_single = false;  ///< Every thread of the team has the one element.
  };

  int64_t lanes_of(const Sweep& sweep) const { return dividing_lanes(sweep.innermost, lanes_); }
  Size turns_of(const Sweep& sweep) const {
    return ceil_quotient(sweep.place.extent / lanes_of(sweep), teams_.size);
  }
  bool unrolls(const Sweep& sweep) const { return largest(turns_of(sweep)) <= kMostUnrolledTurns; }

  /// The sweep that makes this row, if every access is to the thread's own current elements.
  const Sweep* private_maker(SourceId source) const {
    const Sweep& maker = *std::ranges::find(
        rows_.sweeps, source, [](const Sweep& sweep) { return sweep.nest.target->source; });
    for (const Sweep& sweep : rows_.sweeps) {
      for (const Expr& expr : {sweep.nest.term, sweep.nest.target}) {
        for (const Expr& read : loads_in(expr)) {
          const bool is_own = read->indices[0] == sweep.place.index() && unrolls(sweep) &&
                              sweep.place == maker.place && lanes_of(sweep) == lanes_of(maker);
          if (read->source == source && !is_own) return nullptr;
        }
      }
    }
    return &maker;
  }

  void allocate(Block& body, const Expr& last) {
    const int64_t length = last->indices[0].value() + 1;
    Home& home = homes_[last->source];
    Shape shape{1};
    home.is_single = length == 1;
    if (const Sweep* maker = home.is_single ? nullptr : private_maker(last->source)) {
      shape = {largest(turns_of(*maker)), lanes_of(*maker)};
    } else if (!home.is_single) {
      shape = {teams_.per_task, round_up(length, tile::kDeviceAlignment)};
      const int64_t bytes = product(shape).value() * size_of(last.type());
      home.scope = bytes <= shared_bytes_ ? Scope::shared : Scope::local;
      if (home.scope == Scope::shared) shared_bytes_ -= bytes;
    }
    home.buffer = builder_.allocate(body, "stage", last.type(), shape, home.scope);
  }

  Expr at_home(const Expr& expr, const Indices& own) const {
    return replace_loads(expr, [&](const Expr& read) {
      if (read->source > kFirstHeld) return read;
      const Home& home = homes_.at(read->source);
      Indices at = home.scope == Scope::registers ? own : Indices{teams_.team, read->indices[0]};
      return load(home.buffer, read.type(), home.is_single ? Indices{0} : at, read->guard);
    });
  }

  Block walk(const Sweep& sweep) {
    const Axis lane{"n", lanes_of(sweep)};
    const Size turns = turns_of(sweep);
    const Axis turn{"turn", unrolls(sweep) ? largest(turns) : turns};
    const bool is_single = !sweep.reduces() && largest(sweep.place.extent) == 1;
    const Index piece = is_single ? 0 : (turn.index() * teams_.size) + teams_.member;
    Nest nest = sweep.nest.substitute(
        {{sweep.place.name, (piece * lane.extent) + lane.index()}, {rows_.row.name, teams_.item}});
    const SourceId destination = nest.target->source;
    for (Expr* expr : {&nest.term, &nest.target})
      *expr = at_home(*expr, {turn.index(), lane.index()});
    const bool is_output = destination > kFirstHeld;
    const Predicate writes = is_output ? teams_.has_item : Predicate();
    const Predicate writes_single =
        is_output ? writes & Predicate::below(teams_.member, 1) : writes;
    if (is_single) return only_if(writes_single, {tile::store(nest.target, nest.term)});

    const auto each_turn = [&](const tile::Operation& operation) {
      const Block body =
          only_if(Predicate::below(piece, sweep.place.extent / lane.extent), {operation});
      return unrolls(sweep) ? unrolled(turn, body)
                            : Block{tile::For{turn.name, 0, turns, false, body}};
    };
    if (!sweep.reduces()) {
      Block block = only_if(
          writes,
          each_turn({.axes = vectorised({lane}), .target = nest.target, .value = nest.term}));
      if (!is_output && homes_.at(destination).scope != Scope::registers && teams_.size > 1)
        block.emplace_back(barrier());
      return block;
    }
    Block block;
    const RegisterTile partial(builder_, block, 1, lane.extent.value(), nest.identity());
    const Expr total = builder_.at(
        builder_.allocate(block, "total", nest.term.type(), {1}, Scope::registers), {0});
    append(block, each_turn(partial.reduce(nest.reducer, {},
                                           guarded(nest.domain, nest.term, nest.identity()))));
    append(block, {tile::store(total, nest.identity()),
                   tile::Operation{.reduce_axes = {{lane, tile::Mode::unrolled}},
                                   .reducer = nest.reducer,
                                   .target = total,
                                   .value = partial.element}});
    if (teams_.size > 1) block.emplace_back(join(nest.reducer, total, teams_.size));
    append(block, only_if(writes_single, {tile::store(nest.target, nest.result(total))}));
    return block;
  }

  KernelBuilder builder_;
  Rows rows_;
  int64_t threads_;
  int64_t lanes_;
  Teams teams_;
  int64_t shared_bytes_;  ///< That are left.
  std::map<SourceId, Home> homes_;
};

Schedule initial(const Problem& problem) {
  const DeviceLimits& device = *problem.hardware.device;
  KernelBuilder builder(problem);
  const Rows rows = make_rows(builder, problem);
  const Sweep& first = rows.sweeps[0];
  const int64_t lanes = natural_lanes(problem.hardware, {first.nest.term}, first.place);
  const int64_t pieces = largest(first.place.extent) / dividing_lanes(first.innermost, lanes);
  const int64_t count = largest(rows.row.extent);
  // Each thread takes a few vectors, or fewer if that leaves the device idle.
  const int64_t turns = std::clamp<int64_t>(count * pieces / wanted_threads(device), 1, 4);
  const int64_t team = device.is_cpu ? 1
                                     : std::min({power_above(ceil_div(pieces, turns)),
                                                 power_below(device.most_threads), int64_t{512}});
  return {{{"threads", std::max(task_threads(device, count * team), team)},
           {"team", team},
           {"lanes", lanes}}};
}

std::vector<Schedule> vary(const Problem& problem, const Schedule& current) {
  std::vector<Schedule> found =
      halve_and_double(current, {"team", "lanes", "threads"}, [](auto&) { return true; });
  for (Schedule& next : found) next = next.with("threads", std::max(next["threads"], next["team"]));
  std::erase_if(found, [&](const Schedule& next) {
    return !allows_threads(*problem.hardware.device, next["threads"]) || next["lanes"] > 16;
  });
  return found;
}

ScheduledKernel build(const Problem& problem, const Schedule& schedule) {
  return RowKernel(problem, schedule).build();
}

}  // namespace

FamilySchedules schedules() { return {initial, vary, build}; }

}  // namespace sunward::simt::rows
