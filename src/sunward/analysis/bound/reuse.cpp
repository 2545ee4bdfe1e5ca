#include "sunward/analysis/bound/reuse.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "sunward/analysis/bound/resources.h"

namespace sunward::bound {
namespace {

/// Tensors, and which of them are joined by the contractions taken so far.
class Forest {
 public:
  bool has(TensorId id) const { return parents_.contains(id); }
  bool joins(TensorId a, TensorId b) { return a == b || (has(a) && has(b) && top(a) == top(b)); }
  void join(TensorId a, TensorId b) {
    parents_.try_emplace(a, a);
    parents_.try_emplace(b, b);
    parents_[top(b)] = top(a);
  }

 private:
  TensorId top(TensorId id) {
    while (parents_[id] != id) id = parents_[id] = parents_[parents_[id]];
    return id;
  }

  std::map<TensorId, TensorId> parents_;
};

}  // namespace

Reuse::Reuse(const GraphWork& work) : work_(work) {
  for (TensorId id = 0; id < std::ssize(work.tensors); ++id)
    roots_.push_back({id, work.tensors[id].element_bits});
  for (const TensorId id : work.order) {
    const GraphWork::Entry& entry = work.tensors[id];
    if (entry.is_map) roots_[id] = root_of_map(entry);
    if (entry.product) add_contraction(entry);
  }
  std::ranges::stable_sort(contractions_, std::greater{}, &Contraction::weighted_terms);
}

/// A map can be computed again, so it needs only the narrowest thing that it follows from. A read
/// of as many elements as it has gives each of them a different one.
Reuse::Root Reuse::root_of_map(const GraphWork::Entry& entry) const {
  Root best;
  for (const Read& read : entry.reads) {
    if (read.footprint.count < entry.elements || !read.footprint.factors) continue;
    const Root root{roots_[read.tensor].tensor,
                    std::min(roots_[read.tensor].bits, entry.least_bits)};
    if (std::tie(root.bits, root.tensor) > std::tie(best.bits, best.tensor)) best = root;
  }
  return best;
}

void Reuse::add_contraction(const GraphWork::Entry& entry) {
  Contraction contraction;
  double widths = 1;
  double widest = 0;
  for (size_t side = 0; side < 2; ++side) {
    const Product::Operand& operand = entry.product->operands.at(side);
    const Root root = roots_[operand.tensor];
    const double bytes = static_cast<double>(std::min(root.bits, operand.bits)) / 8;
    contraction.roots.at(side) = root.tensor;
    widths *= bytes / operand.repeats;
    widest = std::max(widest, bytes);
  }
  const double sum_bytes = std::min(widest, static_cast<double>(entry.element_bits) / 8);
  contraction.weighted_terms =
      static_cast<double>(entry.arithmetic.contraction_flops) / 2 * std::sqrt(widths * sum_bytes);
  contraction.result_bytes = static_cast<double>(entry.elements) * sum_bytes;
  if (entry.product->is_tileable && contraction.weighted_terms > 0)
    contractions_.push_back(contraction);
}

/// A contraction is taken if it adds to the total, and its operands are not yet joined: the
/// inequality needs two sides that share no tensor, and no pair of tensors twice.
double Reuse::for_contractions(const Traffic& compulsory, double capacity) const {
  Forest forest;
  double moved = -2 * capacity;
  Traffic rest = compulsory;
  for (const auto& [roots, weighted_terms, result_bytes] : contractions_) {
    if (forest.joins(roots[0], roots[1])) continue;
    double made = 0;  // The first presence of these costs no transfer.
    double read = 0;  // That of these is among the compulsory reads.
    for (const TensorId id : roots) {
      const GraphWork::Entry& root = work_.tensors[id];
      if (!forest.has(id))
        (root.runs || root.is_folded ? made : read) += static_cast<double>(root.bytes());
    }
    const double own = (2 * weighted_terms / std::sqrt(capacity)) - result_bytes - made;
    if (own <= read) continue;
    forest.join(roots[0], roots[1]);
    moved += own;
    rest.uncached_reads -= read;
  }
  // Which kind of read each operand was is not known, so the dearer kind gives way first.
  rest.other_reads += std::min(rest.uncached_reads, 0.0);
  rest.uncached_reads = std::max(rest.uncached_reads, 0.0);
  return moved + compulsory_crossing(rest, capacity).bytes();
}

double Reuse::for_waits(double capacity) const {
  double again = 0;
  for (const auto& [rows, elements, bits] : work_.waits) {
    const double row_bytes = static_cast<double>(elements) * static_cast<double>(bits) / 8;
    again += static_cast<double>(rows) * std::max(row_bytes - capacity, 0.0);
  }
  return again;
}

double Reuse::least_traffic(const Traffic& compulsory, double capacity) const {
  const double once = compulsory_crossing(compulsory, capacity).bytes();
  if (capacity <= 0) return once;
  return std::max(once + for_waits(capacity), for_contractions(compulsory, capacity));
}

}  // namespace sunward::bound
