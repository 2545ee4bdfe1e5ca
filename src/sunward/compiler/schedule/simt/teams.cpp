#include "sunward/compiler/schedule/simt/teams.h"

#include <algorithm>

namespace sunward::simt {

Teams::Teams(const Size& count, int64_t size, int64_t threads)
    : size(size),
      per_task(threads / size),
      task{"group", ceil_quotient(count, per_task)},
      team(tile::thread_of(threads) / size),
      member(tile::thread_of(threads) % size),
      item((task.index() * per_task) + team) {
  if (count % per_task == 0) return;
  has_item = Predicate::below(item, count);
  if (size > 1) item = min(item, count - 1);
}

int64_t task_threads(const DeviceLimits& device, int64_t in_all) {
  const int64_t most =
      std::min<int64_t>(device.is_cpu ? 64 : 256, power_below(device.most_threads));
  const int64_t fewest = device.is_cpu ? 1 : std::min(2 * tile::kWarp, most);
  return std::clamp(power_below(in_all / (4 * device.units)), fewest, most);
}

bool allows_threads(const DeviceLimits& device, int64_t threads) {
  const bool whole_warps =
      device.is_cpu || threads % std::min(tile::kWarp, power_below(device.most_threads)) == 0;
  return threads >= 1 && threads <= device.most_threads && whole_warps;
}

int64_t wanted_threads(const DeviceLimits& device) {
  return device.units * (device.is_cpu ? 1 : 1024);
}

int64_t natural_lanes(const Hardware& hardware, const std::vector<Expr>& exprs, const Axis& axis) {
  if (hardware.device->is_cpu) return hardware.lanes;
  int64_t widest = 2;
  for (const Expr& expr : exprs) {
    for (const Expr& read : loads_in(expr)) {
      const bool moves = std::ranges::any_of(
          read->indices, [&](const Index& index) { return index.uses(axis.name); });
      if (moves && read->source >= 0) widest = std::max(widest, size_of(read.type()));
    }
  }
  return tile::kDeviceAlignment / widest;
}

int64_t dividing_lanes(const Size& extent, int64_t most) {
  int64_t lanes = power_below(most);
  while (extent % lanes != 0) lanes /= 2;
  return lanes;
}

std::vector<Schedule> halve_and_double(const Schedule& current,
                                       const std::vector<std::string>& knobs,
                                       const std::function<bool(const Schedule&)>& allowed) {
  std::vector<Schedule> found;
  for (const std::string& knob : knobs) {
    for (const int64_t value : {current[knob] * 2, current[knob] / 2}) {
      if (value >= 1 && allowed(current.with(knob, value)))
        found.push_back(current.with(knob, value));
    }
  }
  return found;
}

tile::Block unrolled(const Axis& axis, tile::Block body) {
  if (axis.extent == 1) return body;
  return {tile::For{axis.name, 0, axis.extent, true, std::move(body)}};
}

ScheduledKernel finish(const KernelBuilder& builder, Axes grid, int64_t threads, tile::Block body) {
  ScheduledKernel scheduled = builder.finish(std::move(grid), std::move(body));
  scheduled.kernel.threads = threads;
  return scheduled;
}

}  // namespace sunward::simt
