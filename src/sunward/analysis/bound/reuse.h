#pragma once

#include <array>
#include <vector>

#include "sunward/analysis/bound/graph_work.h"

namespace sunward::bound {

/// Lower bounds on the traffic that a finite cache forces on any order of a model's work.
/// docs/analysis/bounds.md derives them.
class Reuse {
 public:
  explicit Reuse(const GraphWork& work);

  /// The bytes that cross the edge of caches that hold `capacity`: at least the compulsory ones.
  double least_traffic(const Traffic& compulsory, double capacity) const;

 private:
  /// The tensor that must be at hand for an element of another to be, itself or through maps.
  struct Root {
    TensorId tensor = 0;
    int64_t bits = 0;  ///< Of the narrowest form on the way. 0 if there is no such tensor.
  };

  struct Contraction {
    std::array<TensorId, 2> roots;
    double weighted_terms = 0;  ///< Multiply-adds, times the root of the product of three widths.
    double result_bytes = 0;
  };

  Root root_of_map(const GraphWork::Entry& entry) const;
  void add_contraction(const GraphWork::Entry& entry);
  double for_contractions(const Traffic& compulsory, double capacity) const;
  double for_waits(double capacity) const;

  const GraphWork& work_;
  std::vector<Root> roots_;
  std::vector<Contraction> contractions_;  ///< Largest first.
};

}  // namespace sunward::bound
