// Operators that turn records into features.

#include <algorithm>

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::onnx {
namespace {

/// [rows, grams]: how often each of `grams`, [grams, length], is in a row of `x`, with a gap of up
/// to `most_skipped` that is the same between all its items.
TensorId count_grams(Builder& b, TensorId x, TensorId grams, int64_t most_skipped) {
  const Shape rows = b.shape(x);
  const int64_t length = b.shape(grams)[1].value();
  const int64_t gaps = length == 1 ? 1 : std::min(most_skipped, largest(rows[1])) + 1;
  return b.reduce(
      Reducer::sum, {rows[0], b.shape(grams)[0]}, {gaps, rows[1]},
      [&](const Indices& at, const Indices& over) {
        Expr matches = constant(DType::boolean, 1.0);
        for (int64_t i = 0; i < length; ++i) {
          const Index place = over[1] + (i * (over[0] + 1));
          const Expr is_same =
              apply(Op::equal, cast(b.at(x, {at[0], place}), DType::i64), b.at(grams, {at[1], i}));
          matches =
              apply(Op::bit_and, matches,
                    guarded(Predicate::below(place, rows[1]), is_same, ops::like(is_same, 0)));
        }
        return Builder::Term{cast(matches, DType::f32)};
      });
}

/// The pool lists its grams by length, and each has a column of the result.
TensorId gram_frequencies(Call& call, TensorId x) {
  Builder& b = call.builder();
  const Dims pool = call.get<Dims>("pool_int64s");
  const Dims columns = call.get<Dims>("ngram_indexes");
  Dims starts = call.get<Dims>("ngram_counts");
  starts.push_back(std::ssize(pool));
  const Range lengths{call.get<int64_t>("min_gram_length"), call.get<int64_t>("max_gram_length")};
  const int64_t most_skipped = std::max<int64_t>(call.get<int64_t>("max_skip_count"), 0);
  if (columns.empty() || std::ranges::min(columns) < 0 || starts[0] < 0 ||
      !std::ranges::is_sorted(starts))
    throw InputError(
        "expected ngram_indexes from 0 on, and ngram_counts that rise within the pool");
  TensorId totals = ops::full(b, {b.shape(x)[0], Size(std::ranges::max(columns)) + 1}, Expr());
  for (int64_t length = 1, first = 0; length < std::ssize(starts); ++length) {
    const int64_t count = (starts[length] - starts[length - 1]) / length;
    if (first + count > std::ssize(columns))
      Call::refuse_attribute("ngram_indexes", "is too short");
    if (count > 0 && length >= lengths.min && length <= lengths.max) {
      const auto items = pool.begin() + starts[length - 1];
      const TensorId grams = b.constant(
          Array::of_integers(DType::i64, {count, length}, {items, items + (count * length)}));
      const TensorId places = b.constant(Array::of_integers(
          DType::i64, {count}, {columns.begin() + first, columns.begin() + first + count}));
      totals = ops::scatter_subscripts(b, totals, {std::nullopt, places},
                                       count_grams(b, x, grams, most_skipped), Reducer::sum);
    }
    first += count;
  }
  return totals;
}

TensorId tf_idf(Call& call) {
  enum class Mode : uint8_t { counts, weights, both };
  Builder& b = call.builder();
  const bool is_one_row = call.rank(0) < 2;
  const TensorId x =
      is_one_row ? ops::reshape(b, call.input(0), {1, product(call.shape(0))}) : call.input(0);
  ops::expect_rank(b, "TfIdfVectorizer", x, 2);
  TensorId values = gram_frequencies(call, x);
  const auto mode = call.choose<Mode>(
      "mode", {{"TF", Mode::counts}, {"IDF", Mode::weights}, {"TFIDF", Mode::both}});
  if (mode == Mode::weights)
    values = ops::unary(
        b, values, [](const Expr& count) { return apply(Op::min, count, ops::like(count, 1)); });
  const auto weights = call.find<std::vector<double>>("weights");
  if (weights && !weights->empty() && mode != Mode::counts)
    values = ops::binary(b, values,
                         b.constant(Array::of_reals(DType::f32, {std::ssize(*weights)}, *weights)),
                         Op::mul);
  return is_one_row ? ops::squeeze(b, values, {0}) : values;
}

TensorId binarize(Call& call) {
  return ops::unary(call.builder(), call.input(0), [&](const Expr& x) {
    const Expr value = x.type() == DType::f32 ? x : cast(x, DType::f64);
    return cast(apply(Op::less, ops::like(value, call.get_real("threshold", 0)), value), x.type());
  });
}

TensorId extract_features(Call& call) {
  Builder& b = call.builder();
  const TensorId x = call.rank(0) == 1 ? ops::unsqueeze(b, call.input(0), {0}) : call.input(0);
  const Shape shape = ops::expect_min_rank(b, "ArrayFeatureExtractor", x, 2);
  call.require().between(call.input(1), 0, shape.back(), "an index");
  return ops::gather(b, x, ops::reshape(b, call.input(1), {product(call.shape(1))}),
                     shape.size() - 1);
}

}  // namespace

OperatorTable feature_operators() {
  return {
      {"TfIdfVectorizer", tf_idf},
      {"ai.onnx.ml.ArrayFeatureExtractor", extract_features},
      {"ai.onnx.ml.Binarizer", binarize},
  };
}

}  // namespace sunward::onnx
