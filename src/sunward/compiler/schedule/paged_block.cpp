#include "sunward/compiler/schedule/paged_block.h"

#include <algorithm>
#include <cmath>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/core/base/integers.h"

namespace sunward::paged_family {

using tile::Block;
using tile::Operation;

PagedBlocks::PagedBlocks(const Problem& problem, KernelBuilder& builder, const PagedAttention& form,
                         int64_t keys, int64_t rows, Block& block)
    : problem_(problem),
      builder_(builder),
      form_(form),
      strip_(largest_divisor(form.page, tile::kLine)),
      strips_(largest_divisor(form.key.extent.value() / strip_, keys / strip_)),
      queries_(builder.allocate(block, "queries", DType::f32, {rows, form.depth.extent},
                                tile::Scope::local)),
      scores_(
          builder.allocate(block, "scores", DType::f32, {rows, block_keys()}, tile::Scope::local)),
      sums_(builder.allocate(block, "sums", DType::f32, {rows, form.column.extent},
                             tile::Scope::local)),
      tops_(builder.allocate(block, "tops", DType::f32, {rows}, tile::Scope::local)),
      totals_(builder.allocate(block, "totals", DType::f32, {rows}, tile::Scope::local)),
      scales_(builder.allocate(block, "scales", DType::f32, {rows}, tile::Scope::local)) {}

/// The code may use the form's axes for its row.
Block PagedBlocks::each_row(const PagedRows& rows, const RowCode& body) const {
  const Size& heads = form_.head.extent;
  return loop("row_token", 0, rows.count / heads.value(), [&](const Index& token) {
    return loop(form_.head.name, 0, heads, [&](const Index& head) {
      return substitute(
          body(rows.first + (token * heads) + head),
          {{form_.token.name, rows.token + token}, {form_.key_head.name, rows.key_head}});
    });
  });
}

Block PagedBlocks::each_strip(const Visit& visit, const RowCode& body) const {
  return loop("strip", visit.live.begin / strip_, ceil_quotient(max(visit.live.end, 0), strip_),
              body);
}

Block PagedBlocks::each_tile(const PagedRows& rows, int64_t most_rows, int64_t columns,
                             const TileCode& body) {
  const Tiling tiles =
      Tiling::whole("rows", rows.count, ceil_div(rows.count, ceil_div(rows.count, most_rows)));
  return tiles.each_fixed_tile([&](const Index& which, int64_t count) {
    Block block;
    const RegisterTile tile(builder_, block, count, columns, Expr());
    append(block, body(tile, rows.first + (which * tiles.size) + tile.row.index()));
    return block;
  });
}

/// An element of the keys or values, at one slot of a strip of the context.
Expr PagedBlocks::in_strip(const Expr& element, const PagedRows& rows, const Index& strip,
                           const Index& slot) {
  const int64_t in_page = form_.page / strip_;
  const Index key = (strip / in_page * form_.page) + (strip % in_page * strip_) + slot;
  return substitute(builder_.bind(element), {{form_.token.name, rows.token},
                                             {form_.key_head.name, rows.key_head},
                                             {form_.key.name, key}});
}

/// Hints for an element this far into a strip of the next block, or else into the last live one.
/// Callers go through the strips side by side: memory gives several streams far more than one.
std::vector<Expr> PagedBlocks::fetch_ahead(const Visit& visit, const Expr& element,
                                           const Index& strip, const Index& offset) {
  std::vector<Expr> hints;
  if (!visit.next) return hints;
  const Index last = max(form_.span_at(visit.rows.token).end - 1, 0) / strip_;
  const Expr first = in_strip(element, {visit.rows.token, visit.next->key_head},
                              min((visit.next->block * strips_) + strip, last), 0);
  for (const Expr& read :
       loads_in(substitute(first, {{form_.depth.name, 0}, {form_.column.name, 0}}))) {
    if (is_plain_load(read))
      hints.push_back(load(read->source, read.type(), {read->indices[0] + offset}));
  }
  return hints;
}

Block PagedBlocks::start(const PagedRows& rows) {
  return each_row(rows, [&](const Index& row) -> Block {
    return {Operation{.axes = vectorised({form_.depth}),
                      .target = builder_.at(queries_, {row, form_.depth.index()}),
                      .value = builder_.bind(form_.query)},
            Operation{.axes = vectorised({form_.column}),
                      .target = builder_.at(sums_, {row, form_.column.index()}),
                      .value = Expr()},
            tile::store(builder_.at(tops_, {row}), constant(DType::f32, -HUGE_VAL)),
            tile::store(builder_.at(totals_, {row}), Expr())};
  });
}

Block PagedBlocks::write_results(const PagedRows& rows) {
  return each_row(rows, [&](const Index& row) {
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
  });
}

Block PagedBlocks::attend_to_all(const PagedRows& rows, const Index& block) {
  return attend({rows, block, {0, block_keys()}});
}

Block PagedBlocks::attend_to_live(const PagedRows& rows, const Index& block,
                                  const std::optional<PagedPlace>& next) {
  const LiveSpan own = form_.span_at(rows.token);
  const Index start = block * block_keys();
  const LiveSpan live{max(own.begin - start, 0), min(own.end - start, block_keys())};
  return only_if(Predicate::below(live.begin, live.end), attend({rows, block, live, next}));
}

Block PagedBlocks::attend(const Visit& visit) {
  Block block = each_strip(visit, [&](const Index& strip) { return score(visit, strip); });
  append(block, softmax(visit));
  append(block, mix(visit));
  return block;
}

Block PagedBlocks::score(const Visit& visit, const Index& strip) {
  constexpr int64_t kMostStreams = 4;
  const int64_t width = form_.depth.extent.value();
  const Axis step{"step", largest_divisor(width, kMostStreams)};
  const Axis turn{"turn", width / step.extent};
  const Index depth = (turn.index() * step.extent) + step.index();
  const int64_t most_rows = rank_tile_shapes(problem_.hardware, visit.rows.count, strip_)[0].rows;
  return each_tile(visit.rows, most_rows, strip_, [&](const RegisterTile& tile, const Index& row) {
    const Expr key =
        in_strip(form_.keys, visit.rows, (visit.block * strips_) + strip, tile.column.index());
    Operation multiply = tile.reduce(
        Reducer::sum, {{turn}, {step, tile::Mode::unrolled}},
        builder_.at(queries_, {row, depth}) * substitute(key, {{form_.depth.name, depth}}));
    const Index done = (strip * width) + depth;
    multiply.prefetches = fetch_ahead(visit, form_.keys, done % strips_, done / strips_ * strip_);
    return Block{multiply,
                 tile.map(builder_.at(scores_, {row, (strip * strip_) + tile.column.index()}),
                          tile.element, strip_)};
  });
}

/// Turns the scores into weights. There are two loops, so that the rows' latencies overlap.
Block PagedBlocks::softmax(const Visit& visit) {
  const Axis place{"place", block_keys()};
  const Predicate live = Predicate::at_least(place.index(), visit.live.begin) &
                         Predicate::below(place.index(), visit.live.end);
  const auto score = [&](const Index& row) { return builder_.at(scores_, {row, place.index()}); };
  const auto map = [&](const Index& row, const Expr& value) {
    return Operation{.axes = vectorised({place}), .target = score(row), .value = value};
  };
  const auto reduce = [&](const Index& row, Reducer reducer, const Expr& target) {
    return Operation{.reduce_axes = vectorised({place}),
                     .reducer = reducer,
                     .target = target,
                     .value = score(row)};
  };
  Block block = each_row(visit.rows, [&](const Index& row) -> Block {
    const Expr logit = form_.logit_of(load(scores_, DType::f32, {row, place.index()}, live), live,
                                      [&](const Expr& read) { return builder_.bind_load(read); });
    const Expr top = builder_.at(tops_, {row});
    return {
        map(row,
            substitute(logit, {{form_.key.name, (visit.block * block_keys()) + place.index()}})),
        tile::store(builder_.at(scales_, {row}), safe_top(top)), reduce(row, Reducer::max, top)};
  });
  append(block, each_row(visit.rows, [&](const Index& row) -> Block {
           const Expr base = safe_top(builder_.at(tops_, {row}));
           const Expr scale = builder_.at(scales_, {row});
           const Expr total = builder_.at(totals_, {row});
           return {tile::store(scale, apply(Op::exp, scale - base)),
                   map(row, apply(Op::exp, score(row) - base)), tile::store(total, total * scale),
                   reduce(row, Reducer::sum, total)};
         }));
  return block;
}

/// sums = sums * scale + weights * values. A value outside the span is not read, since it may be
/// NaN.
Block PagedBlocks::mix(const Visit& visit) {
  const int64_t width = form_.column.extent.value();
  const TileShape shape = rank_tile_shapes(problem_.hardware, visit.rows.count, width)[0];
  const Tiling panels = Tiling::whole("panel", width, tile_width(problem_.hardware, shape.vectors));
  // Of each strip, the elements to fetch at every step.
  const int64_t pace = ceil_div(width, strips_ * panels.tile_count().value());
  const auto hints = [&](const Index& steps) {
    Block block;
    for (int64_t stream = 0; stream < strips_; ++stream) {
      for (int64_t line = 0; line < pace; line += tile::kLine) {
        for (const Expr& hint : fetch_ahead(visit, form_.values, stream, (steps * pace) + line))
          block.emplace_back(tile::Prefetch{hint});
      }
    }
    return block;
  };
  return panels.each_fixed_tile([&](const Index& panel, int64_t columns) {
    return each_tile(
        visit.rows, shape.rows, columns, [&](const RegisterTile& tile, const Index& row) {
          const Index column = (panel * panels.size) + tile.column.index();
          const Expr sum = builder_.at(sums_, {row, column});
          Block block{tile.map(tile.element, sum * builder_.at(scales_, {row}), columns)};
          append(block, each_strip(visit, [&](const Index& strip) {
                   const Index first = strip * strip_;
                   return loop("slot", max(visit.live.begin - first, 0),
                               min(visit.live.end - first, strip_), [&](const Index& slot) {
                                 const Expr value = in_strip(form_.values, visit.rows,
                                                             (visit.block * strips_) + strip, slot);
                                 Block step = hints((panel * block_keys()) + first + slot);
                                 step.emplace_back(tile.reduce(
                                     Reducer::sum, {},
                                     builder_.at(scores_, {row, first + slot}) *
                                         substitute(value, {{form_.column.name, column}})));
                                 return step;
                               });
                 }));
          block.emplace_back(tile.map(sum, tile.element, columns));
          return block;
        });
  });
}

}  // namespace sunward::paged_family
