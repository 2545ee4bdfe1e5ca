#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <random>

#include "sunward/array.h"
#include "sunward/error.h"

namespace sunward {
namespace {

constexpr std::array<std::string_view, 4> kExampleNames{"any", "ascending", "distinct", "total"};

int64_t draw_from(Range range, std::mt19937_64& random) {
  return range.min + static_cast<int64_t>(random() % (range.max - range.min + 1));
}

/// One from each equal part of the range, in any order.
void fill_distinct(Dims& values, Range range, std::mt19937_64& random) {
  const int64_t choices = range.max - range.min + 1;
  const int64_t part = std::max<int64_t>(choices / std::ssize(values), 1);
  for (int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = range.min + (i * part % choices) + draw_from({0, part - 1}, random);
  std::ranges::shuffle(values, random);
}

/// Cuts the total at random places, which gives a few large parts and many small ones.
void fill_to_total(Dims& values, const ValueRange& wanted, std::mt19937_64& random) {
  const int64_t spare =
      std::max<int64_t>(wanted.total - (wanted.range.min * std::ssize(values)), 0);
  for (int64_t& cut : values) cut = draw_from({0, spare}, random);
  std::ranges::sort(values);
  values.back() = spare;
  std::adjacent_difference(values.begin(), values.end(), values.begin());
  for (int64_t& part : values) part = std::min(wanted.range.min + part, wanted.range.max);
}

}  // namespace

std::string_view name_of(ValueRange::Example example) {
  return kExampleNames.at(static_cast<size_t>(example));
}

ValueRange::Example find_example(std::string_view name) {
  const auto* found = std::ranges::find(kExampleNames, name);
  if (found == kExampleNames.end())
    throw InputError("an example is one of {}, not {}", fmt::join(kExampleNames, ", "),
                     quote(name));
  return static_cast<ValueRange::Example>(found - kExampleNames.begin());
}

Array example_values(DType type, const Dims& dims, const ValueRange& values, uint64_t seed) {
  using enum ValueRange::Example;
  std::mt19937_64 random(seed);
  Dims drawn(element_count(dims));
  if (drawn.empty()) return {type, dims};
  if (values.example == distinct) {
    fill_distinct(drawn, values.range, random);
  } else if (values.example == total) {
    fill_to_total(drawn, values, random);
  } else {
    for (int64_t& value : drawn) value = draw_from(values.range, random);
    if (values.example == ascending) std::ranges::sort(drawn);
  }
  return Array::of_integers(type, dims, drawn);
}

}  // namespace sunward
