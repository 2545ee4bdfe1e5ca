// The paged family. A task takes `tokens` neighbouring tokens for one head of the keys, and walks
// their keys in blocks of about `keys`, with an online softmax. Where all those tokens see the
// whole of one block, as in a prefill, they share its reads in register tiles. Elsewhere each goes
// alone, and `prefetch` fetches its next pages meanwhile. Either way a row does the same arithmetic
// in the same order, so its bits do not depend on its neighbours.

#include <algorithm>
#include <cmath>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/rewrite/paged_attention.h"
#include "sunward/compiler/schedule/families.h"
#include "sunward/compiler/schedule/tiling.h"
#include "sunward/core/base/integers.h"

namespace sunward::paged_family {
namespace {

using tile::Block;
using tile::Operation;
using tile::Scope;

/// Some of a task's rows at one block of keys. They have the keys and values of one token.
struct Visit {
  Index token;
  Index first_row;
  int64_t rows = 1;
  Index block;
  LiveSpan live;  ///< Within the block.
  bool fetches_ahead = false;
};

class PagedKernel {
 public:
  PagedKernel(const Problem& problem, const Schedule& schedule)
      : problem_(problem),
        builder_(problem),
        form_(find_paged_attention(problem.plan.graph, problem.group).value()),
        heads_(form_.head.extent.value()),
        tokens_("tile", form_.token.extent, schedule["tokens"], 1),
        strip_(largest_divisor(form_.page, tile::kLine)),
        strips_(largest_divisor(form_.key.extent.value() / strip_, schedule["keys"] / strip_)),
        prefetches_(schedule["prefetch"] != 0 && form_.depth.extent.value() % strip_ == 0) {}

  ScheduledKernel build() {
    Block body;
    const int64_t rows = tokens_.size * heads_;
    const auto local = [&](const char* name, Shape shape) {
      return builder_.allocate(body, name, DType::f32, std::move(shape), Scope::local);
    };
    queries_ = local("queries", {rows, form_.depth.extent});
    scores_ = local("scores", {rows, block_keys()});
    sums_ = local("sums", {rows, form_.column.extent});
    tops_ = local("tops", {rows});
    totals_ = local("totals", {rows});
    scales_ = local("scales", {rows});
    append(body, each_row([&](const Index& row) { return start(row); }));
    append(body, all_blocks());
    append(body, each_row([&](const Index& row) { return write_results(row); }));
    return builder_.finish({tokens_.task, form_.other}, body);
  }

 private:
  int64_t block_keys() const { return strip_ * strips_; }
  Index first_token() const { return tokens_.task_start(); }
  Size token_count() const { return min(tokens_.size, form_.token.extent - first_token()); }
  LiveSpan span_at(const Index& token) const {
    const Substitution own{{form_.token.name, token}};
    return {form_.span.begin.substitute(own), form_.span.end.substitute(own)};
  }

  /// Gives `body` each row of the task, as the token and head that it has set.
  Block each_row(const std::function<Block(const Index&)>& body) const {
    return loop("member", 0, token_count(), [&](const Index& member) {
      return loop(form_.head.name, 0, heads_, [&](const Index& head) {
        return substitute(body((member * heads_) + head),
                          {{form_.token.name, first_token() + member}});
      });
    });
  }

  Block start(const Index& row) {
    return {Operation{.axes = vectorised({form_.depth}),
                      .target = builder_.at(queries_, {row, form_.depth.index()}),
                      .value = builder_.bind(form_.query)},
            Operation{.axes = vectorised({form_.column}),
                      .target = builder_.at(sums_, {row, form_.column.index()}),
                      .value = Expr()},
            tile::store(builder_.at(tops_, {row}), constant(DType::f32, -HUGE_VAL)),
            tile::store(builder_.at(totals_, {row}), Expr())};
  }

  Block write_results(const Index& row) {
    const Expr top = builder_.at(tops_, {row});
    const Expr scale = form_.final_scale(top);
    Block block;
    const auto write = [&](const Expr& element, const Expr& value, const Axes& axes) {
      if (std::ranges::count(problem_.group.outputs, element->source) == 0) return;
      block.emplace_back(
          Operation{.axes = vectorised(axes), .target = builder_.bind(element), .value = value});
    };
    write(form_.top, top, {});
    write(form_.total, builder_.at(totals_, {row}) * scale, {});
    write(form_.mixed, builder_.at(sums_, {row, form_.column.index()}) * scale, {form_.column});
    return block;
  }

  Block all_blocks() {
    const LiveSpan own = span_at(first_token());
    const Size count = form_.key.extent / block_keys();
    if (tokens_.size == 1) {
      return loop("block", own.begin / block_keys(), ceil_quotient(max(own.end, 0), block_keys()),
                  [&](const Index& block) { return alone(0, block); });
    }
    return loop("block", 0, count, [&](const Index& block) -> Block {
      const Visit together{first_token(), 0, tokens_.size * heads_, block, {0, block_keys()}};
      return {tile::If{can_share(block), attend(together),
                       loop("member", 0, token_count(),
                            [&](const Index& member) { return alone(member, block); })}};
    });
  }

  /// Whether the task has all its tokens, and each sees the whole block at the same addresses. It
  /// is one condition, since the prover would take each way for several to fail apart.
  Predicate can_share(const Index& block) const {
    Index slack = form_.token.extent - first_token() - tokens_.size;
    LiveSpan common = span_at(first_token());
    for (int64_t member = 1; member < tokens_.size; ++member) {
      const LiveSpan own = span_at(first_token() + member);
      common = {max(common.begin, own.begin), min(common.end, own.end)};
      for (const Index& choice : choices()) {
        const Index gap = choice.substitute({{form_.token.name, first_token() + member}}) -
                          choice.substitute({{form_.token.name, first_token()}});
        slack = min(slack, min(gap, -gap));
      }
    }
    const Index start = block * block_keys();
    return Predicate::at_least(
        min(slack, min(start - common.begin, common.end - start - block_keys())), 0);
  }

  /// What a token's keys and values depend on: its lookups, such as its sequence, or else itself.
  Indices choices() const {
    Indices found;
    const auto take_choice = [&](const Atom& lookup) -> std::optional<Index> {
      const Index whole = lookup.on(lookup.left, lookup.right);
      if (!used_by({form_.key, form_.depth, form_.column}, index_value(whole)).empty()) return {};
      if (std::ranges::count(found, whole) == 0) found.push_back(whole);
      return lookup.range.min;
    };
    for (const Index& index : indices_in(form_.keys * form_.values)) {
      if (index.replace_lookups(take_choice).uses(form_.token.name)) return {form_.token.index()};
    }
    return found;
  }

  Block alone(const Index& member, const Index& block) {
    const LiveSpan own = span_at(first_token() + member);
    const Index start = block * block_keys();
    const LiveSpan live{max(own.begin - start, 0), min(own.end - start, block_keys())};
    return only_if(
        Predicate::below(live.begin, live.end),
        attend({first_token() + member, member * heads_, heads_, block, live, prefetches_}));
  }

  Block attend(const Visit& visit) {
    Block block = each_strip(visit, [&](const Index& strip) { return score(visit, strip); });
    append(block, softmax(visit));
    append(block, mix(visit));
    return block;
  }

  /// A strip is the keys of one register tile, and lies in one page.
  Block each_strip(const Visit& visit, const std::function<Block(const Index&)>& body) const {
    return loop("strip", visit.live.begin / strip_, ceil_quotient(max(visit.live.end, 0), strip_),
                body);
  }

  /// An element of the keys or values, at one slot of a strip of the context.
  Expr in_strip(const Expr& element, const Visit& visit, const Index& strip, const Index& slot) {
    const int64_t in_page = form_.page / strip_;
    const Index key = (strip / in_page * form_.page) + (strip % in_page * strip_) + slot;
    return substitute(builder_.bind(element),
                      {{form_.token.name, visit.token}, {form_.key.name, key}});
  }

  /// Register tiles for all the visit's rows, with this many columns.
  Block each_tile(const Visit& visit, int64_t most_rows, int64_t columns,
                  const std::function<Block(const RegisterTile&, const Index& row)>& body) {
    const Tiling tiles =
        Tiling::whole("rows", visit.rows, ceil_div(visit.rows, ceil_div(visit.rows, most_rows)));
    return tiles.each_fixed_tile([&](const Index& which, int64_t rows) {
      Block block;
      const RegisterTile tile(builder_, block, rows, columns, Expr());
      append(block, body(tile, visit.first_row + (which * tiles.size) + tile.row.index()));
      return block;
    });
  }

  Block score(const Visit& visit, const Index& strip) {
    const Index number = (visit.block * strips_) + strip;
    const int64_t most_rows = rank_tile_shapes(problem_.hardware, visit.rows, strip_)[0].rows;
    // With these two loops over the depth, each step can fetch its share of the strip's values.
    const int64_t inner = largest_divisor(
        form_.depth.extent.value(), visit.fetches_ahead ? form_.depth.extent.value() / strip_ : 4);
    const Axis turn{"turn", form_.depth.extent / inner};
    const Axis step{"step", inner};
    const Index depth = (turn.index() * inner) + step.index();
    return each_tile(visit, most_rows, strip_, [&](const RegisterTile& tile, const Index& row) {
      const Expr key = substitute(in_strip(form_.keys, visit, number, tile.column.index()),
                                  {{form_.depth.name, depth}});
      Operation multiply = tile.reduce(Reducer::sum, {{turn}, {step, tile::Mode::unrolled}},
                                       builder_.at(queries_, {row, depth}) * key);
      if (visit.fetches_ahead) {
        const Index column = step.index() * (form_.column.extent.value() / inner);
        multiply.prefetches = plain_loads(substitute(
            in_strip(form_.values, visit, number, turn.index()), {{form_.column.name, column}}));
      }
      return Block{multiply,
                   tile.map(builder_.at(scores_, {row, (strip * strip_) + tile.column.index()}),
                            tile.element, strip_)};
    });
  }

  static std::vector<Expr> plain_loads(const Expr& expr) {
    std::vector<Expr> reads = loads_in(expr);
    std::erase_if(reads, [](const Expr& read) { return !is_plain_load(read); });
    return reads;
  }

  /// Turns the scores into weights. Each loop is on its own, so that the rows' latencies overlap.
  Block softmax(const Visit& visit) {
    const Axis place{"place", block_keys()};
    const auto each = [&](const std::function<Block(const Index&)>& body) {
      return loop("row", 0, visit.rows,
                  [&](const Index& row) { return body(visit.first_row + row); });
    };
    Block block = each([&](const Index& row) {
      const Expr score = builder_.at(scores_, {row, place.index()});
      const Expr top = builder_.at(tops_, {row});
      const Expr scale = builder_.at(scales_, {row});
      return Block{
          Operation{
              .axes = vectorised({place}), .target = score, .value = logit(visit, row, place)},
          tile::store(scale, safe_top(top)),
          Operation{.reduce_axes = vectorised({place}),
                    .reducer = Reducer::max,
                    .target = top,
                    .value = score}};
    });
    append(block, each([&](const Index& row) {
             const Expr score = builder_.at(scores_, {row, place.index()});
             const Expr base = safe_top(builder_.at(tops_, {row}));
             const Expr scale = builder_.at(scales_, {row});
             const Expr total = builder_.at(totals_, {row});
             return Block{tile::store(scale, apply(Op::exp, scale - base)),
                          Operation{.axes = vectorised({place}),
                                    .target = score,
                                    .value = apply(Op::exp, score - base)},
                          tile::store(total, total * scale),
                          Operation{.reduce_axes = vectorised({place}),
                                    .reducer = Reducer::sum,
                                    .target = total,
                                    .value = score}};
           }));
    return block;
  }

  Expr logit(const Visit& visit, const Index& row, const Axis& place) {
    const Predicate live = Predicate::at_least(place.index(), visit.live.begin) &
                           Predicate::below(place.index(), visit.live.end);
    const Expr score = load(scores_, DType::f32, {row, place.index()}, live);
    return substitute(
        form_.logit_of(score, live, [&](const Expr& read) { return builder_.bind_load(read); }),
        {{form_.token.name, first_token() + (row / heads_)},
         {form_.head.name, row % heads_},
         {form_.key.name, (visit.block * block_keys()) + place.index()}});
  }

  /// sums = sums * scale + weights * values. A value outside the span is not read, since it may be
  /// NaN.
  Block mix(const Visit& visit) {
    const Hardware& hardware = problem_.hardware;
    const TileShape shape = rank_tile_shapes(hardware, visit.rows, form_.column.extent.value())[0];
    const Tiling panels =
        Tiling::whole("panel", form_.column.extent, tile_width(hardware, shape.vectors));
    return panels.each_fixed_tile([&](const Index& panel, int64_t columns) {
      return each_tile(visit, shape.rows, columns, [&](const RegisterTile& tile, const Index& row) {
        const Index column = (panel * panels.size) + tile.column.index();
        const Expr sum = builder_.at(sums_, {row, column});
        Block block{tile.map(tile.element, sum * builder_.at(scales_, {row}), columns)};
        append(block, each_strip(visit, [&](const Index& strip) {
                 const Index first = strip * strip_;
                 return loop(
                     "slot", max(visit.live.begin - first, 0), min(visit.live.end - first, strip_),
                     [&](const Index& slot) {
                       const Expr value = substitute(
                           in_strip(form_.values, visit, (visit.block * strips_) + strip, slot),
                           {{form_.column.name, column}});
                       Block step =
                           fetch_next_keys(visit, strip, slot, panel, panels.tile_count().value());
                       step.emplace_back(tile.reduce(
                           Reducer::sum, {}, builder_.at(scores_, {row, first + slot}) * value));
                       return step;
                     });
               }));
        block.emplace_back(tile.map(sum, tile.element, columns));
        return block;
      });
    });
  }

  /// One slot's and one panel's share of the same strip in the next block, or else of the last live
  /// one.
  Block fetch_next_keys(const Visit& visit, const Index& strip, const Index& slot,
                        const Index& panel, int64_t panels) {
    Block hints;
    const int64_t each = form_.depth.extent.value() / strip_;
    const int64_t share = ceil_div(each, panels);
    const Index next =
        min(((visit.block + 1) * strips_) + strip, max(span_at(visit.token).end - 1, 0) / strip_);
    for (int64_t i = 0; visit.fetches_ahead && i < share; ++i) {
      const Expr key = substitute(in_strip(form_.keys, visit, next, 0),
                                  {{form_.depth.name, (slot * each) + (panel * share) + i}});
      for (const Expr& read : plain_loads(key)) hints.emplace_back(tile::Prefetch{read});
    }
    return hints;
  }

  const Problem& problem_;
  KernelBuilder builder_;
  PagedAttention form_;
  int64_t heads_;
  Tiling tokens_;
  int64_t strip_;   ///< The keys in one.
  int64_t strips_;  ///< In a block.
  bool prefetches_;
  tile::BufferId queries_ = 0;
  tile::BufferId scores_ = 0;  ///< And then the weights.
  tile::BufferId sums_ = 0;
  tile::BufferId tops_ = 0;
  tile::BufferId totals_ = 0;
  tile::BufferId scales_ = 0;  ///< What this block's new tops do to the earlier sums.
};

/// Each token adds conditions to the test for sharing.
constexpr int64_t kMostTokens = 12;

Schedule initial(const Problem& problem) {
  // A block of keys then comes from L2 rarely enough, and register tiles of six rows come out even.
  constexpr int64_t kRows = 24;
  const PagedAttention form = find_paged_attention(problem.plan.graph, problem.group).value();
  const int64_t rows = largest(form.token.extent) * largest(form.other.extent);
  const int64_t tokens = std::min(
      {kRows / form.head.extent.value(), rows / (8 * problem.hardware.threads), kMostTokens});
  return {{{"tokens", std::max<int64_t>(tokens, 1)},
           {"keys", 64},
           {"prefetch", problem.hardware.scalable ? 0 : 1}}};
}

std::vector<Schedule> vary(const Problem& problem, const Schedule& current) {
  std::vector<Schedule> found{current.with("tokens", std::min(2 * current["tokens"], kMostTokens)),
                              current.with("tokens", ceil_div(current["tokens"], 2)),
                              current.with("keys", std::min<int64_t>(2 * current["keys"], 256)),
                              current.with("keys", std::max<int64_t>(current["keys"] / 2, 16))};
  if (!problem.hardware.scalable)
    found.push_back(current.with("prefetch", 1 - current["prefetch"]));
  return found;
}

ScheduledKernel build(const Problem& problem, const Schedule& schedule) {
  return PagedKernel(problem, schedule).build();
}

}  // namespace

FamilySchedules schedules() { return {initial, vary, build}; }

}  // namespace sunward::paged_family
