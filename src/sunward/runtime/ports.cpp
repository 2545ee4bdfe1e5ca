// Holds the arrays of a call against a manifest.

#include <fmt/format.h>

#include "sunward/error.h"
#include "sunward/manifest.h"

namespace sunward {

void check_arrays(const std::vector<Port>& ports, const std::vector<Array>& arrays) {
  if (ports.size() != arrays.size()) {
    std::vector<std::string> names;
    names.reserve(ports.size());
    for (const Port& port : ports) names.push_back(quote(port.name));
    throw InputError("the model takes {} arrays ({}), and was given {}", ports.size(),
                     fmt::join(names, ", "), arrays.size());
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    const Port& port = ports[i];
    if (arrays[i].type() == port.type && arrays[i].dims() == port.dims) continue;
    throw InputError("{} must be {}, and is {}; {}", quote(port.name),
                     describe(port.type, port.dims), describe(arrays[i].type(), arrays[i].dims()),
                     arrays[i].dims() == port.dims
                         ? "convert it to that type"
                         : "give it that shape, or optimize the model for this one");
  }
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
