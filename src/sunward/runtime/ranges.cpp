#include "sunward/runtime/ranges.h"

#include <cmath>

#include "sunward/base/error.h"

namespace sunward {

std::vector<SizeRange> ranges_of(const Graph& graph) {
  std::vector<SizeRange> ranges;
  for (const auto& [name, variable, range] : graph.symbols) {
    // Well inside the range, but far cheaper to run than its end: 64 for 1 to 512.
    const double typical = std::cbrt(static_cast<double>(range.min) * std::pow(range.max, 2));
    SizeRange& own = ranges.emplace_back(SizeRange{name, range, std::llround(typical)});
    for (size_t input = 0; input < graph.inputs.size(); ++input) {
      const Shape& shape = graph.tensor(graph.inputs[input]).shape;
      for (size_t dim = 0; dim < shape.size(); ++dim) {
        if (shape[dim] == Index::symbol(variable, range)) own.places.emplace_back(input, dim);
      }
    }
    if (range.min < 1) throw InputError("the range of {} must start at 1 or more", quote(name));
    if (own.places.empty()) {
      throw InputError(
          "{} is no input's whole dimension, so it cannot have a range; give it one size",
          quote(name));
    }
  }
  return ranges;
}

Dims sizes_for(const std::vector<SizeRange>& ranges, const std::map<size_t, Dims>& shapes) {
  Dims sizes;
  for (const auto& [name, range, typical, places] : ranges) {
    int64_t& size = sizes.emplace_back(typical);
    for (const auto& [input, dim] : places) {
      if (!shapes.contains(input) || dim >= shapes.at(input).size()) continue;
      size = shapes.at(input)[dim];
      break;
    }
    if (size >= range.min && size <= range.max) continue;
    throw InputError(
        "the dimension {} is {}, outside its range {}:{}; optimize the model for a wider one",
        quote(name), size, range.min, range.max);
  }
  return sizes;
}

}  // namespace sunward
