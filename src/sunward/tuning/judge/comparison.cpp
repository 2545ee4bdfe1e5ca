#include "sunward/tuning/judge/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "sunward/analysis/measure/timing.h"
#include "sunward/error.h"
#include "sunward/tuning/verify/conditioning.h"
#include "sunward/tuning/verify/quick_random.h"
#include "sunward/tuning/verify/step_checker.h"

namespace sunward {
namespace {

constexpr int64_t kChunk = 1 << 14;
constexpr int64_t kSampleSize = 1 << 14;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// Two right implementations err independently, and a few trials only sample that error.
constexpr double kSpreadMargin = 4;

/// Reads an array a part at a time, since it may take most of the memory.
class ChunkReader {
 public:
  explicit ChunkReader(const ForeignArray& array)
      : array_(array), bytes_(std::min(kChunk, array.size) * size_of(array.type)) {}

  std::span<const double> read(int64_t first, int64_t most = kChunk) {
    values_.resize(std::min(most, array_.size - first));
    array_.read(first, std::ssize(values_), bytes_.data());
    if (array_.type == DType::f32) {
      std::copy_n(reinterpret_cast<const float*>(bytes_.data()), values_.size(), values_.data());
      return values_;
    }
    for (int64_t i = 0; i < std::ssize(values_); ++i) {
      const Scalar value = read_scalar(array_.type, bytes_.data(), i);
      values_[i] =
          is_float(array_.type) ? value.real : convert(value, array_.type, DType::f64).real;
    }
    return values_;
  }

  bool same_element(const ChunkReader& other, size_t i) const {
    const int64_t size = size_of(array_.type);
    return std::memcmp(&bytes_[i * size], &other.bytes_[i * size], size) == 0;
  }

 private:
  ForeignArray array_;
  std::vector<std::byte> bytes_;
  std::vector<double> values_;
};

double allowance(DType type, double tolerance, double expected, double typical) {
  if (!is_float(type) || !std::isfinite(expected)) return 0;
  // Kernels may flush what is too small for a normal number.
  const double tiny = size_of(type) == 1   ? std::ldexp(1.0, -format_of(type).bias - 1) / 2
                      : type == DType::f16 ? 6e-8
                                           : 3e-38;
  return (tolerance * (std::abs(expected) + typical)) + tiny;
}

void note_wrong(Differences::Wrong& wrong, int64_t at, double got, double expected,
                double allowed) {
  const double excess = distance_between(got, expected) - allowed;
  if (wrong.count++ == 0) wrong.first = at;
  wrong.last = at;
  if (wrong.count == 1 || excess > wrong.excess)
    wrong = {wrong.count, wrong.first, at, at, got, expected, allowed, excess};
}

class UpstreamTally {
 public:
  explicit UpstreamTally(UpstreamRule rule) : rule_(std::move(rule)) {}

  void add_not_finite(double got, double expected) {
    const bool is_allowed =
        !rule_.wants_finite || (rule_.allows_negative_infinity && expected == -kInfinity);
    is_refused_ |= got != expected || !is_allowed;
  }
  void add(double error, double expected) {
    if (error > rule_.absolute + (rule_.relative * std::abs(expected))) ++missed_;
    is_refused_ |= error > rule_.error_cap || std::isinf(error);
  }
  bool passes(int64_t size, bool is_wrongly_zero) const {
    return !is_refused_ && !(rule_.wants_finite && is_wrongly_zero) &&
           static_cast<double>(size - missed_) >= rule_.matched_share * static_cast<double>(size);
  }

 private:
  UpstreamRule rule_;
  int64_t missed_ = 0;
  bool is_refused_ = false;
};

template <class Value>
std::vector<double> strided_sample(const std::vector<Value>& values) {
  std::vector<double> sample;
  const size_t stride = (values.size() / kSampleSize) | 1;
  for (size_t i = 0; i < values.size(); i += stride) {
    if (std::isfinite(values[i])) sample.push_back(values[i]);
  }
  return sample;
}

std::string position_text(int64_t offset, const Dims& dims) {
  return fmt::format("[{}]", fmt::join(position_of(offset, dims), ", "));
}

}  // namespace

std::vector<double> sample_of(const ForeignArray& array) {
  constexpr int64_t kRun = 64;
  ChunkReader reader(array);
  std::vector<double> sample;
  // Each run starts anywhere in its stretch, so that no pattern of zeros can fall in with them.
  const int64_t stretch = std::max(array.size / (kSampleSize / kRun), kRun);
  for (int64_t first = 0; first < array.size; first += stretch) {
    const auto skipped = static_cast<int64_t>(scrambled(0, first) % (stretch - kRun + 1));
    std::ranges::copy(reader.read(std::min(first + skipped, array.size - 1), kRun),
                      std::back_inserter(sample));
  }
  return sample;
}

double typical_of(const std::vector<double>& sample) {
  std::vector<double> sizes;
  for (const double value : sample) {
    if (std::isfinite(value) && value != 0) sizes.push_back(std::abs(value));
  }
  if (sizes.empty()) return 0;
  const auto middle = sizes.begin() + ((std::ssize(sizes) - 1) / 2);
  std::ranges::nth_element(sizes, middle);
  return *middle;
}

Differences compare(const ForeignArray& got, const ForeignArray& expected, double tolerance,
                    double typical, const std::optional<UpstreamRule>& upstream) {
  Differences found;
  UpstreamTally tally(upstream.value_or(UpstreamRule()));
  ChunkReader got_reader(got);
  ChunkReader expected_reader(expected);
  const bool exceeds_doubles = is_integer(got.type) && size_of(got.type) == 8;
  bool is_all_zero = true;
  for (int64_t first = 0; first < got.size; first += kChunk) {
    const std::span<const double> a = got_reader.read(first);
    const std::span<const double> b = expected_reader.read(first);
    for (size_t i = 0; i < a.size(); ++i) {
      is_all_zero &= a[i] == 0;
      if (!std::isfinite(b[i])) {
        ++found.expected_not_finite;
        tally.add_not_finite(a[i], b[i]);
      }
      if (a[i] == b[i] && (!exceeds_doubles || got_reader.same_element(expected_reader, i)))
        continue;
      const double error = a[i] == b[i] ? 1 : distance_between(a[i], b[i]);
      if (error == 0) continue;
      tally.add(error, b[i]);
      const double allowed = allowance(got.type, tolerance, b[i], typical);
      if (error > allowed)
        note_wrong(found.wrong, first + static_cast<int64_t>(i), a[i], b[i], allowed);
      found.has_nan |= std::isnan(a[i]);
      found.has_infinity |= std::isinf(a[i]);
      if (std::isinf(error)) continue;
      found.largest = std::max(found.largest, error);
      if (const double size = std::abs(b[i]) + typical; size > 0)
        found.largest_relative = std::max(found.largest_relative, error / size);
    }
  }
  found.upstream_passes = tally.passes(got.size, is_all_zero && found.largest > 0);
  return found;
}

Envelope::Envelope(const ForeignArray& centre) : spread_(centre.size) {
  centre_.reserve(centre.size);
  ChunkReader reader(centre);
  for (int64_t first = 0; first < centre.size; first += kChunk)
    std::ranges::copy(reader.read(first), std::back_inserter(centre_));
}

void Envelope::include(const ForeignArray& other) {
  ChunkReader reader(other);
  for (int64_t at = 0; at < other.size;) {
    for (const double value : reader.read(at)) {
      spread_[at] = std::max(spread_[at], static_cast<float>(distance_between(value, centre_[at])));
      ++at;
    }
  }
}

void Envelope::give_up_where_unequal(const ForeignArray& other) {
  ChunkReader reader(other);
  for (int64_t at = 0; at < other.size;) {
    for (const double value : reader.read(at)) {
      if (value != centre_[at]) centre_[at] = NAN;
      ++at;
    }
  }
}

Differences::Wrong Envelope::outside(const ForeignArray& got, double tolerance) const {
  return outside(got, tolerance, nullptr);
}

Differences::Wrong Envelope::outside_where_settled(const ForeignArray& got,
                                                   double tolerance) const {
  int64_t unsettled = 0;
  const Differences::Wrong wrong = outside(got, tolerance, &unsettled);
  // Where nudges upset many elements, a few more are on the brink without having shown it.
  return 4 * wrong.count <= unsettled ? Differences::Wrong() : wrong;
}

Differences::Wrong Envelope::outside(const ForeignArray& got, double tolerance,
                                     int64_t* unsettled) const {
  const bool is_real = is_float(got.type);
  const double typical = typical_of(strided_sample(centre_));
  const std::vector<double> spreads = strided_sample(spread_);
  // A tie that rounding breaks the other way excuses that element, and not all others.
  const double common = is_real && !spreads.empty() ? quantile(spreads, 0.9) : 0;
  Differences::Wrong wrong;
  ChunkReader reader(got);
  for (int64_t at = 0; at < got.size;) {
    for (const double value : reader.read(at)) {
      const double centre = centre_[at];
      const double own = allowance(got.type, tolerance, centre, typical);
      const double allowed = own + ((is_real ? kSpreadMargin : 1) * (spread_[at] + common));
      const bool is_settled = spread_[at] <= own + (is_real ? std::abs(centre) / 4 : 0);
      if (unsettled != nullptr && !(is_settled && std::isfinite(centre))) {
        *unsettled += std::isfinite(centre) && std::isfinite(spread_[at]) ? 1 : 0;
      } else if (distance_between(value, centre) > allowed) {
        note_wrong(wrong, at, value, centre, allowed);
      }
      ++at;
    }
  }
  return wrong;
}

bool Envelope::is_only_noise() const {
  double largest = 0;
  for (const double value : centre_) largest = std::max(largest, std::abs(value));
  const std::vector<double> spreads = strided_sample(spread_);
  return !spreads.empty() && kSpreadMargin * quantile(spreads, 0.9) > largest;
}

std::string describe(const Differences::Wrong& wrong, const Port& output) {
  const std::string extent =
      wrong.count == 1 ? ""
                       : fmt::format(", from {} to {}", position_text(wrong.first, output.dims),
                                     position_text(wrong.last, output.dims));
  return fmt::format(
      "{} of {} elements of {} are wrong{}; {} is {:.9g}, and should be {:.9g} within {:.3g}",
      wrong.count, element_count(output.dims), quote(output.name), extent,
      position_text(wrong.worst, output.dims), wrong.got, wrong.expected, wrong.allowed);
}

}  // namespace sunward
