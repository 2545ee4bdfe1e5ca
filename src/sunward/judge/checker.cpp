#include "sunward/judge/checker.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "sunward/measure/timing.h"

namespace sunward {
namespace {

using Known = std::map<TensorId, StridedValues>;

/// Where each element takes a long reduction, fewer are checked.
constexpr int64_t kMostTerms = 1 << 23;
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

Dims position_of(int64_t offset, const Dims& dims) {
  Dims position(dims.size());
  for (size_t dim = dims.size(); dim-- > 0; offset /= dims[dim]) position[dim] = offset % dims[dim];
  return position;
}

Known all_nudged(Known known, double direction, uint64_t seed) {
  for (auto& [id, values] : known) values.data = nudged(values.data, direction, (seed << 32) + id);
  return known;
}

/// About how many terms the interpreter adds up for one element of the last of these tensors.
int64_t terms_behind_an_element(const Graph& graph, const std::vector<int>& producers,
                                std::vector<TensorId> tensors) {
  std::ranges::sort(tensors, std::greater{}, [&](TensorId id) { return producers[id]; });
  std::map<TensorId, int64_t> needed;
  int64_t terms = 0;
  for (const TensorId id : tensors) {
    const Node& node = graph.nodes[producers[id]];
    const int64_t elements =
        std::min(std::max<int64_t>(needed[id], 1), product(graph.tensor(id).shape).value());
    const Axes reduced = node.reduce() != nullptr ? node.reduce()->axes : Axes();
    if (!reduced.empty()) terms += elements * product(extents_of(reduced)).value();
    for (const Expr& read : loads_in(node.body)) {
      Axes moving = reduced;
      std::erase_if(moving, [&](const Axis& axis) { return !uses(read, axis.name); });
      needed[read->source] =
          std::max(needed[read->source], elements * product(extents_of(moving)).value());
    }
  }
  return terms;
}

/// Sampled elements of one tensor, and the values that would be right for them.
class Comparison {
 public:
  Comparison(const Graph& graph, TensorId tensor, const StridedValues& got, const Known& known,
             int64_t samples, double tolerance)
      : graph_(graph),
        tensor_(tensor),
        known_(known),
        type_(graph.tensor(tensor).type),
        tolerance_(is_float(type_) ? std::max(tolerance_of(type_), tolerance) : 0),
        dims_(to_dims(graph.tensor(tensor).shape)),
        offsets_(sample_offsets(dims_, samples)),
        exact_(interpret_elements(graph, tensor, offsets_, known)),
        low_(reals(exact_)),
        high_(low_),
        slack_(tolerance_ * typical_size(low_)) {
    for (const int64_t offset : offsets_) {
      const Dims position = position_of(offset, dims_);
      got_.push_back(got.data.at(
          std::inner_product(position.begin(), position.end(), got.strides.begin(), int64_t{0})));
    }
  }

  std::optional<std::string> verdict() {
    if (first_wrong()) allow_for_conditioning();
    const auto wrong = first_wrong();
    if (!wrong) return std::nullopt;
    return fmt::format("element [{}] is {:.9g}, and the fp64 interpreter gives {:.9g}",
                       fmt::join(position_of(offsets_[*wrong], dims_), ", "), real(got_[*wrong]),
                       real(exact_[*wrong]));
  }

 private:
  double real(Scalar value) const {
    return is_float(type_) ? value.real : convert(value, type_, DType::f64).real;
  }

  std::vector<double> reals(const std::vector<Scalar>& values) const {
    std::vector<double> result;
    result.reserve(values.size());
    for (const Scalar value : values) result.push_back(real(value));
    return result;
  }

  bool is_right(size_t i) const {
    if (!is_float(type_) && low_[i] == high_[i]) return got_[i].integer == exact_[i].integer;
    const double got = real(got_[i]);
    const double rounded = real(convert(exact_[i], type_, type_));
    if (got == rounded || got == low_[i] || got == high_[i]) return true;
    if (std::isnan(got)) return std::isnan(rounded) || may_be_nan_.contains(i);
    // Kernels may flush what is too small for a normal number.
    const double tiny =
        type_ == DType::f16 ? 6e-8 : 3e-38 * static_cast<double>(type_ != DType::f64);
    const double slack = (tolerance_ * std::abs(got)) + slack_ + tiny;
    return std::isfinite(got) && got >= low_[i] - slack && got <= high_[i] + slack;
  }

  std::optional<size_t> first_wrong() const {
    for (size_t i = 0; i < got_.size(); ++i) {
      if (!is_right(i)) return i;
    }
    return std::nullopt;
  }

  /// Where the model itself cancels, overflows or rounds to integers, its own types cannot give the
  /// fp64 value. Any value is right that such rounding, or as small a change of the sources, gives.
  void allow_for_conditioning() {
    constexpr double kMargin = 2;
    for (const std::vector<Scalar>& other : nearby_results()) {
      for (size_t i = 0; i < got_.size(); ++i) {
        if (std::isnan(real(other[i]))) may_be_nan_.insert(i);
        low_[i] = std::fmin(low_[i], real(other[i]));
        high_[i] = std::fmax(high_[i], real(other[i]));
      }
    }
    if (!is_float(type_)) return;
    // A few trials only sample an element's error, so the typical one's is allowed too.
    std::vector<double> own_errors;
    for (size_t i = 0; i < got_.size(); ++i) {
      const double error = high_[i] - low_[i];
      if (!std::isfinite(error)) continue;
      own_errors.push_back(error);
      low_[i] -= error;
      high_[i] += error;
    }
    if (!own_errors.empty()) slack_ += kMargin * median(std::move(own_errors));
  }

  std::vector<std::vector<Scalar>> nearby_results() const {
    std::vector<std::vector<Scalar>> results;
    for (const Precision precision :
         {Precision::declared, Precision::functions_high, Precision::functions_low}) {
      results.push_back(interpret_elements(graph_, tensor_, offsets_, known_, precision));
    }
    for (const double direction : {1, -1, 0, 0, 0, 0}) {
      results.push_back(interpret_elements(graph_, tensor_, offsets_,
                                           all_nudged(known_, direction, results.size())));
    }
    return results;
  }

  const Graph& graph_;
  TensorId tensor_;
  const Known& known_;
  DType type_;
  double tolerance_;
  Dims dims_;
  std::vector<int64_t> offsets_;
  std::vector<Scalar> exact_;
  std::vector<Scalar> got_;
  std::vector<double> low_;
  std::vector<double> high_;
  std::set<size_t> may_be_nan_;
  double slack_;
};

}  // namespace

double tolerance_of(DType type) {
  switch (type) {
    case DType::f64: return 1e-10;
    case DType::f32: return 5e-5;
    case DType::f16: return 2e-3;
    case DType::bf16: return 1.6e-2;
    default: return is_float(type) ? std::ldexp(1.0, -format_of(type).fraction_bits) : 0;
  }
}

Array nudged(const Array& values, double direction, uint64_t seed, bool opposite) {
  if (!is_float(values.type())) return values;
  std::mt19937_64 random(seed);
  // A smaller step would round away in the short types.
  const double step = tolerance_of(values.type()) / (is_short_float(values.type()) ? 2 : 32);
  Array changed(values.type(), values.dims());
  for (int64_t i = 0; i < values.size(); ++i) {
    const double sign = direction != 0 ? direction : (static_cast<double>(random() % 2) * 2) - 1;
    changed.set(i, {.real = values.at(i).real * (1 + (sign * (opposite ? -step : step)))});
  }
  return changed;
}

std::vector<int64_t> sample_offsets(const Dims& dims, int64_t samples) {
  const int64_t count = element_count(dims);
  std::vector<int64_t> offsets(std::min(count, samples));
  std::iota(offsets.begin(), offsets.end(), 0);
  if (count <= samples) return offsets;

  // Samples come in fours along the last dimension, which mostly share the work of a row.
  std::mt19937_64 random(count);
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

Checker::Checker(const Graph& reference, const std::vector<StepMeaning>& steps,
                 const std::vector<Array>& inputs, double tolerance)
    : reference_(reference), steps_(steps), tolerance_(tolerance) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    known_[reference.inputs[i]] = {inputs[i], row_major_strides(inputs[i].dims())};
  }
  for (size_t step = 0; step < steps.size(); ++step) {
    for (const TensorId source : steps[step].sources) last_use_[source] = step;
  }
}

std::optional<std::string> Checker::after_step(size_t step, const Memory& memory, bool check) {
  std::optional<std::string> fault;
  for (const auto& [id, slot, strides] : steps_[step].results) {
    const Tensor& tensor = reference_.tensor(id);
    const Array result = memory(slot, tensor.type, to_dims(tensor.shape));
    if (check && !fault) fault = compare(step, id, {result, strides});
    if (!last_use_.contains(id)) continue;
    known_[id] = {result, strides};
    if (result.byte_size() > kLargestCopy) continue;
    known_[id].data = Array(result.type(), result.dims());
    std::ranges::copy(result.bytes(), known_[id].data.data());
  }
  for (const TensorId source : steps_[step].sources) {
    if (last_use_.at(source) == step) known_.erase(source);
  }
  return fault;
}

std::optional<std::string> Checker::compare(size_t step, TensorId tensor,
                                            const StridedValues& got) const {
  Known sources;
  for (const TensorId source : steps_[step].sources) sources[source] = known_.at(source);
  const int64_t samples = std::clamp(kMostTerms / steps_[step].terms, kFewestSamples, kSamples);
  return Comparison(reference_, tensor, got, sources, samples, tolerance_).verdict();
}

}  // namespace sunward
