#include "sunward/core/graph/ops/fourier.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/views.h"
#include "sunward/error.h"

namespace sunward::ops {
namespace {

// A `signal` here is [batch..., parts, time]. It has one part if it is real, and else two.

/// A stage is a product with a dense matrix, which register tiles compute faster than butterflies.
constexpr int64_t kLargestRadix = 32;
/// Up to this, one stage takes a whole length or a prime factor.
constexpr int64_t kLargestDense = 96;
constexpr int64_t kLongestTransform = int64_t{1} << 26;

struct Transform {
  int64_t length = 0;
  bool inverse = false;
  int64_t outputs = 0;       ///< How many of the first frequencies are wanted.
  int64_t output_parts = 2;  ///< With 1, only their real parts are.
};

/// exp(+-2 pi i k / n), exact on the axes.
std::complex<double> root_of_unity(int64_t k, int64_t n, bool inverse) {
  k %= n;
  const std::complex<double> root = std::polar(
      1.0, (inverse ? 2 : -2) * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n));
  return 4 * k % n == 0 ? std::complex(std::round(root.real()), std::round(root.imag())) : root;
}

/// [2, count], with the real parts first.
TensorId complex_constant(Builder& b, DType type, int64_t count,
                          const std::function<std::complex<double>(int64_t)>& element) {
  const Array array(type, {2, count});
  for (int64_t i = 0; i < count; ++i) {
    const std::complex<double> value = element(i);
    array.set(i, {.real = value.real()});
    array.set(count + i, {.real = value.imag()});
  }
  return b.constant(array);
}

/// One part of x * w, where `x` and `w` give their own parts.
Expr part_of_product(const Index& which, const std::function<Expr(const Index&)>& x,
                     const std::function<Expr(const Index&)>& w) {
  return (x(which) * w(0)) + (x(1 - which) * select(test(Predicate::below(which, 1)), -w(1), w(1)));
}

/// Few and even factors of the length, or none if it has a large prime one.
Dims radices_of(int64_t length) {
  if (length <= kLargestDense) return {length};
  Dims primes;
  for (int64_t factor = 2; factor <= kLargestDense; ++factor) {
    for (; length % factor == 0; length /= factor) primes.insert(primes.begin(), factor);
  }
  if (length > 1) return {};
  for (size_t count = 2;; ++count) {
    Dims radices(count, 1);
    for (const int64_t prime : primes) *std::ranges::min_element(radices) *= prime;
    const auto fits = [&](int64_t radix) { return radix <= std::max(kLargestRadix, primes[0]); };
    if (std::ranges::all_of(radices, fits)) return radices;
  }
}

/// Cooley and Tukey's algorithm. Between stages the state is [batch..., parts, time, digits...]:
/// each stage divides the time by its radix, and adds a digit of the frequency, lowest first.
class Stages {
 public:
  Stages(Builder& b, TensorId signal, const Transform& transform)
      : b_(b), transform_(transform), state_(signal), batch_(b.shape(signal).size() - 2) {}

  TensorId run(const Dims& radices) {
    int64_t time = transform_.length;
    for (const int64_t radix : radices) {
      const int64_t done = transform_.length / time;
      time /= radix;
      if (time > 1) {
        state_ = twiddled(butterflies(radix, time, radix, 2), radix, time);
      } else {
        const int64_t digits = (transform_.outputs + done - 1) / done;
        state_ = butterflies(radix, time, digits, transform_.output_parts);
      }
    }
    return in_order();
  }

 private:
  /// [parts, terms, output parts * digits]
  TensorId dense_matrix(int64_t radix, const Dims& rows, int64_t digits, int64_t parts) const {
    const Array matrix(b_.type(state_), {rows[0], rows[1], parts * digits});
    for (int64_t i = 0; i < matrix.size(); ++i) {
      const int64_t row = i / (parts * digits);
      const int64_t column = i % (parts * digits);
      std::complex root =
          root_of_unity(row % rows[1] * (column % digits), radix, transform_.inverse);
      if (row >= rows[1]) root *= std::complex(0.0, 1.0);
      matrix.set(i, {.real = column < digits ? root.real() : root.imag()});
    }
    return b_.constant(matrix);
  }

  /// Gives [batch..., time, digits..., parts * digits]. Zeros past the input are not multiplied.
  TensorId butterflies(int64_t radix, int64_t time, int64_t digits, int64_t parts) {
    const Shape from = b_.shape(state_);
    const Size& given = from[batch_ + 1];
    const Dims rows{from[batch_].value(), ceil_quotient(given, time).value()};
    const Shape none(from.size());
    const TensorId x = pad(b_, state_, none, replaced(none, batch_ + 1, (rows[1] * time) - given),
                           PadMode::constant, constant(b_.type(state_), 0.0));
    const TensorId matrix = dense_matrix(radix, rows, digits, parts);
    const Shape shape = joined(joined(part(from, 0, batch_), {time}),
                               joined(part(from, batch_ + 2), {parts * digits}));
    return b_.reduce(
        Reducer::sum, shape, to_shape(rows), [&](const Indices& at, const Indices& over) {
          const Indices source =
              joined(joined(part(at, 0, batch_), {over[0], (over[1] * time) + at[batch_]}),
                     part(at, batch_ + 1, at.size() - 1));
          return Builder::Term{b_.at(x, source) * b_.at(matrix, joined(over, {at.back()}))};
        });
  }

  TensorId twiddled(TensorId sums, int64_t radix, int64_t time) {
    const TensorId roots = complex_constant(b_, b_.type(sums), time * radix, [&](int64_t i) {
      return root_of_unity(i / radix * (i % radix), time * radix, transform_.inverse);
    });
    const Shape from = b_.shape(sums);
    const Shape shape = joined(joined(part(from, 0, batch_), {2}),
                               joined(part(from, batch_, from.size() - 1), {radix}));
    return b_.map(shape, [&](const Indices& at) {
      const Indices row = joined(part(at, 0, batch_), part(at, batch_ + 1, at.size() - 1));
      return part_of_product(
          at[batch_],
          [&](const Index& which) {
            return b_.at(sums, joined(row, {(which * radix) + at.back()}));
          },
          [&](const Index& which) {
            return b_.at(roots, {which, (at[batch_ + 1] * radix) + at.back()});
          });
    });
  }

  /// From the last stage's sums to a signal.
  TensorId in_order() {
    const Shape from = b_.shape(state_);
    const Size parts = transform_.output_parts;
    const Shape batch = part(from, 0, batch_);
    const Shape digits = joined(part(from, batch_ + 1, from.size() - 1), {from.back() / parts});
    const Shape highest_first(digits.rbegin(), digits.rend());
    const TensorId reversed =
        b_.map(joined(joined(batch, {parts}), highest_first), [&](const Indices& at) {
          Indices own = part(at, batch_ + 1);
          std::ranges::reverse(own);
          own.back() = own.back() + (at[batch_] * digits.back());
          return b_.at(state_, joined(joined(part(at, 0, batch_), {0}), own));
        });
    return slice(b_, reshape(b_, reversed, joined(batch, {parts, product(digits)})),
                 {{batch_ + 1, 0, transform_.outputs}});
  }

  Builder& b_;
  Transform transform_;
  TensorId state_;
  size_t batch_;  ///< Its rank.
};

/// Each element of the signal times that of `factors`, [2, time or more].
TensorId modulated(Builder& b, TensorId signal, TensorId factors, int64_t parts) {
  const Shape from = b.shape(signal);
  const size_t dim = from.size() - 2;
  return b.map(replaced(from, dim, parts), [&](const Indices& at) {
    const auto x = [&](const Index& which) { return b.at(signal, replaced(at, dim, which)); };
    const auto w = [&](const Index& which) { return b.at(factors, {which, at.back()}); };
    return from[dim] == 1 ? x(0) * w(at[dim]) : part_of_product(at[dim], x, w);
  });
}

/// Bluestein's algorithm, for any length: a convolution with a chirp, by transforms of a longer
/// one.
TensorId by_convolution(Builder& b, TensorId signal, const Transform& transform) {
  const int64_t n = transform.length;
  const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>((2 * n) - 1));
  const auto run = [&](TensorId x, bool inverse, int64_t outputs) {
    return Stages(b, x, {padded, inverse, outputs}).run(radices_of(padded));
  };
  const auto chirp = [&](int64_t k) { return root_of_unity(k * k, 2 * n, transform.inverse); };
  const TensorId chirps = complex_constant(b, b.type(signal), n, chirp);
  const TensorId filter = complex_constant(b, DType::f64, padded, [&](int64_t i) {
    const int64_t distance = std::min(i, padded - i);
    return distance < n ? std::conj(chirp(distance)) / static_cast<double>(padded) : 0.0;
  });
  const TensorId response = cast_to(b, run(filter, false, padded), b.type(signal));
  const TensorId spectrum = run(modulated(b, signal, chirps, 2), false, padded);
  const TensorId convolved = run(modulated(b, spectrum, response, 2), true, transform.outputs);
  return modulated(b, convolved, chirps, transform.output_parts);
}

TensorId transformed(Builder& b, TensorId signal, const Transform& transform, bool only_counted) {
  const Shape from = b.shape(signal);
  const size_t time = from.size() - 1;
  if (only_counted || from[time] == 0) {
    return expand(b, reduce_over(b, signal, Reducer::sum, {{time - 1, time}}),
                  joined(part(from, 0, time - 1), {transform.output_parts, transform.outputs}));
  }
  const Dims radices = radices_of(transform.length);
  return radices.empty() ? by_convolution(b, signal, transform)
                         : Stages(b, signal, transform).run(radices);
}

/// The parts as one signal, of at most `length` steps.
TensorId as_signal(Builder& b, std::vector<TensorId> parts, const FourierOptions& options,
                   int64_t length) {
  const Shape from = expect_min_rank(b, "a Fourier transform", parts[0], options.dim + 1);
  if (options.length < 1 || options.length > kLongestTransform || !is_float(b.type(parts[0]))) {
    throw InputError(
        "a Fourier transform expects floats and a length from 1 to {}, found {} and {}",
        kLongestTransform, numpy_name_of(b.type(parts[0])), options.length);
  }
  const Size& given = from[options.dim];
  const Shape batch = joined(part(from, 0, options.dim), part(from, options.dim + 1));
  // An input whose size has a range is padded to the largest.
  const Shape shape = joined(batch, {1, std::min(largest(given), length)});
  for (TensorId& id : parts) {
    id = widened(b, b.map(shape, [&](const Indices& at) {
      const Indices source = joined(joined(part(at, 0, options.dim), {at.back()}),
                                    part(at, options.dim, batch.size()));
      return b.graph().at(id, source, Predicate::below(at.back(), given));
    }));
  }
  return concat(b, parts, batch.size());
}

/// One part of a signal, with its time where the input's was.
TensorId part_of_signal(Builder& b, TensorId signal, int64_t which, const FourierOptions& options) {
  const Shape from = b.shape(signal);
  const size_t dim = options.dim;
  const Shape shape =
      joined(joined(part(from, 0, dim), {from.back()}), part(from, dim, from.size() - 2));
  return b.map(shape, [&](const Indices& at) {
    const Indices batch = joined(part(at, 0, dim), part(at, dim + 1));
    return scaled(b.at(signal, joined(batch, {which, at[dim]})), options.scale);
  });
}

/// Whether the frequency differs from its mirror image. The others are real in a real signal.
Predicate has_mirror_image(const Index& frequency, int64_t length) {
  return Predicate::at_least((2 * frequency) % length, 1);
}

}  // namespace

Pair fourier(Builder& b, const Pair& x, const FourierOptions& options) {
  const TensorId signal = as_signal(b, {x.first, x.second}, options, options.length);
  const TensorId result = transformed(b, signal, {options.length, options.inverse, options.length},
                                      options.only_counted);
  return {part_of_signal(b, result, 0, options), part_of_signal(b, result, 1, options)};
}

Pair fourier_of_real(Builder& b, TensorId x, bool one_sided, const FourierOptions& options) {
  const int64_t n = options.length;
  const TensorId result =
      transformed(b, as_signal(b, {x}, options, n),
                  {n, options.inverse, one_sided ? (n / 2) + 1 : n}, options.only_counted);
  const TensorId imaginary = part_of_signal(b, result, 1, options);
  return {part_of_signal(b, result, 0, options), b.map(b.shape(imaginary), [&](const Indices& at) {
            return b.graph().at(imaginary, at, has_mirror_image(at[options.dim], n));
          })};
}

// A frequency and its mirror image add up to twice the real part of either.
TensorId fourier_to_real(Builder& b, const Pair& x, const FourierOptions& options) {
  const int64_t n = options.length;
  const TensorId half = as_signal(b, {x.first, x.second}, options, (n / 2) + 1);
  const TensorId doubled = b.map(b.shape(half), [&](const Indices& at) {
    const Expr value = b.at(half, at);
    const Expr alone = select(test(Predicate::below(at.end()[-2], 1)), value, like(value, 0));
    return select(test(has_mirror_image(at.back(), n)), value + value, alone);
  });
  const TensorId result = transformed(b, doubled, {n, options.inverse, n, 1}, options.only_counted);
  return part_of_signal(b, result, 0, options);
}

}  // namespace sunward::ops
