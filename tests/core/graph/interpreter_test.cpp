#include "sunward/core/graph/interpreter.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "sunward/core/graph/builder.h"
#include "sunward/error.h"

namespace sunward {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsNan;
using ::testing::ThrowsMessage;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

std::vector<double> reals(const Array& array) {
  std::vector<double> values(array.size());
  for (int64_t i = 0; i < array.size(); ++i) values[i] = array.real_at(i);
  return values;
}

TensorId row(Builder& b, const std::vector<double>& values, DType type = DType::f32) {
  return b.constant(Array::of_reals(type, {std::ssize(values)}, values), "row");
}

std::vector<double> run(Builder b, TensorId output) {
  b.output(output, "y");
  return reals(interpret(b.graph(), {}).back());
}

TensorId reduce_row(Builder& b, Reducer reducer, TensorId x) {
  return b.reduce(reducer, {}, b.shape(x),
                  [&](auto& /*at*/, auto& over) { return Builder::Term{b.at(x, over)}; });
}

std::vector<double> reduced(Reducer reducer, const std::vector<double>& values) {
  Builder b;
  const TensorId y = reduce_row(b, reducer, row(b, values));
  return run(b, y);
}

TEST(Interpreter, ReductionsKeepNanAndFindTheFirstExtreme) {
  EXPECT_THAT(reduced(Reducer::max, {2, kNan, 3}), ElementsAre(IsNan()));
  EXPECT_THAT(reduced(Reducer::argmax, {2, kNan, 3, kNan}), ElementsAre(1));
  EXPECT_THAT(reduced(Reducer::argmin, {2, 1, 3, 1}), ElementsAre(1));
  EXPECT_THAT(reduced(Reducer::argmax, {-INFINITY, -INFINITY}), ElementsAre(0));
  EXPECT_THAT(reduced(Reducer::product, {2, 3, 4}), ElementsAre(24));
  EXPECT_THAT(reduced(Reducer::sum, {}), ElementsAre(0));
  EXPECT_THAT(reduced(Reducer::max, {}), ElementsAre(-INFINITY));
  std::vector<double> long_row(1500);
  long_row[1201] = 1;
  EXPECT_THAT(reduced(Reducer::argmax, long_row), ElementsAre(1201));
}

TEST(Interpreter, SortIsStableWithNanLargest) {
  Builder b;
  const TensorId x = row(b, {2, kNan, 1, 2, 5});
  const Axes axes = make_axes("i", {5});
  const auto sort = [&](bool descending, int64_t kept) {
    const Node node{.axes = axes, .body = b.at(x, indices_of(axes)), .kind = Sort{0, descending}};
    return reals(evaluate_constant(b.graph(), node, DType::i64, {kept}));
  };
  EXPECT_THAT(sort(false, 5), ElementsAre(2, 0, 3, 4, 1));
  EXPECT_THAT(sort(true, 4), ElementsAre(1, 4, 0, 3));
}

TEST(Interpreter, RoundsOnlyAtCastsAndOutputs) {
  Builder b;
  const TensorId x = row(b, {16777216, 2049, 70000});
  const Expr one = constant(DType::f32, 1.0);
  const TensorId more = b.map({3}, [&](auto& at) { return b.at(x, at) + one; });
  const TensorId back = b.map({3}, [&](auto& at) { return b.at(more, at) - b.at(x, at); });
  const TensorId half =
      b.map({3}, [&](auto& at) { return cast(cast(b.at(x, at), DType::f16), DType::f32); });
  EXPECT_THAT(run(b, back), ElementsAre(1, 1, 1));
  EXPECT_THAT(run(b, half), ElementsAre(INFINITY, 2048, INFINITY));
  EXPECT_EQ(interpret_elements(b.graph(), back, {0}, {})[0].real, 1);
  EXPECT_EQ(interpret_elements(b.graph(), back, {0}, {}, Precision::declared)[0].real, 0);
}

TEST(Interpreter, DeclaredPrecisionRoundsEachStepOfAReduction) {
  Builder b;
  const TensorId sum = reduce_row(b, Reducer::sum, row(b, std::vector(8192, 1.0), DType::bf16));
  EXPECT_EQ(interpret_elements(b.graph(), sum, {0}, {})[0].real, 8192);
  EXPECT_EQ(interpret_elements(b.graph(), sum, {0}, {}, Precision::declared)[0].real, 256);
}

TEST(Interpreter, AnIndirectIndexOutsideIsAnErrorOnlyWhereItIsRead) {
  Builder b;
  const TensorId table = row(b, {10, 20, 30});
  const TensorId ids = row(b, {2, 0, 3}, DType::i64);
  const auto look_up = [&](const Index& i) {
    return indirect_load(table, DType::f32, {0}, {0}, {b.at(ids, {i})});
  };
  Builder safe = b;
  const TensorId selected = safe.map({3}, [&](auto& at) {
    return guarded(Predicate::below(at[0], 2), look_up(at[0]), constant(DType::f32, -1.0));
  });
  const TensorId summed = safe.reduce(Reducer::sum, {}, {3}, [&](auto& /*at*/, auto& over) {
    return Builder::Term{look_up(over[0]), Predicate::below(over[0], 2)};
  });
  EXPECT_THAT(run(safe, selected), ElementsAre(30, 10, -1));
  EXPECT_THAT(run(safe, summed), ElementsAre(40));

  const TensorId all = b.map({3}, [&](auto& at) { return look_up(at[0]); });
  EXPECT_THAT([&] { run(b, all); },
              ThrowsMessage<InputError>(HasSubstr("index 3 is outside dimension 0 of 'row'")));
}

TEST(Interpreter, AScatterOutsideItsTensorIsAnError) {
  Builder b;
  const Scatter scatter{.base = row(b, {1, 2}), .position = {index_value(-1)}};
  const TensorId y = b.add({.kind = scatter}, DType::f32, {2});
  EXPECT_THROW(run(b, y), InputError);
  EXPECT_THROW(interpret_elements(b.graph(), y, {0}, {}), InputError);
}

TEST(Interpreter, RefusesWrongInputs) {
  Builder b;
  b.output(b.input("x", DType::f32, {2}), "y");
  EXPECT_THROW(interpret(b.graph(), {}), InputError);
  EXPECT_THAT([&] { interpret(b.graph(), {Array(DType::f32, {3})}); },
              ThrowsMessage<InputError>(HasSubstr("'x' must be float32[2], but float32[3]")));
}

TEST(Interpreter, NeverReadsOutsideATensor) {
  Builder b;
  const TensorId x = row(b, {1, 2});
  const TensorId y = b.map({3}, [&](auto& at) { return b.at(x, at); });
  EXPECT_THROW(run(b, y), Error);
}

TEST(InterpretElements, ReadsKnownTensorsInAnyLayout) {
  Builder b;
  const TensorId x = b.input("x", DType::f32, {2, 3});
  const TensorId y = b.map({2, 3}, [&](auto& at) { return -b.at(x, at); });
  const StridedValues transposed{Array::of_reals(DType::f32, {6}, {1, 4, 2, 5, 3, 6}), {1, 2}};
  EXPECT_EQ(interpret_elements(b.graph(), y, {1}, {{x, transposed}})[0].real, -2);
  EXPECT_EQ(interpret_elements(b.graph(), y, {3}, {{y, transposed}})[0].real, 4);
  EXPECT_THROW(interpret_elements(b.graph(), y, {0}, {}), Error);
}

TEST(InterpretElements, TouchesOnlyWhatItNeedsOfHugeTensors) {
  constexpr int64_t kSide = int64_t{1} << 21;
  Builder b;
  const TensorId x = b.map({kSide, kSide}, [](auto& at) { return index_value(at[0] + at[1]); });
  const TensorId y = b.reduce(Reducer::sum, {kSide}, {1000}, [&](auto& at, auto& over) {
    return Builder::Term{b.at(x, {at[0], over[0]})};
  });
  EXPECT_EQ(interpret_elements(b.graph(), y, {kSide - 1}, {})[0].integer,
            (1000 * (kSide - 1)) + 499500);
}

TEST(InterpretElements, FollowsLongChainsWithSharedParts) {
  Builder b;
  TensorId x = row(b, {1, 3});
  for (int i = 0; i < 3000; ++i) {
    x = b.map({2}, [&](auto& at) {
      return (b.at(x, at) + b.at(x, {1 - at[0]})) / constant(DType::f32, 2.0) +
             constant(DType::f32, 1.0);
    });
  }
  EXPECT_EQ(interpret_elements(b.graph(), x, {1}, {})[0].real, 3002);
}

}  // namespace
}  // namespace sunward
