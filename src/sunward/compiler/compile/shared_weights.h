#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "sunward/compiler/schedule/schedule.h"
#include "sunward/runtime/weights_file.h"

namespace sunward {

/// The weights of all the entries of a module. Each is packed once, and only when it is written.
class SharedWeights {
 public:
  /// Makes the graph's constants share the memory of earlier ones of their names. Throws
  /// InputError if one has other values.
  void adopt_names(Graph& graph);

  /// Of a constant argument, among the file's arrays.
  int64_t place_of(const Graph& graph, const Argument& argument);

  WeightsFile write(const Path& file) const;

 private:
  struct Weight {
    std::string name;
    Array first_source;  ///< Which is the weight itself unless it is packed.
    std::optional<Packing> packing;
  };

  std::string fresh_name(const Array& source);

  std::map<std::string, Array> by_name_;
  std::unordered_map<const void*, std::string> names_;  ///< By their memory.
  std::set<std::string> taken_{"__metadata__"};
  std::vector<Weight> weights_;
  /// Places in `weights_`, by the first bytes of their first sources. Each entry folds its own
  /// constants, so equal ones need not share memory.
  std::unordered_multimap<std::string_view, int64_t> places_;
};

}  // namespace sunward
