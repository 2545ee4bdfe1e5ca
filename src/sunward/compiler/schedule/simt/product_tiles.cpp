#include "sunward/compiler/schedule/simt/product_tiles.h"

#include <algorithm>

#include "sunward/compiler/schedule/tiling.h"

namespace sunward::simt {
namespace {

using tile::Block;

/// Tensor cores read either form, and constants can be packed in any. Under a range of rows, all
/// schedules must agree on one.
bool lies_along_depth(const KernelBuilder& builder, const Operands& operands, const Matrix& matrix,
                      const Schedule& schedule) {
  const bool packs_so = schedule.knobs.contains("warpgroups") ||
                        (operands.multiplier.uses_tensor_cores && operands.has_range_of_rows());
  return matrix.runs_along_depth() || (packs_so && operands.can_pack(builder, matrix));
}

/// So many that a thread writes 16 bytes at once, where the columns can be put in order for that.
int64_t neighbouring_sums(const KernelBuilder& builder, const Operands& operands,
                          const Schedule& schedule) {
  if (!schedule.knobs.contains("warpgroups") ||
      !lies_along_depth(builder, operands, operands.right, schedule))
    return 2;
  const int64_t most =
      tile::kDeviceAlignment / std::max<int64_t>(size_of(operands.nest.target.type()), 2);
  return std::max<int64_t>(dividing_lanes(operands.right.own.extent, most), 2);
}

/// Tasks that run together take a few row tiles each column tile, which keeps both in cache.
int64_t row_tiles_together(const Size& tiles) {
  int64_t together = 8;
  while (tiles % together != 0) --together;
  return together;
}

class TiledProduct {
 public:
  TiledProduct(const Problem& problem, const Schedule& schedule)
      : hardware_(problem.hardware),
        schedule_(schedule),
        builder_(problem),
        operands_(make_operands(builder_, problem)),
        tiles_(hardware_, builder_, operands_, schedule),
        rows_(operands_.left.own),
        columns_(operands_.right.own),
        lefts_(builder_, body_, "left", tiles_.left),
        rights_(builder_, body_, "right", tiles_.right),
        left_(operands_.packed_if_constant(builder_, operands_.left, tiles_.left)),
        right_(operands_.packed_if_constant(builder_, operands_.right, tiles_.right)) {}

  ScheduledKernel build() {
    if (schedule_.knobs.contains("lone")) return build_for_lone_rows();
    const Sizes sizes = sizes_of(schedule_);
    const Size row_tiles = ceil_quotient(rows_.extent, sizes.rows);
    const int64_t together = row_tiles_together(row_tiles);
    const Axes grid{operands_.group ? Axis{"share", schedule_["split"]} : operands_.batch,
                    {"band", row_tiles / together},
                    {"column_tile", ceil_quotient(columns_.extent, sizes.columns)},
                    {"row_tile", together}};
    first_row_ = ((grid[1].index() * together) + grid[3].index()) * sizes.rows;
    first_column_ = grid[2].index() * sizes.columns;
    append(body_, operands_.group ? each_group(grid[0]) : multiply(right_, {}));
    return finish(builder_, grid, sizes.threads(), std::move(body_));
  }

 private:
  using Sizes = BlockProduct::Sizes;

  /// With fewer rows than groups, most groups between two rows' have none, and must not be read.
  ScheduledKernel build_for_lone_rows() {
    const Sizes sizes = sizes_of(schedule_);
    const Axes grid{{"column_tile", ceil_quotient(columns_.extent, sizes.columns)},
                    {"own_row", rows_.extent}};
    first_column_ = grid[0].index() * sizes.columns;
    first_row_ = grid[1].index();
    append(body_, multiply(of_group(group_at(first_row_)),
                           Predicate::at_least(first_row_, rows_.index())));
    return finish(builder_, grid, sizes.threads(), std::move(body_));
  }

  Matrix of_group(const Index& group) const {
    Matrix right = right_;
    right.element = substitute(right.element, {{operands_.batch.name, group}});
    return right;
  }

  /// Makes the task's tile, and writes the rows for which `wanted` holds.
  Block multiply(const Matrix& right, const Predicate& wanted) {
    const BlockProduct& block = tiles_.block;
    Block code;
    const Expr sums = block.new_sums(builder_, code, "sums", operands_.nest.term.type());
    const int64_t depth = tiles_.left.depth;
    const auto fetch = [&](const Index& which, const Index& slot) {
      return Block{lefts_.fill(hardware_, slot, left_, first_row_, which * depth),
                   rights_.fill(hardware_, slot, right, first_column_, which * depth)};
    };
    const auto use = [&](const Index&, const Index& slot, Block first) {
      Block second = block.multiply(builder_, sums, lefts_, slot, rights_, slot);
      if (block.is_asynchronous()) std::swap(first, second);
      append(first, std::move(second));
      return first;
    };
    append(code, pipeline(*hardware_.device, 0, ceil_quotient(operands_.left.depth.extent, depth),
                          tiles_.left.slots, fetch, use));

    const Indices place{first_row_ + block.row(), first_column_ + block.column()};
    const Substitution position = assign({rows_, columns_}, place);
    const Nest nest = operands_.nest.substitute(position);
    append(code, block.write(nest.target, nest.result(sums), place, {rows_.extent, columns_.extent},
                             wanted.substitute(position)));
    return code;
  }

  Index group_at(const Index& row) const {
    return operands_.group->substitute({{rows_.name, row}});
  }

  /// Groups ascend along the rows, so the tile has those from its first row's to its last row's.
  Block each_group(const Axis& share) {
    const Index lowest = group_at(first_row_);
    const Index highest = group_at(min(first_row_ + tiles_.left.own, rows_.extent) - 1);
    const Index count = max(highest - lowest + 1 - share.index(), 0);
    Block code = loop("turn", 0, ceil_quotient(count, share.extent), [&](const Index& turn) {
      const Index group = lowest + share.index() + (turn * share.extent);
      Block pass = multiply(of_group(group), Predicate::at_least(*operands_.group, group) &
                                                 Predicate::at_least(group, *operands_.group));
      pass.emplace_back(barrier());
      return pass;
    });
    append(code, only_if(Predicate::below(share.index(), 1), rows_out_of_order(lowest, highest)));
    return code;
  }

  /// Nothing makes a table ascend. A row with some other group is left to one thread.
  Block rows_out_of_order(const Index& lowest, const Index& highest) {
    const int64_t threads = sizes_of(schedule_).threads();
    const Index end = min(first_row_ + tiles_.left.own, rows_.extent);
    return loop("round", 0, ceil_quotient(tiles_.left.own, threads), [&](const Index& round) {
      const Index row = first_row_ + (round * threads) + tile::thread_of(threads);
      const Index slack = min(group_at(row) - lowest, highest - group_at(row));
      const Index width = min(columns_.extent - first_column_, tiles_.right.own);
      return only_if(Predicate::below(row, end) & Predicate::below(slack, 0),
                     loop("own_column", 0, width, [&](const Index& column) {
                       return one_element(row, first_column_ + column);
                     }));
    });
  }

  Block one_element(const Index& row, const Index& column) {
    const Substitution place =
        assign({rows_, columns_, operands_.batch}, {row, column, group_at(row)});
    const Nest nest = operands_.nest.substitute(place);
    const DType type = nest.term.type();
    Block code;
    const Expr sum =
        builder_.at(builder_.allocate(code, "sum", type, {1}, tile::Scope::registers), {0});
    const Expr term = cast(left_.element, type) * cast(right_.element, type);
    append(code, {tile::store(sum, nest.identity()),
                  tile::Operation{.reduce_axes = serial({operands_.left.depth}),
                                  .reducer = Reducer::sum,
                                  .target = sum,
                                  .value = substitute(term, place)},
                  tile::store(nest.target, nest.result(sum))});
    return code;
  }

  const Hardware& hardware_;
  const Schedule& schedule_;
  KernelBuilder builder_;
  Operands operands_;
  ProductTiles tiles_;
  Axis rows_;
  Axis columns_;
  Block body_;
  SharedTile lefts_;
  SharedTile rights_;
  Matrix left_;  ///< Packed, if it is constant.
  Matrix right_;
  Index first_row_;
  Index first_column_;
};

}  // namespace

BlockProduct::Sizes sizes_of(const Schedule& schedule) {
  return {schedule["rows"], schedule["columns"], schedule["thread_rows"],
          schedule["thread_columns"]};
}

ProductTiles::ProductTiles(const Hardware& hardware, const KernelBuilder& builder,
                           const Operands& operands, const Schedule& schedule)
    : block(hardware, operands.multiplier.under(schedule), sizes_of(schedule),
            neighbouring_sums(builder, operands, schedule)) {
  const auto form = [&](BlockProduct::Side side, const Matrix& matrix) {
    return block.form(side, lies_along_depth(builder, operands, matrix, schedule),
                      schedule["depth"], schedule["stages"]);
  };
  left = form(BlockProduct::Side::left, operands.left);
  right = form(BlockProduct::Side::right, operands.right);
}

ScheduledKernel build_tiled_product(const Problem& problem, const Schedule& schedule) {
  return TiledProduct(problem, schedule).build();
}

}  // namespace sunward::simt
