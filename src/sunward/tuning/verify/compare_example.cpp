#include "sunward/tuning/verify/compare_example.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "sunward/analysis/measure/timing.h"
#include "sunward/compiler/compile/workload.h"
#include "sunward/error.h"
#include "sunward/tuning/verify/conditioning.h"
#include "sunward/tuning/verify/step_checker.h"
#include "sunward/tuning/verify/trial_inputs.h"

namespace sunward {
namespace {

/// An element's neighbours are at most this many, along the last dimension.
constexpr int64_t kLongestRow = 256;
/// Our error and the framework's are independent, and one run only samples the framework's.
constexpr double kOwnErrorMargin = 4;
/// Two right implementations differ by the rounding of every layer.
constexpr double kLayersOfRounding = 4;
constexpr size_t kNudges = 4;
constexpr size_t kMostSuspects = 4096;
/// Terms for one run of the interpreter. Past the first, cheaper means are tried before it.
constexpr double kQuickInterpretation = 1e6;
constexpr double kLongestInterpretation = 3e7;

/// Outputs can have billions of elements.
double value_at(const Array& array, int64_t i) {
  return array.type() == DType::f32 ? reinterpret_cast<const float*>(array.data())[i]
                                    : array.real_at(i);
}

bool have_same_shapes(const std::vector<Array>& a, const std::vector<Array>& b) {
  return std::ranges::equal(a, b, {}, &Array::dims, &Array::dims);
}

/// Of those that are finite and not zero.
double quantile_of_sizes(std::vector<double> sizes, double share) {
  std::erase_if(sizes, [](double size) { return !std::isfinite(size) || size == 0; });
  return sizes.empty() ? 0 : quantile(std::move(sizes), share);
}

/// Two results that differ only by rounding.
struct Noise {
  Array a;
  Array b;
  double margin = 1;

  double at(int64_t i) const { return margin * distance_between(value_at(a, i), value_at(b, i)); }
};

/// The elements of one output that are farther from the framework's than known noise allows.
class Screening {
 public:
  using Excuse = std::function<bool(int64_t)>;

  Screening(const Array& got, const Array& expected, const std::vector<Noise>& noises,
            double tolerance, const Excuse& is_excused)
      : got_(got), expected_(expected), noises_(noises), is_excused_(is_excused) {
    const DType type = got.type();
    of_itself_ = std::max(tolerance, tolerance_of(type) / (size_of(type) == 2 ? 2 : 1));
    of_row_ = kLayersOfRounding *
              std::max(tolerance, std::min(tolerance_of(type), tolerance_of(DType::f32)));
    const int64_t length = got.dims().empty() ? 1 : got.dims().back();
    for (int64_t row = 0; row < got.size(); row += length) {
      for (int64_t first = 0; first < length; first += kLongestRow)
        screen(row + first, row + std::min(length, first + kLongestRow));
    }
  }

  std::vector<Suspect> suspects;  ///< Evenly spread, if there are too many.
  int64_t count = 0;
  int64_t jumps = 0;  ///< Elements that noise alone changes altogether, as a broken tie does.

 private:
  double noise_at(int64_t i) const {
    double most = 0;
    for (const Noise& noise : noises_) most = std::max(most, noise.at(i));
    return most;
  }

  double allowance_of_row(int64_t begin, int64_t end) const {
    std::vector<double> sizes;
    std::vector<double> errors;
    for (int64_t i = begin; i < end; ++i) {
      sizes.push_back(std::abs(value_at(expected_, i)));
      errors.push_back(noise_at(i));
    }
    return (of_row_ * quantile_of_sizes(std::move(sizes), 0.25)) +
           quantile_of_sizes(std::move(errors), 0.9);
  }

  void screen(int64_t begin, int64_t end) {
    std::optional<double> of_row;
    for (int64_t i = begin; i < end; ++i) {
      if (!is_float(got_.type())) {
        const bool is_unstable = noise_at(i) > 0;
        jumps += is_unstable ? 1 : 0;
        if (!is_unstable && got_.at(i).integer != expected_.at(i).integer) add({i, INFINITY});
        continue;
      }
      const double expected = value_at(expected_, i);
      const double size = std::isfinite(expected) ? std::abs(expected) : 0;
      const double excess = distance_between(value_at(got_, i), expected) - (of_itself_ * size) -
                            negligible_in(got_.type());
      if (excess <= 0) continue;
      if (!of_row) of_row = allowance_of_row(begin, end);
      const double noise = noise_at(i);
      jumps += noise > 4 * *of_row ? 1 : 0;
      if (excess > noise + *of_row && !(std::isinf(excess) && is_excused_(i)))
        add({i, excess - noise - *of_row});
    }
  }

  void add(const Suspect& suspect) {
    if (count++ % stride_ != 0) return;
    suspects.push_back(suspect);
    if (suspects.size() < 2 * kMostSuspects) return;
    for (size_t i = 0; i < kMostSuspects; ++i) suspects[i] = suspects[2 * i];
    suspects.resize(kMostSuspects);
    stride_ *= 2;
  }

  const Array& got_;
  const Array& expected_;
  const std::vector<Noise>& noises_;
  const Excuse& is_excused_;
  double of_itself_ = 0;
  double of_row_ = 0;
  int64_t stride_ = 1;
};

/// Whether some sum leaves terms out, which a framework may multiply by zero instead.
bool skips_terms(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return node.reduce() != nullptr && !node.reduce()->domain.always();
  });
}

std::vector<TensorId> computed_before(const Graph& graph, const std::vector<int>& producers,
                                      TensorId last) {
  std::set<TensorId> seen;
  for (std::vector<TensorId> pending{last}; !pending.empty();) {
    const TensorId id = pending.back();
    pending.pop_back();
    if (producers[id] < 0 || !seen.insert(id).second) continue;
    std::ranges::copy(graph.nodes[producers[id]].inputs(), std::back_inserter(pending));
  }
  return {seen.begin(), seen.end()};
}

/// Our outputs for one example, held against the framework's.
class ExampleComparison {
 public:
  ExampleComparison(ArtifactCalls& calls, const Graph& graph, const Example& example,
                    std::vector<Array> outputs, double tolerance)
      : calls_(calls),
        graph_(graph),
        example_(example),
        outputs_(std::move(outputs)),
        tolerance_(tolerance) {}

  /// Whether rounding alone changes a count, in the framework or in our own calls.
  bool has_unstable_shapes() {
    if (!example_.exact.empty() && !have_same_shapes(example_.exact, example_.outputs)) return true;
    for (size_t nudge = 0; nudge < kNudges; ++nudge) {
      if (on_nudged_inputs(nudge) == nullptr) return true;
    }
    return false;
  }

  void check(size_t output) {
    std::vector<Noise> noises;
    if (trusts_own_error(output))
      noises.push_back({example_.outputs[output], example_.exact.at(output), kOwnErrorMargin});
    const Screening::Excuse excuse = [&](int64_t i) { return is_nan_excused(output, i); };
    const auto screened = [&] {
      return Screening(outputs_[output], example_.outputs[output], noises, tolerance_, excuse);
    };
    for (size_t nudges = 0;; ++nudges) {
      const Screening found = screened();
      if (found.count == 0) return;
      if (nudges == kNudges || is_quick_to_interpret()) return conclude(output, found);
      if (const auto* moved = on_nudged_inputs(nudges))
        noises.push_back({outputs_[output], (*moved)[output], nudge_margin()});
    }
  }

 private:
  const Graph& fixed() {
    if (!fixed_) fixed_ = at_sizes_of(graph_, example_.inputs);
    return *fixed_;
  }

  bool is_quick_to_interpret() {
    return graph_.flow.empty() && term_count(fixed()) <= kQuickInterpretation;
  }

  /// A run in fp64 that agrees in hardly any digit, on inputs without a trouble, may have taken
  /// another path and would excuse anything. The interpreter is then the better judge, if it can be
  /// asked.
  bool trusts_own_error(size_t output) {
    if (example_.exact.empty() || example_.exact.at(output).dims() != outputs_[output].dims())
      return false;
    if (!graph_.flow.empty()) return true;
    if (!example_.trouble.empty() && example_.trouble != name_of(Trouble::ordinary)) return true;
    const Array& expected = example_.outputs[output];
    int64_t balance = 0;
    for (int64_t i = 0; i < expected.size(); i += (expected.size() / kLongestRow) | 1) {
      const double exact = value_at(example_.exact.at(output), i);
      const double error = distance_between(value_at(expected, i), exact);
      balance += std::isfinite(error) && error > std::abs(exact) / 4 ? -1 : 1;
    }
    return balance >= 0 || term_count(fixed()) > kLongestInterpretation;
  }

  /// A nudge of fp32 inputs is far less than the rounding that layers add.
  double nudge_margin() const {
    const auto is_short = [](const Array& input) { return is_short_float(input.type()); };
    return std::ranges::any_of(example_.inputs, is_short) ? kOwnErrorMargin : 16;
  }

  /// Our outputs for changed inputs, under a key of the caller's. Null if they are refused.
  const std::vector<Array>* rerun(int key, const std::function<Array(const Array&)>& change) {
    if (!reruns_.contains(key)) {
      std::vector<Array> inputs;
      std::ranges::transform(example_.inputs, std::back_inserter(inputs), change);
      try {
        reruns_[key] = calls_.run(inputs);
      } catch (const InputError&) {
        reruns_[key] = {};
      }
    }
    return have_same_shapes(reruns_[key], outputs_) ? &reruns_[key] : nullptr;
  }

  const std::vector<Array>* on_nudged_inputs(size_t number) {
    uint64_t seed = (number / 2) << 16;
    return rerun(static_cast<int>(number),
                 [&](const Array& input) { return nudged(input, 0, seed++, number % 2 == 1); });
  }

  /// Frameworks make NaN of values that the model does not depend on, and of an infinity by one
  /// formula but not by another. The user's own example gets no such excuse.
  bool is_nan_excused(size_t output, int64_t i) {
    const double expected = value_at(example_.outputs[output], i);
    const double got = value_at(outputs_[output], i);
    if (example_.trouble.empty() || std::isfinite(expected)) return false;
    if (example_.trouble == name_of(Trouble::infinite_value))
      return std::isnan(expected) || std::isnan(got);
    if (example_.trouble != name_of(Trouble::nan_value))
      return std::isnan(expected) && skips_terms(graph_);
    const auto ignores = [&](int key, double sign) {
      const auto* other =
          rerun(key, [&](const Array& input) { return with_finite_outliers(input, sign); });
      return other != nullptr && value_at((*other)[output], i) == got;
    };
    return ignores(-1, 1) && ignores(-2, -1);
  }

  /// Those that the interpreter does not explain either. Nothing if that would take too long.
  std::optional<std::vector<Suspect>> interpreted(size_t output, std::vector<Suspect> suspects) {
    if (!graph_.flow.empty()) return std::nullopt;  // Single elements cannot be traced through it.
    const Graph& graph = fixed();
    const TensorId tensor = graph.outputs[output];
    if (term_count(graph) > kLongestInterpretation) {
      const std::vector<int> producers = producers_of(graph);
      const int64_t each =
          1 + terms_behind_an_element(graph, producers, computed_before(graph, producers, tensor));
      const auto affordable = static_cast<size_t>(kLongestInterpretation) / each;
      if (affordable == 0) return std::nullopt;
      std::ranges::stable_sort(suspects, std::greater{}, &Suspect::excess);
      suspects.resize(std::min(suspects.size(), affordable));
    }
    std::map<TensorId, StridedValues> known;
    for (const Array& input : example_.inputs)
      known.emplace(graph.inputs[known.size()],
                    StridedValues{input, row_major_strides(input.dims())});
    // Declared short floats would round each step of a sum, which no framework does.
    const bool as_declared = std::ranges::none_of(graph.tensors, is_short_float, &Tensor::type);
    try {
      return unexplained(graph, tensor, known, std::move(suspects),
                         {std::max(tolerance_, tolerance_of(DType::f32)), true}, as_declared);
    } catch (const InputError&) {
      return std::nullopt;  // Rounding took an index out of its range, or broke a requirement.
    }
  }

  void conclude(size_t output, const Screening& found) {
    const Array& got = outputs_[output];
    const std::optional<std::vector<Suspect>> left = interpreted(output, found.suspects);
    // Where noise breaks some ties, rounding may well break others.
    if (left ? left->empty() : found.count <= (got.size() / 10000) + (4 * found.jumps)) return;
    const int64_t worst =
        std::ranges::max(left.value_or(found.suspects), {}, &Suspect::excess).offset;
    throw VerificationError(
        "the output {} differs from {}'s{}, by more than rounding explains: element [{}] is {:.9g} "
        "and should be {:.9g}, and up to {} of {} are wrong",
        quote(graph_.tensor(graph_.outputs[output]).name), example_.framework,
        example_.trouble.empty() ? "" : " on inputs with " + example_.trouble,
        fmt::join(position_of(worst, got.dims()), ", "), value_at(got, worst),
        value_at(example_.outputs[output], worst), found.count, got.size());
  }

  ArtifactCalls& calls_;
  const Graph& graph_;
  const Example& example_;
  std::vector<Array> outputs_;
  double tolerance_;
  std::optional<Graph> fixed_;
  std::map<int, std::vector<Array>> reruns_;
};

}  // namespace

Difference difference_of(const Array& got, const Array& expected) {
  Difference found;
  for (int64_t i = 0; i < got.size(); ++i) {
    const double wanted = value_at(expected, i);
    if (std::isfinite(wanted)) found.scale = std::max(found.scale, std::abs(wanted));
    found.largest = std::max(found.largest, distance_between(value_at(got, i), wanted));
  }
  return found;
}

std::optional<double> compare_with_example(ArtifactCalls& calls, const Graph& graph,
                                           const Example& example, double tolerance) {
  std::vector<Array> outputs;
  try {
    outputs = calls.run(example.inputs);
  } catch (const InputError&) {
    if (example.trouble.empty()) throw;
    return 0;  // A refusal is no wrong answer, and JAX clamps what we refuse.
  }
  std::vector<Port> ports;
  for (const TensorId id : graph.outputs)
    ports.push_back({graph.tensor(id).name, graph.tensor(id).type, outputs[ports.size()].dims()});
  ExampleComparison comparison(calls, graph, example, outputs, tolerance);
  for (size_t i = 0; i < ports.size() && i < example.outputs.size(); ++i) {
    const Array& expected = example.outputs[i];
    if (!uses_counts(graph.symbols, graph.tensor(graph.outputs[i]).shape) ||
        ports[i].dims == expected.dims())
      continue;
    if (comparison.has_unstable_shapes()) return std::nullopt;
    throw VerificationError("the output {} is {}, and {}'s is {}{}", quote(ports[i].name),
                            describe(ports[i].type, ports[i].dims), example.framework,
                            describe(expected.type(), expected.dims()),
                            example.trouble.empty() ? "" : ", on inputs with " + example.trouble);
  }
  check_arrays(ports, example.outputs);
  double worst = 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    comparison.check(i);
    // A state such as a running mean may be nothing but rounding, which has no relative error.
    const bool is_state = std::ranges::count(graph.states, graph.outputs[i], &State::output) > 0;
    if (!is_float(outputs[i].type()) || is_state || !example.trouble.empty()) continue;
    const Difference error = difference_of(outputs[i], example.outputs[i]);
    if (error.scale > 0) worst = std::max(worst, error.largest / error.scale);
  }
  return worst;
}

}  // namespace sunward
