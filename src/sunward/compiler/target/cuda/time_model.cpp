#include "sunward/compiler/target/cuda/time_model.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "sunward/compiler/lower/idioms.h"
#include "sunward/core/tile/typical_task.h"

namespace sunward::cuda {
namespace {

using tile::Collective;
using tile::Scope;

// Fitted on an H100, to a ReLU, a large product in bf16 and one in fp32, and causal attention.
constexpr double kLaunchSeconds = 3e-6;
constexpr double kShareOfBandwidth = 0.9;
constexpr double kShareOfCycles = 0.63;
// For one multiprocessor in one cycle.
constexpr double kSharedBytes = 128;
constexpr double kCacheBytes = 64;

/// What one thread does.
struct Effort {
  double instructions = 0;
  double tensor_flops = 0;  ///< At the rate for 16-bit floats.
  double warpgroup_flops = 0;
  double shared_bytes = 0;
  std::map<tile::BufferId, double> main_bytes;
};

class EffortCounter {
 public:
  EffortCounter(const tile::Kernel& kernel, const Substitution& sizes) : kernel_(kernel) {
    // With tables, the first axis of the grid may have idle tasks, so a few of them are averaged.
    constexpr int64_t kMostSamples = 16;
    const bool is_uneven = !kernel.grid.empty() && !tile::tables_in(kernel.body).empty();
    const int64_t samples =
        is_uneven ? std::min(kernel.grid[0].extent.substitute(sizes).value(), kMostSamples) : 1;
    for (int64_t sample = 0; sample < samples; ++sample) {
      Substitution task = sizes;
      if (is_uneven) task[kernel.grid[0].name] = sample;
      follow_typical_task(kernel, task, [&](const tile::Block& block, double times) {
        count(block, times / static_cast<double>(samples));
      });
    }
  }

  const Effort& effort() const { return effort_; }

 private:
  void count(const tile::Block& block, double times) {
    std::unordered_set<Expr, ExprHash> loaded;
    for (const tile::Statement& statement : block) {
      if (const auto* operation = std::get_if<tile::Operation>(&statement)) {
        count(*operation, times, loaded);
      } else if (const auto* collective = std::get_if<Collective>(&statement)) {
        count(*collective, times);
      }
    }
  }

  void count(const tile::Operation& operation, double times,
             std::unordered_set<Expr, ExprHash>& loaded) {
    const auto lanes =
        static_cast<double>(operation.axes.empty() ? 1 : largest(operation.axes[0].axis.extent));
    access(operation.target, times, lanes);
    for (const Expr& part : post_order(operation.value)) {
      const double width = lanes > 1 && uses(part, operation.axes[0].axis.name) ? lanes : 1;
      if (part->is_load() && loaded.insert(part).second) access(part, times, width);
      if (part->is_load() || part->operands.empty()) continue;
      const bool absorbs_product = part->is(Op::add) && part->operands[1]->is(Op::mul);
      const bool is_simple =
          part->kind != ExprNode::Kind::apply || info(part->op).cost == CostClass::simple;
      if (!absorbs_product) effort_.instructions += times * width * (is_simple ? 1 : 8);
    }
  }

  void count(const Collective& collective, double times) {
    using enum Collective::Kind;
    constexpr double kFlopsForEachThread = 2.0 * 16 * 8 * 16 / tile::kWarp;
    effort_.instructions += times * (collective.kind == join ? 2 * std::log2(collective.count) : 1);
    if (collective.kind == mma_fragments) effort_.tensor_flops += times * kFlopsForEachThread;
    if (collective.kind == mma_warpgroup) {
      const auto columns = static_cast<double>(collective.count);
      const bool has_fragments =
          kernel_.buffers[collective.elements[2]->source].scope == Scope::registers;
      effort_.warpgroup_flops += times * kFlopsForEachThread * columns / 8;
      effort_.shared_bytes += times * (columns + (has_fragments ? 0 : 64)) * 32 / tile::kWarpgroup;
    }
    if (collective.kind == load_fragments || collective.kind == load_transposed_fragments)
      effort_.shared_bytes += times * 16;
  }

  void access(const Expr& element, double times, double lanes) {
    const Scope scope = kernel_.buffers[element->source].scope;
    if (scope == Scope::registers) return;
    effort_.instructions += times;
    double& bytes =
        scope == Scope::shared ? effort_.shared_bytes : effort_.main_bytes[element->source];
    bytes += times * lanes * static_cast<double>(size_of(element.type()));
  }

  const tile::Kernel& kernel_;
  Effort effort_;
};

double modelled_seconds(const tile::Kernel& kernel, const Gpu& gpu, const Substitution& sizes) {
  const auto at_sizes = [&](const Size& size) {
    return static_cast<double>(size.substitute(sizes).value());
  };
  const Effort effort = EffortCounter(kernel, sizes).effort();
  const double tasks = at_sizes(kernel.task_count());
  const auto threads = static_cast<double>(kernel.threads);
  double cached = 0;
  double distinct = 0;
  for (const auto& [id, bytes] : effort.main_bytes) {
    const tile::Buffer& buffer = kernel.buffers[id];
    cached += bytes;
    distinct +=
        std::min(bytes * threads * tasks, at_sizes(product(buffer.shape) * size_of(buffer.type)));
  }
  // From Hopper on, the full rate takes instructions that several warps issue together.
  const double tensor_flops =
      static_cast<double>(gpu.tensor_flops) * (gpu.capability >= 90 ? 0.6 : 1);
  const double cycles = std::max({effort.instructions / static_cast<double>(gpu.lanes),
                                  effort.tensor_flops / tensor_flops,
                                  effort.warpgroup_flops / static_cast<double>(gpu.tensor_flops),
                                  effort.shared_bytes / kSharedBytes, cached / kCacheBytes});
  const double busiest =
      std::ceil(tasks / static_cast<double>(gpu.multiprocessors)) * threads * cycles / gpu.hertz;
  return kLaunchSeconds +
         std::max(busiest / kShareOfCycles, distinct / (kShareOfBandwidth * gpu.bytes_per_second));
}

}  // namespace

std::function<double(const Substitution&)> time_model(tile::Kernel lowered, const Gpu& gpu) {
  const auto unless_rare = [&](const tile::Statement& statement) {
    const auto* loop = std::get_if<tile::For>(&statement);
    const bool is_rare = loop != nullptr && tile::flagged_loop(lowered, *loop);
    return is_rare ? std::optional(tile::Block()) : std::nullopt;
  };
  lowered.body = tile::replace_statements(lowered.body, unless_rare);
  if (lowered.sizes.empty()) {
    return [seconds = modelled_seconds(lowered, gpu, {})](const Substitution&) { return seconds; };
  }
  return
      [lowered, gpu](const Substitution& sizes) { return modelled_seconds(lowered, gpu, sizes); };
}

}  // namespace sunward::cuda
