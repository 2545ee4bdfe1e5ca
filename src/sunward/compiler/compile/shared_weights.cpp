#include "sunward/compiler/compile/shared_weights.h"

#include "sunward/compiler/compile/packing.h"
#include "sunward/compiler/rewrite/access.h"
#include "sunward/core/base/topology.h"
#include "sunward/error.h"

namespace sunward {
namespace {

bool have_same_bytes(const Array& a, const Array& b) {
  return a.type() == b.type() && a.size() == b.size() &&
         (a.data() == b.data() || a.text() == b.text());
}

}  // namespace

void SharedWeights::adopt_names(Graph& graph) {
  const std::map<std::string, Array> earlier = by_name_;
  for (Tensor& tensor : graph.tensors) {
    if (!tensor.data || tensor.name.empty()) continue;
    if (const auto known = earlier.find(tensor.name); known != earlier.end()) {
      if (known->second.dims() != tensor.data->dims() ||
          !have_same_bytes(known->second, *tensor.data))
        throw InputError("two entries have different weights named {}; rename one",
                         quote(tensor.name));
      tensor.data = known->second;
    }
    if (by_name_.emplace(tensor.name, *tensor.data).second)
      names_.emplace(tensor.data->data(), tensor.name);
  }
}

int64_t SharedWeights::place_of(const Graph& graph, const Argument& argument) {
  constexpr size_t kKeyBytes = 256;
  const std::optional<Packing>& packing = argument.packing;
  const Array source = !packing ? graph.tensor(argument.tensor).data.value()
                       : packing->sources.tensors.empty()
                           ? Array()
                           : packing->sources.tensors[0].data.value();
  const std::string_view key = source.text().substr(0, kKeyBytes);
  for (auto [entry, end] = places_.equal_range(key); entry != end; ++entry) {
    const Weight& known = weights_[entry->second];
    if (known.packing.has_value() != packing.has_value()) continue;
    if (packing ? same_packing(*known.packing, *packing)
                : have_same_bytes(known.first_source, source))
      return entry->second;
  }
  weights_.push_back({fresh_name(source), source, packing});
  return places_.emplace(key, std::ssize(weights_) - 1)->second;
}

std::string SharedWeights::fresh_name(const Array& source) {
  const auto known = names_.find(source.data());
  const std::string stem = known != names_.end() ? printable(known->second) : "folded";
  std::string name = stem;
  for (int count = 2; !taken_.insert(name).second; ++count)
    name = fmt::format("{}#{}", stem, count);
  return name;
}

WeightsFile SharedWeights::write(const Path& file) const {
  std::vector<WeightSource> sources;
  for (const Weight& weight : weights_) {
    if (const std::optional<Packing>& packing = weight.packing) {
      sources.push_back(
          {weight.name, packing->node.body.type(), point_count(packing->node.axes),
           [&](const auto& put) { pack_in_pieces(*packing, default_threads(), put); }});
    } else {
      const Array& array = weight.first_source;
      sources.push_back(
          {weight.name, array.type(), array.size(), [&](const auto& put) { put(array.text()); }});
    }
  }
  return stream_weights(file, sources);
}

}  // namespace sunward
