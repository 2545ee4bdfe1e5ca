#include "sunward/tuning/verify/trouble.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

namespace sunward {
namespace {

/// How far values may be taken before ordinary arithmetic on them overflows.
struct Reach {
  double scale;
  double outlier;
};

Reach reach_of(DType type, bool half_range) {
  if (size_of(type) == 1) return {2, 4};
  // The cube of the larger outlier still fits in fp32.
  return type == DType::f16 || half_range ? Reach{8, 200} : Reach{64, 1e12};
}

/// Disturbs one array. A pattern is made of a profile along each dimension, so that it shows in
/// rows, columns, channels and windows alike, whatever the model takes the dimensions for.
class Disturber {
 public:
  Disturber(const Array& array, uint64_t seed, bool half_range)
      : array_(array), random_(seed), reach_(reach_of(array.type(), half_range)) {
    constexpr int64_t kSamples = 1024;
    for (int64_t i = 0; i < array.size(); i += (array.size() / kSamples) | 1) {
      const double value = array.real_at(i);
      if (!std::isfinite(value)) continue;
      low_ = std::min(low_, value);
      high_ = std::max(high_, value);
    }
    if (low_ > high_) low_ = high_ = 0;
  }

  void disturb_floats(Trouble trouble) {
    switch (trouble) {
      case Trouble::huge_value: plant(reach_.outlier); break;
      case Trouble::nan_value: plant(NAN); break;
      case Trouble::infinite_value: plant(INFINITY); break;
      case Trouble::zero_regions: fill_regions({.real = 0}); break;
      case Trouble::mixed_scales: mix_scales(); break;
      case Trouble::ties: round_to_few_values(); break;
      case Trouble::ascending: ramp(low_, high_); break;
      case Trouble::descending: ramp(high_, low_); break;
      case Trouble::smooth: wave(); break;
      case Trouble::large: change([&](double value) { return value * reach_.scale; }); break;
      case Trouble::small:
        change([&](double value) { return value / (reach_.scale * reach_.scale); });
        break;
      default: rearrange(trouble);
    }
  }

  void rearrange(Trouble trouble) {
    const Scalar own = array_.at(below(array_.size()));
    if (trouble == Trouble::zero_regions) fill_regions(least());
    if (trouble == Trouble::flat_regions) fill_regions(own);
    if (trouble == Trouble::ascending || trouble == Trouble::descending)
      sort(trouble == Trouble::descending);
    for (int64_t i = 0; trouble == Trouble::constant && i < array_.size(); ++i) array_.set(i, own);
  }

 private:
  int64_t below(int64_t end) { return static_cast<int64_t>(random_() % end); }

  /// Calls `use(offset, sum)`, with the sum over the dimensions of `profile(dim, position)`.
  template <class Profile, class Use>
  void for_each(const Profile& profile, const Use& use) const {
    const Dims dims = array_.dims().empty() ? Dims{1} : array_.dims();
    const size_t last = dims.size() - 1;
    std::vector<float> along_row(dims[last]);
    for (int64_t i = 0; i < dims[last]; ++i) along_row[i] = static_cast<float>(profile(last, i));
    for (int64_t first = 0; first < array_.size(); first += dims[last]) {
      double of_row = 0;
      int64_t rest = first / dims[last];
      for (size_t dim = last; dim-- > 0; rest /= dims[dim])
        of_row += profile(dim, rest % dims[dim]);
      for (int64_t i = 0; i < dims[last]; ++i) use(first + i, of_row + along_row[i]);
    }
  }

  size_t rank() const { return std::max<size_t>(array_.dims().size(), 1); }
  int64_t extent(size_t dim) const { return array_.dims().empty() ? 1 : array_.dims()[dim]; }

  // Inputs can have billions of elements, which are nearly always fp32.
  float* floats() const {
    return array_.type() == DType::f32 ? reinterpret_cast<float*>(array_.data()) : nullptr;
  }
  double get(int64_t i) const { return floats() != nullptr ? floats()[i] : array_.at(i).real; }
  void set(int64_t i, double value) const {
    if (floats() == nullptr) return array_.set(i, {.real = value});
    floats()[i] = static_cast<float>(value);
  }

  template <class Change>
  void change(const Change& changed) const {
    for (int64_t i = 0; i < array_.size(); ++i) set(i, changed(get(i)));
  }

  /// Late in each dimension, so that a causal model has a past that must not notice.
  void plant(double size) {
    int64_t offset = 0;
    for (const int64_t extent : array_.dims())
      offset = (offset * extent) + (extent / 2) + below(extent - (extent / 2));
    set(offset, low_ < 0 && below(2) == 0 ? -size : size);
  }

  /// A third of each dimension that has several elements.
  std::vector<std::pair<int64_t, int64_t>> bands() {
    std::vector<std::pair<int64_t, int64_t>> all;
    for (size_t dim = 0; dim < rank(); ++dim) {
      const int64_t width = (extent(dim) + 1) / 3;
      const int64_t begin = below(extent(dim) - width + 1);
      all.emplace_back(begin, begin + width);
    }
    return all;
  }

  void fill_regions(Scalar value) {
    const auto chosen = bands();
    for_each(
        [&](size_t dim, int64_t at) {
          return at >= chosen[dim].first && at < chosen[dim].second ? 1.0 : 0.0;
        },
        [&](int64_t i, double bands_here) {
          if (bands_here > 0) array_.set(i, value);
        });
  }

  /// Bands of the dimensions are scaled down and up in turn.
  void mix_scales() {
    const auto chosen = bands();
    const int64_t phase = below(2);
    const auto profile = [&](size_t dim, int64_t at) {
      if (at < chosen[dim].first || at >= chosen[dim].second) return 0.0;
      return (dim + phase) % 2 == 0 ? 1.0 : -1.0;
    };
    for_each(profile, [&](int64_t i, double level) {
      if (level > 0) set(i, get(i) * reach_.scale);
      if (level < 0) set(i, get(i) / (reach_.scale * reach_.scale));
    });
  }

  /// Multiples of a power of two, which also meets the ties of rounding.
  void round_to_few_values() const {
    if (high_ == low_) return;
    const double step = std::exp2(std::floor(std::log2((high_ - low_) / 6)));
    change([&](double value) { return (std::round(value / step) * step) + 0.0; });
  }

  /// Fills it between two values by the mean, over the dimensions, of a profile from 0 to 1.
  template <class Profile>
  void fill_between(double from, double to, const Profile& profile) const {
    const auto long_dims = static_cast<double>(
        std::ranges::count_if(array_.dims(), [](int64_t extent) { return extent > 1; }));
    if (long_dims == 0) return;
    const auto share = [&](size_t dim, int64_t at) {
      if (extent(dim) == 1) return 0.0;
      return profile(dim, static_cast<double>(at) / static_cast<double>(extent(dim) - 1)) /
             long_dims;
    };
    for_each(share,
             [&](int64_t i, double sum) { set(i, from + ((to - from) * std::min(sum, 1.0))); });
  }

  void ramp(double from, double to) const {
    fill_between(from, to, [](size_t /*dim*/, double place) { return place; });
  }

  void wave() {
    std::vector<double> phases(rank());
    for (double& phase : phases) phase = static_cast<double>(below(1000)) / 1000;
    fill_between(low_, high_, [&](size_t dim, double place) {
      return (1 + std::sin(2 * std::numbers::pi * ((1.25 * place) + phases[dim]))) / 2;
    });
  }

  Scalar least() const { return convert({.real = low_}, DType::f64, array_.type()); }

  void sort(bool descending) const {
    std::vector<Scalar> values(array_.size());
    for (int64_t i = 0; i < array_.size(); ++i) values[i] = array_.at(i);
    std::ranges::sort(values, {}, [](Scalar value) { return value.integer; });
    if (descending) std::ranges::reverse(values);
    for (int64_t i = 0; i < array_.size(); ++i) array_.set(i, values[i]);
  }

  const Array& array_;
  std::mt19937_64 random_;
  Reach reach_;
  double low_ = INFINITY;
  double high_ = -INFINITY;
};

}  // namespace

std::string_view name_of(Trouble trouble) {
  constexpr std::array<std::string_view, kTroubleCount> kNames{
      "random values", "one huge value", "regions of zeros", "one NaN",          "mixed scales",
      "flat regions",  "ties",           "one infinity",     "ascending values", "large values",
      "small values",  "equal values",   "smooth values",    "descending values"};
  return kNames.at(static_cast<size_t>(trouble));
}

void make_troublesome(std::span<const Array> arrays, Trouble trouble, uint64_t seed,
                      bool half_range) {
  int64_t largest = 0;
  for (const Array& array : arrays) {
    if (is_float(array.type())) largest = std::max(largest, array.size());
  }
  for (const Array& array : arrays) {
    // An outlier in a scale or a bias would reach every output, and leave nothing to look at.
    if (array.size() == 0 || (is_outlier(trouble) && array.size() < largest / 8)) continue;
    Disturber disturber(array, seed++, half_range);
    is_float(array.type()) ? disturber.disturb_floats(trouble) : disturber.rearrange(trouble);
  }
}

Array with_finite_outliers(const Array& array, double sign) {
  if (!is_float(array.type())) return array;
  const Array copy(array.type(), array.dims());
  const Scalar outlier{.real = sign * reach_of(array.type(), false).outlier};
  for (int64_t i = 0; i < array.size(); ++i)
    copy.set(i, std::isfinite(array.at(i).real) ? array.at(i) : outlier);
  return copy;
}

}  // namespace sunward
