#include "sunward/tuning/verify/step_checker.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "sunward/analysis/measure/timing.h"
#include "sunward/tuning/verify/conditioning.h"
#include "sunward/tuning/verify/quick_random.h"

namespace sunward {
namespace {

using Known = std::map<TensorId, StridedValues>;

/// Where each element takes a long reduction, fewer are checked.
constexpr int64_t kMostTerms = 1 << 23;
constexpr int64_t kMostTermsInATrial = 1 << 16;
constexpr int64_t kFewestSamples = 8;
/// Results are copied, so that a step that overwrites one too early is caught. Larger ones would
/// double what a large model needs.
constexpr int64_t kLargestCopy = 1 << 28;

double typical_size(const std::vector<double>& values) {
  std::vector<double> sizes;
  for (const double value : values) {
    if (std::isfinite(value) && value != 0) sizes.push_back(std::abs(value));
  }
  return sizes.empty() ? 0 : median(std::move(sizes));
}

/// Up to `each` elements of every order of size, and of zeros, infinities and NaNs, by row-major
/// offset. A leak from an outlier, or noise where zeros belong, is too rare for an even sample.
std::vector<int64_t> sample_each_size(const StridedValues& values, const Dims& dims, int64_t each,
                                      uint64_t seed) {
  constexpr int kNotFinite = 0xff;
  constexpr int kExponentsInAClass = 8;
  struct Class {
    int64_t seen = 0;
    int64_t taken = 0;
  };
  std::array<Class, 3 + (256 / kExponentsInAClass)> classes;
  const Array& data = values.data;
  const auto class_at = [&](int64_t i) {
    const float value = data.type() == DType::f32 ? reinterpret_cast<const float*>(data.data())[i]
                                                  : static_cast<float>(data.at(i).real);
    const int exponent = static_cast<int>(std::bit_cast<uint32_t>(value) >> 23) & kNotFinite;
    if (exponent == kNotFinite) return std::isnan(value) ? 1 : 2;
    return value == 0 ? 0 : 3 + (exponent / kExponentsInAClass);
  };
  for (int64_t i = 0; i < data.size(); ++i) ++classes[class_at(i)].seen;
  // The common classes are left to the even sample.
  int64_t wanted = 0;
  for (Class& own : classes) {
    if (own.seen > data.size() / 8) own.seen = 0;
    wanted += std::min(own.seen, each);
  }
  std::vector<int64_t> offsets;
  const Dims strides = row_major_strides(dims);
  for (int64_t i = 0; i < data.size() && std::ssize(offsets) < wanted; ++i) {
    Class& own = classes[class_at(i)];
    if (own.seen == 0) continue;
    const auto draw = static_cast<int64_t>(scrambled(seed, i) % own.seen--);
    if (draw >= each - own.taken) continue;
    ++own.taken;
    int64_t& offset = offsets.emplace_back();
    for (size_t dim = 0; dim < dims.size(); ++dim)
      offset += dims[dim] > 1 ? i / values.strides[dim] % dims[dim] * strides[dim] : 0;
  }
  return offsets;
}

/// Chosen elements of one tensor, held against the interpreter's.
class Comparison {
 public:
  Comparison(const Graph& graph, TensorId tensor, const StridedValues& got, const Known& known,
             std::vector<int64_t> offsets, double tolerance)
      : graph_(graph),
        tensor_(tensor),
        known_(known),
        type_(graph.tensor(tensor).type),
        tolerance_(is_float(type_) ? std::max(tolerance_of(type_), tolerance) : 0),
        sum_error_(std::max(tolerance_of(DType::f32), size_of(type_) > 1 ? tolerance_ : tolerance)),
        dims_(to_dims(graph.tensor(tensor).shape)),
        offsets_(std::move(offsets)),
        exact_(interpret_elements(graph, tensor, offsets_, known)) {
    for (const int64_t offset : offsets_) {
      const Dims position = position_of(offset, dims_);
      got_.push_back(got.data.at(
          std::inner_product(position.begin(), position.end(), got.strides.begin(), int64_t{0})));
    }
  }

  /// Where values are `alike` in size, the typical one's rounding is allowed without more ado.
  std::optional<std::string> verdict(bool alike) const {
    std::vector<double> values;
    values.reserve(exact_.size());
    for (const Scalar value : exact_) values.push_back(real(value));
    const double slack = alike ? tolerance_ * typical_size(values) : 0;
    std::vector<Suspect> suspects;
    for (size_t i = 0; i < got_.size(); ++i) {
      if (const double over = excess(i, slack); over > 0) suspects.push_back({offsets_[i], over});
    }
    suspects = unexplained(graph_, tensor_, known_, std::move(suspects), {sum_error_}, true);
    if (suspects.empty()) return std::nullopt;
    const size_t wrong = std::ranges::find(offsets_, suspects[0].offset) - offsets_.begin();
    return fmt::format("element [{}] is {:.9g}, and the fp64 interpreter gives {:.9g}",
                       fmt::join(position_of(offsets_[wrong], dims_), ", "), real(got_[wrong]),
                       real(exact_[wrong]));
  }

 private:
  double real(Scalar value) const {
    return is_float(type_) ? value.real : convert(value, type_, DType::f64).real;
  }

  double excess(size_t i, double slack) const {
    if (!is_float(type_)) return got_[i].integer == exact_[i].integer ? 0 : INFINITY;
    const double got = got_[i].real;
    if (distance_between(got, convert(exact_[i], type_, type_).real) == 0) return 0;
    const double error = distance_between(got, exact_[i].real);
    return std::isinf(error) ? error
                             : error - (tolerance_ * std::abs(got)) - slack - negligible_in(type_);
  }

  const Graph& graph_;
  TensorId tensor_;
  const Known& known_;
  DType type_;
  double tolerance_;
  double sum_error_;
  Dims dims_;
  std::vector<int64_t> offsets_;
  std::vector<Scalar> exact_;
  std::vector<Scalar> got_;
};

}  // namespace

Dims position_of(int64_t offset, const Dims& dims) {
  Dims position(dims.size());
  for (size_t dim = dims.size(); dim-- > 0; offset /= dims[dim]) position[dim] = offset % dims[dim];
  return position;
}

double tolerance_of(DType type) {
  switch (type) {
    case DType::f64: return 1e-10;
    case DType::f32: return 5e-5;
    case DType::f16: return 2e-3;
    case DType::bf16: return 1.6e-2;
    default: return is_float(type) ? std::ldexp(1.0, -format_of(type).fraction_bits) : 0;
  }
}

Array nudged(const Array& values, double direction, uint64_t seed, bool opposite,
             double least_share) {
  if (!is_float(values.type())) return values;
  std::mt19937_64 random(seed);
  // A smaller step would round away in the short types.
  const double step =
      std::max(tolerance_of(values.type()) / (is_short_float(values.type()) ? 2 : 32), least_share);
  Array changed(values.type(), values.dims());
  for (int64_t i = 0; i < values.size(); ++i) {
    const double sign = direction != 0 ? direction : (static_cast<double>(random() % 2) * 2) - 1;
    changed.set(i, {.real = values.at(i).real * (1 + (sign * (opposite ? -step : step)))});
  }
  return changed;
}

std::vector<int64_t> sample_offsets(const Dims& dims, int64_t samples, uint64_t seed) {
  const int64_t count = element_count(dims);
  std::vector<int64_t> offsets(std::min(count, samples));
  std::iota(offsets.begin(), offsets.end(), 0);
  if (count <= samples) return offsets;

  // Samples come in fours along the last dimension, which mostly share the work of a row.
  std::mt19937_64 random(count + seed);
  std::set<int64_t> chosen{0, count - 1};
  const auto coordinate = [&](int64_t extent) {
    const auto anywhere = static_cast<int64_t>(random() % extent);
    const uint64_t kind = random() % 8;
    if (kind == 0) return int64_t{0};
    return kind == 1 ? extent - 1 : anywhere;
  };
  while (std::ssize(chosen) < samples) {
    int64_t row = 0;
    for (size_t dim = 0; dim + 1 < dims.size(); ++dim)
      row = (row * dims[dim]) + coordinate(dims[dim]);
    for (int i = 0; i < 4; ++i) chosen.insert((row * dims.back()) + coordinate(dims.back()));
  }
  return {chosen.begin(), chosen.end()};
}

std::vector<StepMeaning> trace_steps(const Graph& reference,
                                     const std::vector<std::vector<StepResult>>& results) {
  const std::vector<int> producers = producers_of(reference);
  std::set<TensorId> available(reference.inputs.begin(), reference.inputs.end());
  for (const TensorId id : variables_of(reference)) available.insert(id);
  std::vector<StepMeaning> steps;
  for (const std::vector<StepResult>& own : results) {
    StepMeaning& step = steps.emplace_back(StepMeaning{own});
    std::vector<TensorId> pending;
    pending.reserve(own.size());
    for (const StepResult& result : own) pending.push_back(result.tensor);
    for (std::set<TensorId> seen; !pending.empty();) {
      const TensorId id = pending.back();
      pending.pop_back();
      if (!seen.insert(id).second) continue;
      if (available.contains(id)) {
        step.sources.push_back(id);
      } else if (producers[id] >= 0) {
        step.covered.push_back(id);
        std::ranges::copy(reference.nodes[producers[id]].inputs(), std::back_inserter(pending));
      }
    }
    step.terms += terms_behind_an_element(reference, producers, step.covered);
    for (const StepResult& result : own) available.insert(result.tensor);
  }
  return steps;
}

int64_t samples_for(const StepMeaning& step, bool is_trial) {
  return std::clamp((is_trial ? kMostTermsInATrial : kMostTerms) / step.terms, kFewestSamples,
                    kSamples);
}

StepChecker::StepChecker(const Graph& reference, const std::vector<StepMeaning>& steps,
                         const std::vector<Array>& inputs, double tolerance,
                         std::optional<Trouble> trouble)
    : reference_(reference), steps_(steps), tolerance_(tolerance), trouble_(trouble) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    known_[reference.inputs[i]] = {inputs[i], row_major_strides(inputs[i].dims())};
  }
  for (size_t step = 0; step < steps.size(); ++step) {
    for (const TensorId source : steps[step].sources) last_use_[source] = step;
  }
}

void StepChecker::keep(TensorId id, const StridedValues& values) {
  if (!last_use_.contains(id)) return;
  known_[id] = values;
  if (values.data.byte_size() > kLargestCopy) return;
  known_[id].data = Array(values.data.type(), values.data.dims());
  std::ranges::copy(values.data.bytes(), known_[id].data.data());
}

void StepChecker::learn(TensorId variable, const Slot& slot, const Memory& memory) {
  if (!last_use_.contains(variable)) return;
  const Tensor& tensor = reference_.tensor(variable);
  const Dims dims = to_dims(tensor.shape);
  keep(variable, {memory(slot, tensor.type, dims), row_major_strides(dims)});
}

std::optional<std::string> StepChecker::after_step(size_t step, const Memory& memory, bool check) {
  std::optional<std::string> fault;
  for (const auto& [id, slot, strides, rounded_as] : steps_[step].results) {
    const Tensor& tensor = reference_.tensor(id);
    const Array result = memory(slot, tensor.type, to_dims(tensor.shape));
    if (check && !fault) fault = compare(step, id, {result, strides}, rounded_as);
    keep(id, {result, strides});
  }
  for (const TensorId source : steps_[step].sources) {
    if (last_use_.at(source) == step) known_.erase(source);
  }
  return fault;
}

std::optional<std::string> StepChecker::compare(size_t step, TensorId tensor,
                                                const StridedValues& got,
                                                std::optional<DType> rounded_as) const {
  Known sources;
  for (const TensorId source : steps_[step].sources) sources[source] = known_.at(source);
  const Dims dims = to_dims(reference_.tensor(tensor).shape);
  const int64_t samples = samples_for(steps_[step], trouble_.has_value());
  const uint64_t seed = trouble_ ? 1 + static_cast<uint64_t>(*trouble_) : 0;
  std::vector<int64_t> offsets = sample_offsets(dims, samples, seed);
  if (trouble_ && is_float(got.data.type()) && std::ssize(offsets) < got.data.size()) {
    const int64_t each = std::clamp<int64_t>(samples / 4, 2, 16);
    std::ranges::copy(sample_each_size(got, dims, each, seed), std::back_inserter(offsets));
  }
  const double tolerance = std::max(tolerance_, rounded_as ? tolerance_of(*rounded_as) : 0);
  return Comparison(reference_, tensor, got, sources, std::move(offsets), tolerance)
      .verdict(!trouble_);
}

}  // namespace sunward
