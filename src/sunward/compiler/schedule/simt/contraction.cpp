// Matrix products and implicit-GEMM convolution on a device. A task makes `rows` by `columns`
// outputs, and each of its threads `thread_rows` by `thread_columns`. Both operands come through
// shared memory, `depth` steps at a time, in a pipeline of `stages`. Weights are packed tile by
// tile.
// The schedule `library=1` leaves a plain product to cuBLASLt, and `cutlass=1` to CUTLASS.

#include <algorithm>

#include "sunward/compiler/rewrite/access.h"
#include "sunward/compiler/schedule/nest.h"
#include "sunward/compiler/schedule/simt/block_product.h"
#include "sunward/compiler/schedule/simt/cutlass_call.h"
#include "sunward/compiler/schedule/simt/families.h"
#include "sunward/compiler/schedule/simt/library_call.h"
#include "sunward/core/base/integers.h"
#include "sunward/core/graph/quantized.h"

namespace sunward::simt::contraction {
namespace {

using tile::Block;
using Side = BlockProduct::Side;
using Sizes = BlockProduct::Sizes;

/// target[batch, row, column] = result(sum of left[row, depth] * right[column, depth])
struct Product {
  Nest nest;
  Axis batch;
  Matrix left;
  Matrix right;
  Multiplier multiplier;
};

/// Terms outside the domain get a zero on the left, and the right is read there all the same.
Expr kept_inside(const KernelBuilder& builder, const Expr& operand) {
  return replace_loads(operand, [&](const Expr& read) {
    if (!read->operands.empty()) return read;
    const Predicate inside = Predicate::inside(read->indices[0], builder.shape_of(read->source)[0]);
    return load(read->source, read.type(), read->indices, read->guard & inside);
  });
}

/// If both factors are quantised with one scale for the whole depth, and the weights are centred
/// in an i8: makes the nest a sum of products of i8, and leaves the rest to its epilogue.
///
///     sum((a - offset) * w) = sum(a * w) - offset * sum(w)
bool sum_bytes(KernelBuilder& builder, Nest& nest) {
  const auto left = find_quantized(nest.term->operands.at(0));
  const auto right = find_quantized(nest.term->operands.at(1));
  if (!left || !right || !builder.is_constant(right->levels) ||
      depends_on_sizes(extents_of(nest.reduce_axes)) ||
      point_count(nest.reduce_axes) > Quantized::kMostTerms) {
    return false;
  }
  const auto shift = [](const Quantized& own) {
    return constant(DType::i32, own.levels.type() == DType::u8 ? 128.0 : 0.0);
  };
  const auto is_shared = [&](const Expr& parameter) {
    return used_by(nest.reduce_axes, parameter).empty();
  };
  const bool is_centred = right->zero == shift(*right);
  if (!is_centred || !is_shared(left->zero) || !is_shared(left->scale) || !is_shared(right->scale))
    return false;
  const Axes columns = used_by(nest.axes, right->levels);
  if (depends_on_sizes(extents_of(columns))) return false;
  const auto bytes = [&](const Quantized& own) {
    return cast(
        own.levels.type() == DType::u8 ? cast(own.levels, DType::i32) - shift(own) : own.levels,
        DType::i8);
  };
  const Expr offset = left->zero - shift(*left);
  const Expr correction = offset == constant(DType::i32, 0.0)
                              ? offset
                              : offset * builder.pack(right->centred(), columns, nest.reduce_axes);
  const DType type = nest.term.type();
  nest.term = cast(guarded(nest.domain, bytes(*left), cast(offset, DType::i8)), DType::i32) *
              cast(kept_inside(builder, bytes(*right)), DType::i32);
  nest.domain = {};
  nest.epilogue = nest.result(cast(Nest::reduced(DType::i32) - correction, type) *
                              (right->scale * left->scale));
  return true;
}

Product make_product(KernelBuilder& builder, const Problem& problem) {
  const DeviceLimits& device = *problem.hardware.device;
  Nest nest = make_nest(builder, problem);
  const bool has_bytes =
      problem.hardware.narrow.integers != DotProducts::none && sum_bytes(builder, nest);
  const auto [batch, row, column] = nest.as_product();
  const Axis depth = nest.flatten_axes(Axes(nest.reduce_axes), "depth");
  const std::vector<Expr>& factors = nest.term->operands;
  const Expr left = has_bytes ? factors.at(0)->operands[0] : unwidened(factors.at(0));
  const Expr right = has_bytes ? factors.at(1)->operands[0] : unwidened(factors.at(1));
  Product product{nest,
                  batch,
                  {guarded(nest.domain, left, constant(left.type(), 0.0)), row, depth},
                  {nest.domain.always() ? right : kept_inside(builder, right), column, depth},
                  has_bytes ? Multiplier{device.has_tensor_cores, DType::i8, true}
                            : choose_multiplier(device, factors)};
  // A GPU's threads should write side by side, and they lie along the columns.
  const auto writes_along = [&](const Axis& axis) {
    const Index& address = nest.target->indices[0];
    return address.substitute({{axis.name, 1}}) - address.substitute({{axis.name, 0}}) == 1;
  };
  if (!device.is_cpu && writes_along(row) && !writes_along(column))
    std::swap(product.left, product.right);
  return product;
}

Sizes sizes_of(const Schedule& schedule) {
  return {schedule["rows"], schedule["columns"], schedule["thread_rows"],
          schedule["thread_columns"]};
}

/// Packs constants in the order that tiles of this form are copied in, with their zeros.
Matrix packed_if_constant(KernelBuilder& builder, const Matrix& matrix, const Axis& batch,
                          const TileForm& form) {
  Axes order{batch, matrix.own, matrix.depth};
  if (!uses(matrix.element, batch.name)) order.erase(order.begin());
  if (!builder.is_constant(matrix.element) || depends_on_sizes(extents_of(order))) return matrix;
  const Axis own{matrix.own.name, round_up(matrix.own.extent.value(), form.own)};
  const Axis depth{matrix.depth.name, round_up(matrix.depth.extent.value(), form.depth)};
  const Axes tiles{{"own_tile", own.extent / form.own}, {"depth_tile", depth.extent / form.depth}};
  const Axes within{{"own_place", form.own}, {"depth_place", form.depth}};
  order.resize(order.size() - 2);
  order.insert(order.end(), {tiles[0], tiles[1], within[form.depth_innermost ? 0 : 1],
                             within[form.depth_innermost ? 1 : 0]});
  const Indices place{(tiles[0].index() * form.own) + within[0].index(),
                      (tiles[1].index() * form.depth) + within[1].index()};
  const Expr padded =
      guarded(Predicate::below(place[0], matrix.own.extent) &
                  Predicate::below(place[1], matrix.depth.extent),
              substitute(cast(matrix.element, form.type), assign({own, depth}, place)),
              constant(form.type, 0.0));
  const Substitution parts = assign({tiles[0], tiles[1], within[0], within[1]},
                                    {own.index() / form.own, depth.index() / form.depth,
                                     own.index() % form.own, depth.index() % form.depth});
  return {substitute(builder.pack(padded, order), parts), own, depth};
}

TileForm form_of(const BlockProduct& block, const Product& product, Side side,
                 const Schedule& schedule) {
  const Matrix& matrix = side == Side::left ? product.left : product.right;
  return block.form(side, matrix.runs_along_depth(), schedule["depth"], schedule["stages"]);
}

/// Tasks that run together take a few row tiles each column tile, which keeps both in cache.
int64_t row_tiles_together(const Size& tiles) {
  int64_t together = 8;
  while (tiles % together != 0) --together;
  return together;
}

ScheduledKernel build(const Problem& problem, const Schedule& schedule) {
  if (schedule.knobs.contains("library")) return as_library_call(problem).value();
  if (schedule.knobs.contains("cutlass")) return as_cutlass_call(problem, schedule);
  KernelBuilder builder(problem);
  const Hardware& hardware = problem.hardware;
  const Product product = make_product(builder, problem);
  const Sizes sizes = sizes_of(schedule);
  const BlockProduct block(hardware, product.multiplier, sizes);
  const Axis& rows = product.left.own;
  const Axis& columns = product.right.own;
  const Size row_tiles = ceil_quotient(rows.extent, sizes.rows);
  const int64_t together = row_tiles_together(row_tiles);
  const Axes grid{product.batch,
                  {"band", row_tiles / together},
                  {"column_tile", ceil_quotient(columns.extent, sizes.columns)},
                  {"row_tile", together}};
  const Index first_row = ((grid[1].index() * together) + grid[3].index()) * sizes.rows;
  const Index first_column = grid[2].index() * sizes.columns;

  Block body;
  const SharedTile lefts(builder, body, "left", form_of(block, product, Side::left, schedule));
  const SharedTile rights(builder, body, "right", form_of(block, product, Side::right, schedule));
  const Matrix left = packed_if_constant(builder, product.left, product.batch, lefts.form());
  const Matrix right = packed_if_constant(builder, product.right, product.batch, rights.form());
  const Expr sums = block.new_sums(builder, body, "sums", product.nest.term.type());
  const int64_t depth = schedule["depth"];
  const auto fetch = [&](const Index& which, const Index& slot) {
    return Block{lefts.fill(hardware, slot, left, first_row, which * depth),
                 rights.fill(hardware, slot, right, first_column, which * depth)};
  };
  const auto use = [&](const Index&, const Index& slot) {
    return block.multiply(builder, sums, lefts, slot, rights, slot);
  };
  append(body, pipeline(*hardware.device, 0, ceil_quotient(product.left.depth.extent, depth),
                        schedule["stages"], fetch, use));

  const Indices place{first_row + block.row(), first_column + block.column()};
  const Nest nest = product.nest.substitute(assign({rows, columns}, place));
  append(body, block.write(nest.target, nest.result(sums), place, {rows.extent, columns.extent}));
  return finish(builder, grid, sizes.threads(), std::move(body));
}

std::vector<Sizes> known_sizes(const Hardware& hardware, const Multiplier& multiplier) {
  if (multiplier.uses_tensor_cores) {
    return {{128, 256, 8, 16}, {128, 128, 8, 16}, {128, 128, 8, 8}, {128, 64, 8, 8},
            {64, 128, 4, 16},  {64, 64, 4, 8},    {128, 32, 4, 8},  {32, 128, 4, 8},
            {32, 64, 2, 8},    {64, 16, 2, 4},    {16, 64, 2, 4},   {32, 32, 2, 4}};
  }
  if (hardware.device->is_cpu) {
    const int64_t v = hardware.lanes;
    return {{192, 32 * v, 6, 2 * v},
            {96, 16 * v, 6, 2 * v},
            {128, 12 * v, 4, 3 * v},
            {96, 8 * v, 6, 2 * v},
            {64, 16 * v, 4, 2 * v},
            {60, 8 * v, 5, 2 * v},
            {50, 16 * v, 5, 2 * v},
            {96, 4 * v, 6, 2 * v},
            {96, 2 * v, 6, 2 * v},
            {24, 8 * v, 6, 2 * v},
            {8, 8 * v, 4, 2 * v},
            {32, v, 8, v},
            {4, v, 4, v}};
  }
  std::vector<Sizes> sizes{{64, 64, 4, 4},  {32, 64, 4, 4},  {64, 32, 4, 4}, {32, 32, 4, 4},
                           {128, 16, 4, 4}, {16, 128, 4, 4}, {16, 32, 2, 4}, {64, 8, 2, 4},
                           {8, 32, 2, 4},   {4, 4, 4, 4}};
  if (size_of(multiplier.operands) == 4) {
    sizes.insert(
        sizes.begin(),
        {{128, 128, 8, 8}, {128, 64, 8, 8}, {64, 128, 8, 8}, {128, 64, 8, 4}, {128, 32, 8, 4}});
  }
  return sizes;
}

/// Finds schedules that a device can run, and ranks them by a rough count of work.
class Chooser {
 public:
  explicit Chooser(const Problem& problem)
      : hardware_(problem.hardware), builder_(problem), product_(make_product(builder_, problem)) {}

  std::vector<Schedule> ranked() const {
    std::vector<Schedule> found;
    for (const Sizes& sizes : known_sizes(hardware_, product_.multiplier)) {
      if (const auto schedule = deepest(sizes)) found.push_back(*schedule);
    }
    std::ranges::stable_sort(found, {},
                             [&](const Schedule& schedule) { return cost(sizes_of(schedule)); });
    return found;
  }

  bool allows(const Schedule& schedule) const {
    const BlockProduct block(hardware_, product_.multiplier, sizes_of(schedule));
    const int64_t bytes = form_of(block, product_, Side::left, schedule).bytes() +
                          form_of(block, product_, Side::right, schedule).bytes();
    return allows_threads(*hardware_.device, sizes_of(schedule).threads()) &&
           bytes <= hardware_.device->shared_bytes &&
           schedule["depth"] % product_.multiplier.depth_step() == 0 && schedule["stages"] >= 1;
  }

 private:
  std::optional<Schedule> deepest(const Sizes& sizes) const {
    const DeviceLimits& device = *hardware_.device;
    const int64_t step = product_.multiplier.depth_step();
    const int64_t whole = largest(product_.left.depth.extent);
    const int64_t wanted = device.is_cpu ? 128
                                         : (product_.multiplier.uses_tensor_cores ? 128 : 64) /
                                               size_of(product_.multiplier.operands);
    for (int64_t most = std::max(wanted, step); most >= step; most /= 2) {
      const int64_t blocks = ceil_div(whole, most);
      const int64_t depth =
          device.is_cpu || blocks == 1 ? round_up(ceil_div(whole, blocks), step) : most;
      const int64_t slots = device.is_cpu ? 1 : device.has_async_copies ? 3 : 2;
      for (int64_t stages = std::min(slots, blocks); stages >= 1; --stages) {
        const Schedule schedule{{{"rows", sizes.rows},
                                 {"columns", sizes.columns},
                                 {"thread_rows", sizes.thread_rows},
                                 {"thread_columns", sizes.thread_columns},
                                 {"depth", depth},
                                 {"stages", stages}}};
        if (allows(schedule)) return schedule;
      }
    }
    return std::nullopt;
  }

  /// For the busiest unit: multiply-adds, loads from shared memory, and copies into it.
  double cost(const Sizes& sizes) const {
    const DeviceLimits& device = *hardware_.device;
    const int64_t tasks = largest(product_.batch.extent) *
                          ceil_div(largest(product_.left.own.extent), sizes.rows) *
                          ceil_div(largest(product_.right.own.extent), sizes.columns);
    const int64_t turns = ceil_div(tasks, device.units);
    const auto per = [](double weight, int64_t count) {
      return weight / static_cast<double>(count);
    };
    const double copy = product_.multiplier.uses_tensor_cores ? 48 : 12;
    const double each = 1 + per(1, sizes.thread_rows) +
                        per(device.is_cpu ? 4 : 1, sizes.thread_columns) + per(copy, sizes.rows) +
                        per(copy, sizes.columns);
    // A multiprocessor needs a warp for each of its four schedulers.
    const double idle =
        device.is_cpu ? 1 : std::max(per(4 * tile::kWarp, turns * sizes.threads()), 1.0);
    return static_cast<double>(turns * sizes.rows * sizes.columns) * each * idle;
  }

  const Hardware& hardware_;
  KernelBuilder builder_;
  Product product_;
};

Schedule initial(const Problem& problem) { return Chooser(problem).ranked().at(0); }

std::vector<Schedule> vary(const Problem& problem, const Schedule& current) {
  constexpr size_t kSizesToTry = 6;
  if (current.knobs.contains("library") || current.knobs.contains("cutlass"))
    return cutlass_schedules(problem);
  const Chooser chooser(problem);
  std::vector<Schedule> found = chooser.ranked();
  found.resize(std::min(found.size(), kSizesToTry));
  for (const Schedule& next :
       {current.with("depth", current["depth"] * 2), current.with("depth", current["depth"] / 2),
        current.with("stages", std::min<int64_t>(current["stages"] + 1, 5)),
        current.with("stages", current["stages"] - 1)}) {
    if (chooser.allows(next)) found.push_back(next);
  }
  if (problem.hardware.device->has_library && as_library_call(problem))
    found.push_back({{{"library", 1}}});
  // Last, since each takes a minute to build.
  std::ranges::copy(cutlass_schedules(problem), std::back_inserter(found));
  return found;
}

}  // namespace

FamilySchedules schedules() { return {initial, vary, build}; }

}  // namespace sunward::simt::contraction
