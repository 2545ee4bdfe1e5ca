#include "sunward/analysis/bound/deadline.h"

#include <algorithm>

#include "sunward/analysis/bound/resources.h"

namespace sunward {

Deadline plan_for_deadline(double seconds, const BoundModel& model, CacheState cache,
                           const std::vector<std::pair<std::string, Machine>>& machines) {
  const Bound own = model.whole();
  Deadline deadline{seconds,
                    bound::main_type(own.least),
                    static_cast<double>(own.work.contraction_flops) / seconds,
                    static_cast<double>(own.work.other_flops) / seconds,
                    own.work.bytes() / seconds,
                    own.resident_bytes};
  for (const auto& [name, machine] : machines) {
    const Bound bound = model.on(machine, cache).whole();
    deadline.machines.push_back(
        {name, bound.cache_aware_seconds, bound.cache_aware_limit, fits_in_memory(bound, machine)});
  }
  std::ranges::stable_sort(deadline.machines, {}, &Deadline::Candidate::seconds);
  return deadline;
}

}  // namespace sunward
