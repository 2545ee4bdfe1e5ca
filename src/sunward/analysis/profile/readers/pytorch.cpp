#include <fmt/format.h>

#include <algorithm>

#include "sunward/analysis/profile/operator_names.h"
#include "sunward/analysis/profile/readers/events.h"

namespace sunward::profile {
namespace {

/// Not a region of autograd or of the compiler, nor an operator that is a whole block of layers.
bool is_operator(const Event& event) {
  const std::string& name = event.name;
  if (event.category != "cpu_op" && event.category != "operator") return false;
  if (name.starts_with("autograd::") || name.starts_with("torch::") ||
      name == "aten::_transformer_encoder_layer_fwd" ||
      name == "aten::_native_multi_head_attention")
    return false;
  return name.find("::") != std::string::npos || name.find("_fused") != std::string::npos;
}

bool runs_on_gpu(const Event& event) {
  return event.category == "kernel" || event.category == "gpu_memcpy" ||
         event.category == "gpu_memset";
}

/// An operator that the program called itself, or a kernel that none did.
struct Call {
  const Event* event = nullptr;
  double start = 0;
  bool copies = false;
  std::vector<const Event*> kernels;
};

std::vector<Call> outermost_calls(const Timeline& timeline) {
  std::vector<Call> calls;
  std::map<std::string, size_t> latest;  // On each thread.
  std::map<int64_t, size_t> launchers;
  for (const Event& event : timeline.events) {
    const auto own = latest.find(event.thread);
    const bool is_inside = own != latest.end() && event.start < calls[own->second].event->end();
    if (is_inside) {
      calls[own->second].copies |= event.name == "aten::copy_";
      if (event.correlation >= 0) launchers[event.correlation] = own->second;
    } else if (is_operator(event)) {
      latest[event.thread] = calls.size();
      calls.push_back({&event, event.start});
    }
  }
  for (const Event& event : timeline.events) {
    if (!runs_on_gpu(event)) continue;
    const auto launcher = launchers.find(event.correlation);
    if (launcher == launchers.end()) calls.push_back({&event, event.start});
    (launcher == launchers.end() ? calls.back() : calls[launcher->second])
        .kernels.push_back(&event);
  }
  std::ranges::stable_sort(calls, {}, &Call::start);
  return calls;
}

std::string with_shapes(const Event& event) {
  std::string name = event.name;
  for (const TensorForm& input : event.inputs)
    name += fmt::format(" [{}]", fmt::join(input.dims, "x"));
  return name;
}

void take_gpu_times(const Call& call, double units, Observation& own) {
  if (!runs_on_gpu(*call.event)) own.readings[Reading::launching_seconds] = own.seconds;
  own.seconds = 0;
  for (const Event* kernel : call.kernels) own.seconds += kernel->seconds();
  const Event& longest = **std::ranges::max_element(call.kernels, {}, &Event::length);
  own.kernel = longest.name;
  own.habits.only_copies |= longest.category == "gpu_memcpy";
  if (longest.tasks > 0) own.readings[Reading::tasks] = longest.tasks;
  if (units > 0) own.readings[Reading::units] = units;
}

}  // namespace

Recording pytorch_recording(const Timeline& timeline, std::string_view marker) {
  Recording recording{.tool = Tool::pytorch,
                      .on_gpu = std::ranges::any_of(timeline.events, runs_on_gpu)};
  if (recording.on_gpu) recording.device = timeline.device;
  std::vector<std::pair<double, Observation>> kernels;
  for (const Call& call : outermost_calls(timeline)) {
    const Event& event = *call.event;
    const std::string name =
        runs_on_gpu(event) ? function_name(event.name) : plain_name(event.name);
    const bool is_idle =
        recording.on_gpu ? call.kernels.empty() : (may_be_view(name) && !call.copies);
    if (is_idle) continue;
    Observation own{.name = with_shapes(event),
                    .operation = name,
                    .seconds = event.seconds(),
                    .demand = demand_from_shapes(name, event),
                    .habits = {.only_copies = is_copy(name)}};
    if (recording.on_gpu) take_gpu_times(call, timeline.units, own);
    kernels.emplace_back(call.start, std::move(own));
  }
  std::vector<const Event*> runs;
  for (const Event& event : timeline.events) {
    if (event.name.starts_with(marker) && !event.category.starts_with("gpu"))
      runs.push_back(&event);
  }
  take_median_run(kernels, runs, recording);
  return recording;
}

}  // namespace sunward::profile
