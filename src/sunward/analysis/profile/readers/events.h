#pragma once

#include <string>
#include <vector>

#include "sunward/analysis/profile/recording.h"
#include "sunward/array.h"

// The spans of a Chrome trace, which is what PyTorch and ONNX Runtime both write.

namespace sunward::profile {

struct TensorForm {
  DType type = DType::f32;
  Dims dims;
};

struct Event {
  std::string category;  ///< In lower case.
  std::string name;
  std::string thread;
  double start = 0;  ///< In microseconds.
  double length = 0;

  std::string operation;  ///< Of ONNX Runtime.
  bool on_gpu = false;
  std::vector<TensorForm> inputs;
  std::vector<TensorForm> outputs;

  int64_t correlation = -1;  ///< The same for a GPU's kernel and the call that launched it.
  double tasks = 0;

  double end() const { return start + length; }
  double seconds() const { return 1e-6 * length; }
};

struct Timeline {
  std::vector<Event> events;  ///< By their starts, and an outer one before those inside it.
  std::string device;
  double units = 0;
};

Recording pytorch_recording(const Timeline& timeline, std::string_view marker);
Recording onnx_runtime_recording(const Timeline& timeline);

/// What the shapes in a trace say of an operator's work, for those whose work they decide. They do
/// not show masks or padding, so it is an estimate.
std::optional<Demand> demand_from_shapes(const std::string& plain_name, const Event& event);

/// Splits kernels that have a start among the runs that these events span, and gives their medians.
/// The first of several runs only warms up. Without any, all are one run.
void take_median_run(const std::vector<std::pair<double, Observation>>& kernels,
                     std::vector<const Event*> runs, Recording& recording);

}  // namespace sunward::profile
