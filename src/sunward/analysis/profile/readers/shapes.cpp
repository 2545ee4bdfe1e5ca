#include <algorithm>
#include <set>

#include "sunward/analysis/profile/operator_names.h"
#include "sunward/analysis/profile/readers/events.h"

namespace sunward::profile {
namespace {

/// In floating point, since a file may state any sizes.
double elements_of(const Dims& dims, size_t from = 0) {
  double count = 1;
  for (size_t dim = from; dim < dims.size(); ++dim) count *= static_cast<double>(dims[dim]);
  return count;
}

double bytes_of(const std::vector<TensorForm>& tensors) {
  double bytes = 0;
  for (const auto& [type, dims] : tensors) bytes += elements_of(dims) * bits_of(type) / 8;
  return bytes;
}

/// Those that read all of their inputs, and give a result of the largest one's size.
bool keeps_size(const std::string& name) {
  static const std::set<std::string> names{"add",
                                           "sub",
                                           "mul",
                                           "div",
                                           "pow",
                                           "neg",
                                           "exp",
                                           "log",
                                           "sqrt",
                                           "rsqrt",
                                           "erf",
                                           "tanh",
                                           "sigmoid",
                                           "relu",
                                           "gelu",
                                           "silu",
                                           "clamp",
                                           "clip",
                                           "where",
                                           "softmax",
                                           "log_softmax",
                                           "layer_norm",
                                           "rms_norm",
                                           "batch_norm",
                                           "group_norm",
                                           "hardtanh",
                                           "layernormalization",
                                           "batchnormalization",
                                           "biasgelu",
                                           "skiplayernormalization"};
  return names.contains(name);
}

struct Estimate {
  double outputs = 0;
  double terms = 0;
};

/// PyTorch does not record results, but those of matrix products follow from the operands.
std::optional<Estimate> from_operands(const std::string& name, const std::vector<TensorForm>& all) {
  const size_t first = name == "addmm" ? 1 : 0;
  if (all.size() < first + 2 || all[first].dims.empty() || all[first + 1].dims.size() < 2)
    return std::nullopt;
  const Dims& left = all[first].dims;
  const Dims& right = all[first + 1].dims;
  if (name != "linear" && name != "addmm" && name != "mm" && name != "bmm" && name != "matmul")
    return std::nullopt;
  const double terms =
      elements_of(left) * static_cast<double>(name == "linear" ? right[0] : right.back());
  return Estimate{terms / std::max(static_cast<double>(left.back()), 1.0), terms};
}

std::optional<Estimate> estimate_of(const std::string& name, const Event& event) {
  if (keeps_size(name)) {
    Estimate estimate;
    for (const TensorForm& input : event.inputs)
      estimate.outputs = std::max(estimate.outputs, elements_of(input.dims));
    return estimate;
  }
  if (event.outputs.empty()) return from_operands(name, event.inputs);
  const double outputs = elements_of(event.outputs[0].dims);
  if (product_kind(name) == ProductKind::linear && !event.inputs[0].dims.empty())
    return Estimate{outputs, outputs * static_cast<double>(event.inputs[0].dims.back())};
  if ((name == "conv" || name == "fusedconv") && event.inputs.size() > 1)
    return Estimate{outputs, outputs * elements_of(event.inputs[1].dims, 1)};
  return std::nullopt;
}

}  // namespace

std::optional<Demand> demand_from_shapes(const std::string& plain_name, const Event& event) {
  constexpr double kMostCounted = 1e15;
  const auto estimate = event.inputs.empty() ? std::nullopt : estimate_of(plain_name, event);
  if (!estimate) return std::nullopt;
  const DType type = event.inputs[0].type;
  const double reads = bytes_of(event.inputs);
  const double writes = estimate->outputs * bits_of(type) / 8;
  if (!(reads + writes + estimate->terms < kMostCounted)) return std::nullopt;
  const auto whole = [](double amount) { return static_cast<int64_t>(amount); };
  return Demand{{whole(2 * estimate->terms), estimate->terms > 0 ? 0 : whole(estimate->outputs),
                 whole(reads), whole(writes)},
                {{type, {.multiply_adds = estimate->terms}}},
                {.other_reads = reads, .writes = writes}};
}

}  // namespace sunward::profile
