
#include <cmath>

#include "sunward/compiler/import/traced/operators.h"
#include "sunward/core/graph/ops/bits.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/linear.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/solvers.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::traced {
namespace {

/// Bytes hold two floats of 4 bits each along the depth, the first in the low bits.
TensorId unpacked_floats(Builder& b, TensorId x, size_t depth_dim) {
  if (b.type(x) != DType::u8) return x;
  const Shape from = b.shape(x);
  const TensorId codes =
      b.map(ops::replaced(from, depth_dim, 2 * from[depth_dim]), [&](const Indices& at) {
        const Expr byte = b.at(x, ops::replaced(at, depth_dim, at[depth_dim] / 2));
        return cast(apply(Op::shift_right, byte, ops::number(DType::u8, at[depth_dim] % 2 * 4)),
                    DType::u4);
      });
  return ops::bit_cast(b, codes, DType::f4e2m1);
}

/// Dequantises an operand with scales of 8 bits: powers of two for blocks of 32 (MX), or floats for
/// blocks of 16 (NVFP4). They lie as cuBLAS wants them, in tiles of 128 rows by 4 blocks.
TensorId with_tiled_scales(Builder& b, TensorId packed, TensorId scales, size_t depth_dim) {
  const TensorId x = unpacked_floats(b, packed, depth_dim);
  const Shape shape = b.shape(x);
  const bool are_powers = b.type(scales) == DType::u8;
  const int64_t block = are_powers ? 32 : 16;
  const Shape tiles{ceil_quotient(shape[1 - depth_dim], 128),
                    ceil_quotient(shape[depth_dim], 4 * block), 32, 4, 4};
  const TensorId factors = ops::unary(b, ops::reshape(b, scales, tiles), [&](const Expr& code) {
    const Expr value = cast(code, DType::f64);
    if (!are_powers) return cast(code, DType::f32);
    const Expr power = apply(Op::pow, ops::like(value, 2), value - ops::like(value, 127));
    return cast(select(apply(Op::equal, code, ops::like(code, 255)), ops::like(value, NAN), power),
                DType::f32);
  });
  return b.map(shape, [&](const Indices& at) {
    const Index& row = at[1 - depth_dim];
    const Index column = at[depth_dim] / block;
    return cast(b.at(x, at), DType::f32) *
           b.at(factors, {row / 128, column / 4, row % 32, row / 32 % 4, column % 4});
  });
}

/// Dequantises one operand. Its scales have its rank or none, and each covers an equal block.
TensorId with_scales(Call& call, Key values, Key scales, size_t depth_dim) {
  constexpr int64_t kBlock = 128;
  Builder& b = call.builder();
  const Shape shape = call.shape_of(values);
  const TensorId factors = call.tensor(scales);
  if (bits_of(b.type(factors)) == 8)
    return with_tiled_scales(b, call.tensor(values), factors, depth_dim);
  if (product(b.shape(factors)) != 1) {
    const Shape counts = ops::expect_rank(b, "_scaled_mm", factors, 2);
    const size_t other = 1 - depth_dim;
    const bool by_blocks =
        counts[depth_dim] == ceil_quotient(shape[depth_dim], kBlock) &&
        (counts[other] == shape[other] || counts[other] == ceil_quotient(shape[other], kBlock));
    if (!by_blocks)
      ops::expect_shape(b, "_scaled_mm", "scales", counts, ops::replaced(shape, depth_dim, 1));
  }
  return b.map(shape, [&](const Indices& at) {
    const Shape counts = b.shape(factors);
    Indices block(counts.size());
    for (size_t dim = 0; dim < counts.size(); ++dim) {
      if (counts[dim] != 1) block[dim] = counts[dim] == shape[dim] ? at[dim] : at[dim] / kBlock;
    }
    return cast(b.at(call.tensor(values), at), DType::f32) * cast(b.at(factors, block), DType::f32);
  });
}

TensorId scaled_mm(Call& call) {
  Builder& b = call.builder();
  if (call.has("scale_result") && bits_of(call.type()) <= 8)
    throw InputError("scale_result is not supported; scale a wider result instead");
  const TensorId left = with_scales(call, 0, "scale_a", 1);
  const auto bias =
      call.has("bias") ? std::optional(call.operand("bias", DType::f32)) : std::nullopt;
  return ops::gemm(b, left, with_scales(call, 1, "scale_b", 0), bias, {});
}

TensorId transposed(Builder& b, TensorId x) {
  ops::DimList order = ops::dims_between(0, ops::expect_min_rank(b, "a solver", x, 2).size());
  std::swap(order.back(), order.end()[-2]);
  return ops::transpose(b, x, order);
}

/// LAPACK's status: 0, or the number from 1 of the first element of a vector that is not good.
TensorId status_of(Call& call, TensorId vectors, const ops::UnaryFormula& is_bad) {
  Builder& b = call.builder();
  const ops::Over last{{b.shape(vectors).size() - 1}, false};
  const TensorId bad = ops::cast_to(b, ops::unary(b, vectors, is_bad), DType::i32);
  return ops::binary(
      b, ops::reduce_over(b, bad, Reducer::argmax, last),
      ops::reduce_over(b, bad, Reducer::max, last),
      [](const Expr& place, const Expr& any) { return (cast(place, DType::i32) + any) * any; });
}

Expr is_zero(const Expr& x) { return apply(Op::equal, x, ops::like(x, 0)); }

void require_success(Call& call, TensorId status) {
  call.require().all_true(ops::unary(call.builder(), status, is_zero),
                          "a matrix is singular, or is not positive definite");
}

Results with_status(Call& call, Results results, TensorId status) {
  if (call.flag("check_errors")) require_success(call, status);
  results.push_back(status);
  return results;
}

/// `matrix @ x = right`, or `x @ matrix = right`. Their batches broadcast.
ops::Elimination solved(Call& call, TensorId matrix, TensorId right) {
  Builder& b = call.builder();
  const auto oriented = [&](TensorId x) { return call.flag("left") ? x : transposed(b, x); };
  const Shape batch = ops::part(b.shape(right), 0, b.shape(right).size() - 2);
  const Shape square = ops::part(b.shape(matrix), b.shape(matrix).size() - 2);
  const auto [solution, pivots] = ops::eliminate(
      b, oriented(ops::expand(b, matrix, ops::joined(batch, square))), oriented(right));
  return {oriented(solution), pivots};
}

Results solve(Call& call) {
  Builder& b = call.builder();
  if (call.wants(1) || call.wants(2)) throw InputError("its factors are not supported");
  const Shape matrix = call.shape_of(0);
  const bool is_vector =
      call.rank_of(1) == 1 || call.shape_of(1) == ops::part(matrix, 0, matrix.size() - 1);
  TensorId right = ops::expand(b, call.tensor(1), call.shape());
  if (is_vector) right = ops::unsqueeze(b, right, {call.shape().size()});
  const auto [solution, pivots] = solved(call, call.tensor(0), right);
  const TensorId result = ops::reshape(b, solution, call.shape());
  const TensorId status = status_of(call, pivots, is_zero);
  // The status has the matrix's own batch.
  const Shape batch = b.shape(status);
  const TensorId own = b.map(call.shape(3), [&](const Indices& at) {
    return b.at(status, ops::joined(Indices(batch.size() - at.size()), at));
  });
  return with_status(call, {result, result, result}, own);
}

TensorId solve_triangular(Call& call) {
  Builder& b = call.builder();
  const TensorId triangle = ops::triangle(b, call.tensor(0), call.flag("upper"), 0);
  const TensorId matrix = b.map(b.shape(triangle), [&](const Indices& at) {
    const Expr value = b.at(triangle, at);
    if (!call.flag("unitriangular")) return value;
    return select(test(Predicate::inside(at.back() - at.end()[-2], 1)), ops::like(value, 1), value);
  });
  const auto [solution, pivots] =
      solved(call, matrix, ops::expand(b, call.tensor(1), call.shape()));
  require_success(call, status_of(call, pivots, is_zero));
  return solution;
}

Results invert(Call& call) {
  const auto [inverse, pivots] = ops::eliminate(call.builder(), call.tensor(0), std::nullopt);
  return with_status(call, inverse, status_of(call, pivots, is_zero));
}

TensorId over_pivots(Call& call, TensorId pivots, Reducer reducer, const ops::UnaryFormula& term) {
  return ops::reduce_over(call.builder(), pivots, reducer, {{call.rank_of(0) - 2}, false}, term);
}

TensorId determinant(Call& call) {
  return over_pivots(call, ops::eliminate(call.builder(), call.tensor(0), std::nullopt).pivots,
                     Reducer::product, {});
}

Results log_determinant(Call& call) {
  const TensorId pivots = ops::eliminate(call.builder(), call.tensor(0), std::nullopt).pivots;
  return {over_pivots(call, pivots, Reducer::product, ops::sign),
          over_pivots(call, pivots, Reducer::sum,
                      [](const Expr& x) { return apply(Op::log, apply(Op::abs, x)); })};
}

Results cholesky(Call& call) {
  Builder& b = call.builder();
  const auto oriented = [&](TensorId x) { return call.flag("upper") ? transposed(b, x) : x; };
  const TensorId factor = ops::cholesky(b, oriented(call.tensor(0)));
  const TensorId diagonal =
      b.map(ops::part(call.shape(), 0, call.rank_of(0) - 1),
            [&](const Indices& at) { return b.at(factor, ops::joined(at, {at.back()})); });
  const auto is_bad = [](const Expr& x) {
    return apply(Op::bit_not, apply(Op::less, ops::like(x, 0), x));
  };
  return with_status(call, oriented(factor), status_of(call, diagonal, is_bad));
}

}  // namespace

OperatorRows aten_matrix_operators() {
  return {
      {"_scaled_mm.default", scaled_mm},
      {"_linalg_solve_ex.default", solve},
      {"linalg_solve_triangular.default", solve_triangular},
      {"linalg_inv_ex.default", invert},
      {"_linalg_det.default", determinant},
      {"_linalg_slogdet.default", log_determinant},
      {"linalg_cholesky_ex.default", cholesky},
      {"_linalg_check_errors.default",
       [](Call& call) {
         require_success(call, call.tensor(0));
         return Results();
       }},
  };
}

}  // namespace sunward::traced
