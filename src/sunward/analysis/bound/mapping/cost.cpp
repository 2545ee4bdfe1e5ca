// A tile of an operand stays put during the loops inside the innermost loop that changes it, and
// comes again for each step of every other loop outside that one. With ragged tiles, which loop
// that is differs from tile to tile, so the tiles of each axis are grouped by size and by that
// loop.

#include "sunward/analysis/bound/mapping/cost.h"

#include <algorithm>

namespace sunward::mapping {
namespace {

/// Loops are numbered from the outermost of the first level. This stands outside them all.
constexpr int kNoLoop = -1;

/// `count` tiles of one axis that are equally long.
struct Run {
  int64_t extent;
  int64_t count;
  /// The innermost loop that takes more than one step on the way to them.
  int last_step;
};

/// Each level cuts a run into whole tiles and a ragged one.
class Runs {
 public:
  void add(const Run& run) { runs_[size_++] = run; }
  const Run* begin() const { return runs_.data(); }
  const Run* end() const { return begin() + size_; }

 private:
  std::array<Run, size_t{1} << kMaxLevels> runs_;
  int size_ = 0;
};

/// How the levels down to some depth cut one axis.
class AxisCut {
 public:
  void start(int64_t size) {
    depth_ = 0;
    runs_[0] = {};
    runs_[0].add({size, 1, kNoLoop});
  }

  void cut(int64_t tile, int64_t ways, int loop) {
    const Runs& outer = runs_[depth_];
    Runs& inner = runs_[depth_ + 1];
    for (const Run& run : outer) {
      const int last_step = run.extent > tile * ways ? loop : run.last_step;
      if (run.extent >= tile) inner.add({tile, run.count * (run.extent / tile), last_step});
      if (run.extent % tile > 0) inner.add({run.extent % tile, run.count, last_step});
    }
    cuts_[depth_++] = {tile, ways, loop};
    for (int stepping = 0; stepping <= depth_; ++stepping) {
      visits_[stepping] = 0;
      for (const Run& run : runs_[stepping])
        visits_[stepping] += run.count * busy_copies(run.extent, stepping);
    }
  }

  const Runs& runs() const { return runs_[depth_]; }

  /// How often a tile that lacks this axis goes to some copy of the buffer, if `loop` changes it.
  int64_t visits(int loop) const {
    int stepping = 0;
    while (stepping < depth_ && cuts_[stepping].loop < loop) ++stepping;
    return visits_[stepping];
  }

  /// The points that the first copy takes, which has the most.
  int64_t largest_share(int64_t extent, int level = 0) const {
    if (level == depth_) return extent;
    const auto [tile, ways, loop] = cuts_.at(level);
    const int64_t rest = std::min(extent % (tile * ways), tile);
    return (extent / (tile * ways) * largest_share(tile, level + 1)) +
           (rest > 0 ? largest_share(rest, level + 1) : 0);
  }

 private:
  struct Cut {
    int64_t tile;
    int64_t ways;
    int loop;
  };

  /// The copies that work in the first step of the loops from `level` on, which is their fullest.
  int64_t busy_copies(int64_t extent, int level) const {
    if (level == depth_) return 1;
    const auto [tile, ways, loop] = cuts_.at(level);
    if (extent >= tile * ways) return ways * busy_copies(tile, level + 1);
    const int64_t rest = extent % tile;
    return (extent / tile * busy_copies(tile, level + 1)) +
           (rest > 0 ? busy_copies(rest, level + 1) : 0);
  }

  std::array<Runs, kMaxLevels + 1> runs_;
  std::array<Cut, kMaxLevels> cuts_;
  std::array<int64_t, kMaxLevels + 1> visits_;  ///< By the number of levels whose loops step.
  int depth_ = 0;
};

class Model {
 public:
  explicit Model(const Workload& workload) : workload_(workload), tiles_(workload.sizes) {
    for (int axis = 0; axis < workload.axis_count(); ++axis) cuts_[axis].start(tiles_[axis]);
  }

  /// Call it for each level from the outside in. It leaves bypassed operands empty.
  LevelCost add(const Level& level) {
    const bool is_outermost = loops_ == 0;
    LevelCost cost{std::vector<OperandCost>(workload_.operands.size())};
    for (const int axis : level.order) {
      tiles_[axis] = std::min(tiles_[axis], level.tiles[axis]);
      cuts_[axis].cut(tiles_[axis], level.spatial[axis], loops_++);
      cost.copies *= cuts_[axis].visits(kNoLoop);
    }
    for (size_t i = 0; i < workload_.operands.size(); ++i) {
      const Operand& operand = workload_.operands[i];
      if (level.bypassed[i]) continue;
      if (!is_outermost || !operand.is_intermediate) {
        cost.operands[i] = moved(operand);
      } else if (operand.is_written) {
        cost.operands[i].buffer_bytes = operand.bytes(between_statements(level));
      }
    }
    return cost;
  }

  /// With no buffer, each point reads its element, and writes its result.
  OperandCost unbuffered(const Operand& operand) const {
    const AxisSet& axes = workload_.statements[operand.statement].axes;
    const int64_t bytes = workload_.points(axes, workload_.sizes) * size_of(operand.type);
    OperandCost cost{bytes, 0, 0, axes & ~operand.axes};
    if (!operand.is_written) return cost;
    cost.written_bytes = bytes;
    cost.read_bytes -= operand.bytes(workload_.sizes) * visits(cost.repeated_by, kNoLoop);
    return cost;
  }

  double flops_of_busiest_copy() const {
    PerAxis shares{};
    for (int axis = 0; axis < workload_.axis_count(); ++axis)
      shares[axis] = cuts_[axis].largest_share(workload_.sizes[axis]);
    return workload_.flops(shares);
  }

 private:
  /// An intermediate is cut only by the leading loops that all statements share.
  PerAxis between_statements(const Level& level) const {
    const AxisSet shared = shared_loops(workload_, level);
    PerAxis extents = workload_.sizes;
    for (const int axis : level.order) {
      if (shared[axis]) extents[axis] = tiles_[axis];
    }
    return extents;
  }

  int64_t visits(const AxisSet& lacking, int loop) const {
    int64_t total = 1;
    for (int axis = 0; axis < workload_.axis_count(); ++axis)
      total *= lacking[axis] ? cuts_[axis].visits(loop) : 1;
    return total;
  }

  /// The values of a subscript, summed over the tiles that no loop inside `loop` changes.
  int64_t values_in_tiles(const Subscript& subscript, int loop, size_t term = 0) {
    if (term == subscript.terms.size()) return subscript.values(extents_);
    const int axis = subscript.terms[term].axis;
    int64_t total = 0;
    for (const Run& run : cuts_[axis].runs()) {
      if (run.last_step > loop) continue;
      extents_[axis] = run.extent;
      total += run.count * values_in_tiles(subscript, loop, term + 1);
    }
    return total;
  }

  /// The loops that are the innermost to change some tile of the operand, as a bit for each. The
  /// loops outside the last one that changes every tile are left out.
  std::pair<int, uint64_t> changing_loops(const Operand& operand) const {
    int for_all = kNoLoop;
    uint64_t loops = 0;
    for (int axis = 0; axis < workload_.axis_count(); ++axis) {
      if (!operand.axes[axis]) continue;
      int least = loops_;
      for (const Run& run : cuts_[axis].runs()) {
        least = std::min(least, run.last_step);
        if (run.last_step != kNoLoop) loops |= uint64_t{1} << run.last_step;
      }
      for_all = std::max(for_all, least);
    }
    return {for_all, loops};
  }

  OperandCost moved(const Operand& operand) {
    const AxisSet lacking = workload_.statements[operand.statement].axes & ~operand.axes;
    const auto [first, loops] = changing_loops(operand);
    OperandCost cost{.buffer_bytes = operand.bytes(tiles_)};
    int64_t counted = 0;
    int last = first;
    for (int loop = first; loop < loops_; ++loop) {
      if (loop != first && (loops >> loop & 1U) == 0) continue;
      int64_t bytes = size_of(operand.type);
      for (const Subscript& subscript : operand.subscripts)
        bytes *= values_in_tiles(subscript, loop);
      cost.read_bytes += (bytes - counted) * visits(lacking, loop);
      counted = bytes;
      last = loop;
    }
    for (int axis = 0; axis < workload_.axis_count(); ++axis)
      cost.repeated_by[axis] = lacking[axis] && cuts_[axis].visits(last) > 1;
    if (!operand.is_written) return cost;
    cost.written_bytes = cost.read_bytes;
    cost.read_bytes -= counted * visits(lacking, kNoLoop);  // A copy starts each tile from zero.
    return cost;
  }

  const Workload& workload_;
  std::array<AxisCut, kMaxAxes> cuts_;
  PerAxis tiles_;
  PerAxis extents_{};  ///< Scratch for values_in_tiles.
  int loops_ = 0;
};

/// Gives each level the traffic that passes through it, and returns what each one delivers inward.
std::array<int64_t, kMaxLevels> pass_through(const Workload& workload, const Mapping& mapping,
                                             const Model& model, Cost& cost) {
  std::array<int64_t, kMaxLevels> delivered{};
  for (size_t i = 0; i < workload.operands.size(); ++i) {
    std::optional<OperandCost> inner;
    for (size_t level = mapping.levels.size(); level-- > 0;) {
      OperandCost& own = cost.levels[level].operands[i];
      if (mapping.levels[level].bypassed[i]) {
        own = inner ? *inner : model.unbuffered(workload.operands[i]);
        own.buffer_bytes = 0;
      } else if (inner) {
        delivered[level] += inner->traffic_bytes();
      }
      inner = own;
      cost.levels[level].traffic_bytes += own.traffic_bytes();
      cost.levels[level].buffer_bytes += own.buffer_bytes;
    }
  }
  return delivered;
}

/// `rate` is that of `count` equal parts, of which `used` share the amount.
void charge(Cost& cost, std::string_view resource, double amount, double rate, int64_t used = 1,
            int64_t count = 1) {
  if (rate <= 0) return;
  const double seconds = amount / rate * static_cast<double>(count) / static_cast<double>(used);
  if (seconds <= cost.seconds) return;
  cost.seconds = seconds;
  cost.limit = resource;
}

}  // namespace

bool Cost::fits() const { return std::ranges::all_of(levels, &LevelCost::fits); }

Cost cost_of(const Workload& workload, const Architecture& architecture, const Mapping& mapping) {
  Model model(workload);
  Cost cost{.flops = workload.flops(workload.sizes)};
  cost.levels.reserve(mapping.levels.size());
  for (const Level& level : mapping.levels) cost.levels.push_back(model.add(level));
  const auto delivered = pass_through(workload, mapping, model, cost);

  charge(cost, "arithmetic", model.flops_of_busiest_copy(), architecture.flops_per_second, 1,
         architecture.buffers[mapping.levels.back().buffer].count);
  charge(cost, architecture.main_memory, static_cast<double>(cost.traffic_bytes()),
         architecture.bytes_per_second);
  for (size_t level = 0; level < mapping.levels.size(); ++level) {
    const Buffer& buffer = architecture.buffers[mapping.levels[level].buffer];
    LevelCost& own = cost.levels[level];
    own.fits = own.buffer_bytes <= buffer.bytes && own.copies <= buffer.count;
    charge(cost, buffer.name, static_cast<double>(delivered[level]), buffer.bytes_per_second,
           own.copies, buffer.count);
  }
  return cost;
}

bool is_better(const Cost& a, const Cost& b) {
  if (a.fits() != b.fits()) return a.fits();
  if (a.seconds != b.seconds) return a.seconds < b.seconds;
  for (const auto measure : {&LevelCost::traffic_bytes, &LevelCost::buffer_bytes}) {
    for (size_t level = 0; level < std::min(a.levels.size(), b.levels.size()); ++level) {
      if (a.levels[level].*measure != b.levels[level].*measure)
        return a.levels[level].*measure < b.levels[level].*measure;
    }
  }
  return false;
}

}  // namespace sunward::mapping
