#include "sunward/analysis/profile/causes.h"

#include <array>

#include "sunward/analysis/profile/rules.h"

namespace sunward::profile {
namespace {

struct Wording {
  std::string_view name;
  std::string_view advice;
};

constexpr std::array<Wording, 9> kWordings{{
    {"memory bandwidth",
     "move fewer bytes: fuse it with its neighbours, use a narrower type, or share its weights "
     "over a larger batch"},
    {"cache misuse",
     "read along the innermost dimension: change the layout or the order of loops, or work in "
     "tiles that fit a cache"},
    {"arithmetic",
     "multiply less, or faster: a narrower type, matrix units, or an algorithm that skips work"},
    {"instruction issue",
     "do more with each instruction: wider vectors, register tiles, cheaper functions, and no "
     "index arithmetic or branch for each element"},
    {"latency or occupancy",
     "keep more under way at once: independent chains, prefetched or sorted indices, and on a GPU "
     "more resident warps"},
    {"too little parallelism",
     "split it over more threads or blocks: a larger batch, a split reduction, or a kernel that is "
     "threaded"},
    {"launch overhead",
     "make fewer, larger calls: fuse or batch them, or replay them as one graph"},
    {"layout copies",
     "keep one layout from layer to layer, or let the next kernel read through a view"},
    {"unknown",
     "give the model, the machine or counters too; for PyTorch, record with record_shapes=True"},
}};

}  // namespace

std::string_view name_of(Cause cause) { return kWordings.at(static_cast<size_t>(cause)).name; }

Cause cause_named(std::string_view name) {
  const auto* found = std::ranges::find(kWordings, name, &Wording::name);
  return found == kWordings.end() ? Cause::unknown : static_cast<Cause>(found - kWordings.begin());
}

std::string_view advice_for(Cause cause) { return kWordings.at(static_cast<size_t>(cause)).advice; }

Finding diagnose(const Observation& kernel, const Surroundings& run) {
  const bool has_shares = kernel[Reading::dram_share] || kernel[Reading::compute_share] ||
                          kernel[Reading::memory_share] || kernel[Reading::pipe_share];
  const bool is_program = kernel[Reading::cycles] || kernel[Reading::busy_seconds];
  Finding finding = has_shares   ? from_gpu_counters(kernel, run)
                    : is_program ? from_cpu_counters(kernel, run)
                                 : from_counts(kernel, run);
  finding.advice += advice_for(finding.cause);
  return finding;
}

}  // namespace sunward::profile
