#include <algorithm>
#include <numeric>
#include <set>

#include "sunward/compiler/lower/loops.h"
#include "sunward/compiler/lower/lower.h"

namespace sunward::tile {
namespace {

constexpr int64_t kStreams = 4;
/// Streams that lie closer share a page, and so a prefetcher.
constexpr int64_t kShortestStream = 512;

/// A map over whole cache lines, by rows and columns.
struct LineMap {
  Operation map;
  Axis row;
  Axis column;

  int64_t row_streams() const { return std::gcd(row.extent.value(), kStreams); }
  int64_t column_streams() const { return kStreams / row_streams(); }
  bool has_long_streams() const {
    const int64_t rows = column_streams() == 1 ? row.extent.value() / kStreams : 1;
    return rows * column.extent.value() / column_streams() >= kShortestStream;
  }
};

/// Vectorising gives the other kinds their own code for each stretch or phase of the axis.
bool is_uniform(const Expr& value, const Axis& lane) {
  const auto is_steady = [&](const Index& index) { return index.stride_of(lane.name).has_value(); };
  return breakpoints({value}, lane).size() == 2 &&
         std::ranges::all_of(loads_in(value), [&](const Expr& read) {
           return std::ranges::all_of(read->indices, is_steady);
         });
}

/// A map along one vector axis, by itself or alone in a loop, if streams can share it evenly.
std::optional<LineMap> as_line_map(const Statement& statement) {
  const auto* loop = std::get_if<For>(&statement);
  const auto* map = std::get_if<Operation>(
      loop != nullptr && loop->body.size() == 1 ? loop->body.data() : &statement);
  if (map == nullptr || map->reducer || !map->domain.always() || map->axes.size() != 1 ||
      map->axes[0].mode != Mode::vector) {
    return std::nullopt;
  }
  const Axis& lane = map->axes[0].axis;
  LineMap lines{
      {}, {"$row", loop != nullptr ? loop->end - loop->begin : 1}, {"$column", lane.extent}};
  if (!lines.row.extent.is_constant() || lines.row.extent.value() < 1 ||
      !lane.extent.is_constant() || lane.extent % (kLine * lines.column_streams()) != 0 ||
      !is_uniform(map->value, lane)) {
    return std::nullopt;
  }
  Substitution position{{lane.name, lines.column.index()}};
  if (loop != nullptr) position[loop->variable] = loop->begin + lines.row.index();
  lines.map = map_expressions(*map, [&](const Expr& expr) { return substitute(expr, position); });
  return lines;
}

std::set<BufferId> buffers_read(const Operation& map) {
  std::set<BufferId> buffers;
  for (const Expr& read : loads_in(map.value)) buffers.insert(read->source);
  return buffers;
}

/// Whether a statement allocates or may write one of these.
bool changes_any(Block block, const std::set<BufferId>& buffers) {
  bool changes = false;
  for_each_statement(block, [&](Statement& statement) {
    if (const auto* own = std::get_if<Operation>(&statement))
      changes |= buffers.contains(own->target->source);
    if (const auto* own = std::get_if<Alloc>(&statement)) changes |= buffers.contains(own->buffer);
    if (const auto* own = std::get_if<Sort>(&statement)) changes |= buffers.contains(own->order);
  });
  return changes;
}

/// The loops that take a piece of a map in each turn.
struct Turns {
  TileAxes loops;
  TileAxes piece;
  Substitution position;

  /// A cache line of each stream.
  static Turns in_streams(const LineMap& lines) {
    const int64_t across = lines.column_streams();
    const Axis stream{"stream", kStreams};
    const Axis row{"turn_row", lines.row.extent / lines.row_streams()};
    const Axis line{"turn_line", lines.column.extent / (kLine * across)};
    const Axis lane{"turn_lane", kLine};
    return {{{row, Mode::serial}, {line, Mode::serial}},
            {{stream, Mode::unrolled}, {lane, Mode::vector}},
            {{lines.row.name, (stream.index() / across * row.extent) + row.index()},
             {lines.column.name,
              (((stream.index() % across * line.extent) + line.index()) * kLine) + lane.index()}}};
  }

  /// Two neighbouring lines, or one.
  static Turns in_order(const LineMap& lines) {
    const Axis row{"turn_row", lines.row.extent};
    const Axis lane{"turn_lane", std::gcd(lines.column.extent.value(), 2 * kLine)};
    const Axis line{"turn_line", lines.column.extent / lane.extent};
    return {{{row, Mode::serial}, {line, Mode::serial}},
            {{lane, Mode::vector}},
            {{lines.row.name, row.index()},
             {lines.column.name, (line.index() * lane.extent) + lane.index()}}};
  }

  Operation one(const Operation& map) const {
    Operation part =
        map_expressions(map, [&](const Expr& expr) { return substitute(expr, position); });
    part.axes = piece;
    return part;
  }

  Block each(Block body) const { return nest_loops(loops, {}, {}, std::move(body)); }
  Block whole(const Operation& map) const { return each({one(map)}); }
};

class Interleaver {
 public:
  Interleaver(const Kernel& kernel, bool has_streams)
      : kernel_(kernel), has_streams_(has_streams) {}

  Block run() const {
    return replace_statements(kernel_.body, [&](const Statement& statement) {
      const auto out = has_streams_ ? as_output(statement) : std::nullopt;
      if (out && out->has_long_streams())
        return std::optional(Turns::in_streams(*out).whole(out->map));
      const auto* loop = std::get_if<For>(&statement);
      return loop != nullptr && !loop->body.empty() ? with_late_output(*loop) : std::nullopt;
    });
  }

 private:
  /// Whether each point has its own element, so that their order cannot matter.
  bool writes_apart(const LineMap& lines) const {
    const Expr& target = lines.map.target;
    const Index offset = flatten(target->indices, kernel_.buffers[target->source].shape);
    return target->operands.empty() && offset.stride_of(lines.column.name) == 1 &&
           (lines.row.extent == 1 ||
            offset.stride_of(lines.row.name) >= lines.column.extent.value());
  }

  std::optional<LineMap> as_output(const Statement& statement) const {
    std::optional<LineMap> lines = as_line_map(statement);
    const bool suits =
        lines && kernel_.buffers[lines->map.target->source].is_streamed && writes_apart(*lines);
    return suits ? lines : std::nullopt;
  }

  /// Whether `slow` computes, with a function, just the elements that `out` reads of its target.
  bool feeds(const LineMap& slow, const LineMap& out, const std::string& variable) const {
    const Expr& made = slow.map.target;
    const auto is_in_place = [&](const Expr& read) {
      return read->source != made->source || read == made;
    };
    return slow.row == out.row && slow.column == out.column && writes_apart(slow) &&
           kernel_.buffers[made->source].scope == Scope::local && !uses(made, variable) &&
           !slow_steps(slow.map.value).empty() && !buffers_read(slow.map).contains(made->source) &&
           std::ranges::all_of(loads_in(out.map.value), is_in_place);
  }

  std::optional<Block> with_late_output(const For& loop) const {
    const std::optional<LineMap> out = as_output(loop.body.back());
    if (!out || loop.unrolled) return std::nullopt;
    const std::set<BufferId> read = buffers_read(out->map);
    const auto last = loop.body.end() - 1;
    const auto is_read = [&](const Statement& own) { return changes_any({own}, read); };
    const auto first = std::find_if(loop.body.begin(), last, is_read);
    const std::optional<LineMap> slow = first != last ? as_line_map(*first) : std::nullopt;
    const auto is_in_the_way = [&](const Statement& own) {
      const auto* alloc = std::get_if<Alloc>(&own);
      return (alloc != nullptr && read.contains(alloc->buffer)) ||
             changes_any({own}, {out->map.target->source});
    };
    if (!slow || !feeds(*slow, *out, loop.variable) ||
        std::any_of(loop.body.begin(), last, is_in_the_way)) {
      return std::nullopt;
    }

    const Turns turns = has_streams_ ? Turns::in_streams(*out) : Turns::in_order(*out);
    const auto on_turn = [&](const Block& block, const Index& turn) {
      return substitute(block, {{loop.variable, turn}});
    };
    Block both = only_if(Predicate::below(loop.begin, loop.index()),
                         on_turn({turns.one(out->map)}, loop.index() - 1));
    both.emplace_back(turns.one(slow->map));
    For late{loop.variable, loop.begin, loop.end, false, {loop.body.begin(), first}};
    append(late.body, turns.each(std::move(both)));
    append(late.body, {first + 1, last});
    Block block{std::move(late)};
    append(block, only_if(Predicate::below(loop.begin, loop.end),
                          on_turn(turns.whole(out->map), loop.end - 1)));
    return block;
  }

  const Kernel& kernel_;
  bool has_streams_;
};

}  // namespace

Kernel interleave_streams(Kernel kernel, int64_t lanes) {
  // Only vectors of half a line or more are stored past the caches.
  if (2 * lanes < kLine) return kernel;
  kernel.body = Interleaver(kernel, lanes == kLine).run();
  return kernel;
}

}  // namespace sunward::tile
