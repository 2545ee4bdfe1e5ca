#include "sunward/core/graph/ops/roi_align.h"

#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/views.h"
#include "sunward/error.h"

namespace sunward::ops {
namespace {

/// One of the two pixels beside a sample.
struct RoiTap {
  Expr position;  ///< An i32, which is -1 for a sample that lies outside the image.
  Expr weight;
};

/// The samples along one dimension of the image. A place among them is {box, bin, sample, side}.
class RoiAxis {
 public:
  RoiAxis(Builder& b, TensorId boxes, int64_t corner, Size length, Size bins,
          const RoiOptions& options)
      : b_(b),
        type_(b.type(boxes)),
        length_(std::move(length)),
        bins_{b.shape(boxes)[0], std::move(bins)},
        samples_(options.samples) {
    const auto edge = [&](const Indices& at, int64_t which) {
      return scaled(b.at(boxes, {at[0], which}), options.scale) -
             constant(type_, options.half_pixel ? 0.5 : 0);
    };
    starts_ = b.map({bins_[0]}, [&](const Indices& at) { return edge(at, corner); });
    bin_sizes_ = b.map({bins_[0]}, [&](const Indices& at) {
      const Expr size = edge(at, corner + 2) - edge(at, corner);
      return (options.half_pixel ? size : apply(Op::max, size, like(size, 1))) /
             number(type_, bins_[1]);
    });
    if (samples_ > 0) {
      store_taps();
    } else {
      find_live_samples();
    }
  }

  /// Adaptive samples lie over half a pixel apart, which limits how many can meet the image.
  Size most_samples() const { return samples_ > 0 ? samples_ : (2 * largest(length_)) + 6; }

  Predicate is_live(const Indices& place) const {
    if (samples_ > 0) return {};
    return Predicate::below(place[2], b_.lookup(live_counts_, part(place, 0, 2)));
  }

  /// Of one bin, with those outside the image.
  Expr sample_count(const Index& box) const {
    if (samples_ > 0) return constant(type_, static_cast<double>(samples_));
    return relu(apply(Op::ceil, b_.at(bin_sizes_, {box})));
  }

  RoiTap tap(const Indices& place) const {
    if (samples_ > 0) return {b_.at(positions_, place), b_.at(weights_, place)};
    return tap_of_sample(place, b_.at(first_live_, part(place, 0, 2)) + number(type_, place[2]));
  }

 private:
  Expr bin_start(const Indices& at) const {
    return b_.at(starts_, {at[0]}) + (number(type_, at[1]) * b_.at(bin_sizes_, {at[0]}));
  }

  /// A sample within one pixel of the image reads its border.
  RoiTap tap_of_sample(const Indices& place, const Expr& sample) const {
    const Expr point = bin_start(place) + ((sample + like(sample, 0.5)) *
                                           b_.at(bin_sizes_, {place[0]}) / sample_count(place[0]));
    const Expr is_near = apply(Op::bit_and, apply(Op::less_equal, like(point, -1), point),
                               apply(Op::less_equal, point, number(type_, length_)));
    const Expr last = number(type_, length_ - 1);
    const Expr inside = apply(Op::min, relu(point), last);
    const Expr before = apply(Op::floor, inside);
    const Expr pixel = apply(Op::min, before + number(type_, place[3]), last);
    const Expr past = inside - before;
    return {cast(select(is_near, pixel, like(pixel, -1)), DType::i32),
            select(test(Predicate::below(place[3], 1)), like(past, 1) - past, past)};
  }

  void store_taps() {
    const Shape shape = joined(bins_, {samples_, 2});
    const auto own = [&](const Indices& at) { return tap_of_sample(at, number(type_, at[2])); };
    positions_ = b_.map(shape, [&](const Indices& at) { return own(at).position; });
    weights_ = b_.map(shape, [&](const Indices& at) { return own(at).weight; });
  }

  /// Leaves out the samples before the image, so that a box of any size takes limited work.
  void find_live_samples() {
    first_live_ = b_.map(bins_, [&](const Indices& at) {
      const Expr gap = constant(type_, -1.0) - bin_start(at);
      const Expr before = apply(Op::floor, gap * sample_count(at[0]) / b_.at(bin_sizes_, {at[0]}));
      const Expr skipped = apply(Op::min, before, sample_count(at[0])) - like(gap, 1);
      return select(apply(Op::less, like(gap, 0), skipped), skipped, like(gap, 0));
    });
    const int64_t most = most_samples().value();
    // A table cannot be empty, so it has a row to spare.
    live_counts_ = b_.map({bins_[0] + 1, bins_[1]}, [&](const Indices& at) {
      const Expr rest = sample_count(at[0]) - b_.at(first_live_, at);
      const Expr count = cast(clamp(rest, 0, static_cast<double>(most)), DType::i32);
      return guarded(Predicate::below(at[0], bins_[0]), count, like(count, 0));
    });
    b_.declare_range(live_counts_, {{0, most}});
  }

  Builder& b_;
  DType type_;
  Size length_;
  Shape bins_;  ///< {boxes, bins}
  int64_t samples_;
  TensorId starts_ = 0;
  TensorId bin_sizes_ = 0;
  // With a fixed number of samples.
  TensorId positions_ = 0;
  TensorId weights_ = 0;
  // With an adaptive one.
  TensorId first_live_ = 0;
  TensorId live_counts_ = 0;
};

void expect_boxes(const Builder& b, TensorId x, TensorId boxes, TensorId images,
                  const RoiOptions& options) {
  const Size count = expect_rank(b, "RoI align", boxes, 2)[0];
  expect_shape(b, "RoI align", "boxes", b.shape(boxes), {count, 4});
  expect_shape(b, "RoI align", "batch indices", b.shape(images), {count});
  if (!is_float(b.type(x)) || largest(options.height) < 1 || largest(options.width) < 1) {
    throw InputError("RoI align expects floats and at least one bin, found {} and {}",
                     numpy_name_of(b.type(x)), text_of(b, {options.height, options.width}));
  }
}

}  // namespace

TensorId roi_align(Builder& b, TensorId x, TensorId boxes, TensorId images,
                   const RoiOptions& options) {
  const Shape from = expect_rank(b, "RoI align", x, 4);
  expect_boxes(b, x, boxes, images, options);
  // With channels innermost, each tap reads one run of memory.
  const TensorId pixels = transpose(b, widened(b, x), {0, 2, 3, 1});
  boxes = cast_to(b, boxes, b.type(pixels));
  const RoiAxis rows(b, boxes, 1, from[2], options.height, options);
  const RoiAxis columns(b, boxes, 0, from[3], options.width, options);

  const auto term = [&](const Indices& at, const Indices& over) {
    const Indices down{at[0], at[1], over[0], over[1]};
    const Indices across{at[0], at[2], over[2], over[3]};
    const RoiTap row = rows.tap(down);
    const RoiTap column = columns.tap(across);
    const Expr pixel = indirect_load(
        pixels, b.type(pixels), {0, 0, 0, at[3]}, {0, 1, 2},
        {cast(b.at(images, {at[0]}), DType::i64), cast(relu(row.position), DType::i64),
         cast(relu(column.position), DType::i64)});
    const Expr is_outside =
        apply(Op::less, apply(Op::min, row.position, column.position), like(row.position, 0));
    return Builder::Term{select(is_outside, like(pixel, 0), row.weight * column.weight * pixel),
                         rows.is_live(down) & columns.is_live(across)};
  };
  const Shape shape{b.shape(boxes)[0], options.height, options.width, from[1]};
  const TensorId joined_taps = b.reduce(options.takes_maximum ? Reducer::max : Reducer::sum, shape,
                                        {rows.most_samples(), 2, columns.most_samples(), 2}, term);
  const TensorId pooled = b.map(shape, [&](const Indices& at) {
    const Expr value = b.at(joined_taps, at);
    const Expr count = rows.sample_count(at[0]) * columns.sample_count(at[0]);
    return cast(select(apply(Op::equal, count, like(count, 0)), like(value, 0),
                       options.takes_maximum ? value : value / count),
                b.type(x));
  });
  return transpose(b, pooled, {0, 3, 1, 2});
}

}  // namespace sunward::ops
