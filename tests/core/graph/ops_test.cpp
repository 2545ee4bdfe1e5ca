#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <numeric>

#include "sunward/core/graph/interpreter.h"
#include "sunward/core/graph/ops/attention.h"
#include "sunward/core/graph/ops/convolution.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/linear.h"
#include "sunward/core/graph/ops/normalization.h"
#include "sunward/core/graph/ops/pooling.h"
#include "sunward/core/graph/ops/resize.h"
#include "sunward/core/graph/ops/views.h"
#include "sunward/core/graph/passes.h"
#include "sunward/error.h"

namespace sunward {
namespace {

using testing::AllOf;
using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsNan;
using testing::Pointwise;
using testing::ThrowsMessage;
using Reals = std::vector<double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

class Ops : public testing::Test {
 protected:
  TensorId reals(const Dims& dims, const Reals& values) {
    return b.constant(Array::of_reals(DType::f32, dims, values));
  }

  /// 1, 2, 3 and so on.
  TensorId counting(const Dims& dims) {
    Reals values(element_count(dims));
    std::iota(values.begin(), values.end(), 1);
    return reals(dims, values);
  }

  TensorId integers(const Dims& dims, const Dims& values) {
    return b.constant(Array::of_integers(DType::i64, dims, values));
  }

  Reals values_of(TensorId id) const {
    Builder copy = b;
    copy.output(id, "y");
    validate(copy.graph());
    const Array result = interpret(copy.graph(), {}).at(0);
    Reals values(result.size());
    for (int64_t i = 0; i < result.size(); ++i) values[i] = result.real_at(i);
    return values;
  }

  const Node& last_node() const { return b.graph().nodes.back(); }

  Builder b;
};

TEST_F(Ops, MatmulBroadcastsAndIsOneSumOfProducts) {
  const TensorId y = ops::matmul(b, counting({1, 2}), counting({2, 2, 2}));
  EXPECT_THAT(values_of(y), ElementsAre(7, 10, 19, 22));
  ASSERT_EQ(b.graph().nodes.size(), 1U);
  EXPECT_TRUE(last_node().body->is(Op::mul));
  EXPECT_EQ(last_node().body->tree_size, 3);
}

TEST_F(Ops, ErrorsNameTheOperatorAndTheModelsOwnDimensions) {
  const TensorId x = b.input("x", DType::f32, {b.symbol("batch", {1, 8}), 3});
  EXPECT_THAT([&] { ops::matmul(b, x, counting({4, 2})); },
              ThrowsMessage<InputError>(AllOf(HasSubstr("matmul"), HasSubstr("[batch, 3]"))));
}

TEST_F(Ops, EinsumTakesDiagonalsEllipsesAndChains) {
  const TensorId x = counting({2, 2});
  EXPECT_THAT(values_of(ops::einsum(b, "ii", {x})), ElementsAre(5));
  EXPECT_THAT(values_of(ops::einsum(b, "...i -> ...", {x})), ElementsAre(3, 7));
  EXPECT_THAT(values_of(ops::einsum(b, "ij,jk,kl->il", {x, x, x})), ElementsAre(37, 54, 81, 118));
  EXPECT_THROW(ops::einsum(b, "ij->k", {x}), InputError);
}

TEST_F(Ops, ConvolutionPaddingIsTheDomain) {
  const TensorId y =
      ops::convolution(b, counting({1, 2, 3}), counting({2, 1, 3}), {}, {{3, 1, 1, 1, 1}}, 2);
  EXPECT_THAT(values_of(y), ElementsAre(8, 14, 8, 50, 77, 50));
  EXPECT_FALSE(last_node().reduce()->domain.always());
  for (const Expr& load : loads_in(last_node().body)) EXPECT_TRUE(load->guard.always());
}

/// By its definition: each input adds a scaled copy of the filter. Both count 1, 2, 3 and so on.
Reals spread(int64_t length, const ops::WindowDim& dim) {
  Reals result(((length - 1) * dim.stride + dim.span() - dim.pad_before - dim.pad_after).value());
  for (int64_t i = 0; i < length; ++i) {
    for (int64_t tap = 0; tap < dim.size; ++tap) {
      const int64_t place = dim.source(i, tap).value();
      if (place < 0 || place >= std::ssize(result)) continue;
      result[place] += static_cast<double>((i + 1) * (tap + 1));
    }
  }
  return result;
}

TEST_F(Ops, TransposedConvolutionMatchesItsDefinition) {
  for (int64_t i = 0; i < 4 * 4 * 3 * 3; ++i) {
    const Dims c = to_dims(unflatten(i, {4, 4, 3, 3}));
    const ops::WindowDim dim = {c[0] + 1, c[1] + 1, c[2] + 1, c[3], c[3] - 1};
    b = Builder();
    const TensorId y = ops::transposed_convolution(b, counting({1, 1, 5}),
                                                   counting({1, 1, dim.size}), {}, {dim}, 1);
    EXPECT_EQ(values_of(y), spread(5, dim)) << "case " << i;
  }
}

TEST_F(Ops, TransposedConvolutionMultipliesNoInsertedZeros) {
  ops::transposed_convolution(b, counting({1, 4, 5, 5}), counting({4, 6, 2, 2}), {},
                              {{2, 2}, {2, 2}}, 1);
  int64_t flops = 0;
  for (const Node& node : b.graph().nodes) {
    if (node.reduce() != nullptr) flops += 2 * product(extents_of(node.all_axes())).value();
  }
  EXPECT_EQ(flops, 4800);
}

TEST_F(Ops, AveragePoolNeverCountsOverhang) {
  const TensorId x = reals({1, 1, 5}, {2, 4, 6, 8, 10});
  for (const auto divisor : {ops::Divisor::input_only, ops::Divisor::with_padding}) {
    EXPECT_THAT(values_of(ops::average_pool(b, x, {{2, 2}}, ops::Overhang::keep, divisor)),
                ElementsAre(3, 7, 10));
  }
}

TEST_F(Ops, LayerNormSurvivesALargeMean) {
  const TensorId x = reals({4}, {30000, 30001, 30002, 30003});
  EXPECT_THAT(values_of(ops::layer_norm(b, x, {0}, {}, 1e-5).result),
              Pointwise(DoubleNear(1e-4), Reals{-1.3416, -0.4472, 0.4472, 1.3416}));
}

TEST_F(Ops, ActivationsDoNotOverflow) {
  EXPECT_THAT(values_of(ops::unary(b, reals({2}, {120, 1000}), ops::softplus)),
              ElementsAre(120, 1000));
  EXPECT_THAT(values_of(ops::unary(b, reals({1}, {30}), ops::tanh_gelu)), ElementsAre(30));
}

TEST_F(Ops, AFullyMaskedRowIsZerosInAttentionAndNanInSoftmax) {
  const TensorId x = counting({1, 1, 3, 1});
  const TensorId mask = reals({3}, Reals(3, -kInfinity));
  EXPECT_THAT(values_of(ops::attention(b, x, x, x, {.mask = mask}).result), ElementsAre(0, 0, 0));
  EXPECT_THAT(values_of(ops::softmax(b, mask, {0})), Each(IsNan()));
}

TEST_F(Ops, CausalAttentionAlignsByTheFirstQuery) {
  const TensorId query = reals({1, 1, 2, 1}, {0, 0});
  const TensorId x = counting({1, 1, 4, 1});
  EXPECT_THAT(values_of(ops::attention(b, query, x, x, {.reach_after = 0}).result),
              ElementsAre(1, 1.5));
  EXPECT_THAT(
      values_of(ops::attention(b, query, x, x, {.reach_after = 0, .first_query = 2}).result),
      ElementsAre(2, 2.5));
}

TEST_F(Ops, GatherIsDirectOnlyForEvenSteps) {
  const TensorId x = counting({6});
  EXPECT_THAT(values_of(ops::gather(b, x, integers({2, 2}, {-1, -2, -4, -5}), 0)),
              ElementsAre(6, 5, 3, 2));
  EXPECT_THAT(last_node().body->indirect_dims, IsEmpty());
  EXPECT_THAT(values_of(ops::gather(b, x, integers({3}, {1, 0, -1}), 0)), ElementsAre(2, 1, 6));
  EXPECT_THAT(last_node().body->indirect_dims, ElementsAre(0));
  EXPECT_THROW(ops::gather(b, x, integers({}, {6}), 0), InputError);
}

TEST_F(Ops, PadModesCropFirst) {
  const auto padded = [&](int64_t before, int64_t after, ops::PadMode mode) {
    return values_of(
        ops::pad(b, counting({3}), {before}, {after}, mode, constant(DType::f32, 9.0)));
  };
  EXPECT_THAT(padded(1, -1, ops::PadMode::constant), ElementsAre(9, 1, 2));
  EXPECT_THAT(padded(2, 1, ops::PadMode::edge), ElementsAre(1, 1, 1, 2, 3, 3));
  EXPECT_THAT(padded(4, 2, ops::PadMode::reflect), ElementsAre(1, 2, 3, 2, 1, 2, 3, 2, 1));
  EXPECT_THAT(padded(-1, 2, ops::PadMode::wrap), ElementsAre(2, 3, 2, 3));
}

TEST_F(Ops, ConcatTakesThousandsOfParts) {
  const std::vector<TensorId> parts(5000, counting({2}));
  const Reals values = values_of(ops::concat(b, parts, 0));
  ASSERT_EQ(values.size(), 10000U);
  for (size_t i = 0; i < values.size(); ++i) ASSERT_EQ(values[i], i % 2 + 1);
}

TEST_F(Ops, ViewsKeepSizeSymbols) {
  const Size batch = b.symbol("batch", {1, 8});
  const Size length = b.symbol("length", {1, 64});
  const TensorId x = b.input("x", DType::f32, {batch, length + 1, 12});
  EXPECT_EQ(b.shape(ops::reshape(b, x, {length + 1, -1, 4})), (Shape{length + 1, batch * 3, 4}));
  const ops::Stride tail = ops::clamped_stride(b.shape(x), 1, 1, INT64_MAX, 1);
  EXPECT_EQ(b.shape(ops::slice(b, x, {tail})), (Shape{batch, length, 12}));
  EXPECT_THROW(ops::reshape(b, x, {-1, 5}), InputError);
}

TEST_F(Ops, NearestResizeByAWholeFactorIsOneDirectLoad) {
  const auto half = [](int64_t output, int64_t, int64_t) {
    return static_cast<double>(output) / 2;
  };
  const TensorId y = ops::resize(b, counting({1, 2}), {{0, 2, half}, {1, 4, half}}, {});
  EXPECT_THAT(values_of(y), ElementsAre(1, 1, 2, 2, 1, 1, 2, 2));
  ASSERT_EQ(b.graph().nodes.size(), 1U);
  EXPECT_EQ(last_node().body->tree_size, 1);
}

}  // namespace
}  // namespace sunward
