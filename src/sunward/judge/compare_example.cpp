#include "sunward/judge/compare_example.h"

#include <algorithm>
#include <cmath>

#include "sunward/base/error.h"
#include "sunward/judge/checker.h"

namespace sunward {
namespace {

/// Two right implementations differ by the rounding of every layer, so this is wider than the
/// tolerance for one kernel.
constexpr double kLayersOfRounding = 10;
/// And a sensitive model enlarges that as it enlarges a change of its inputs.
constexpr double kSensitivityMargin = 16;

template <class Read>
Difference difference_by(const Array& got, const Array& expected, const Read& read) {
  Difference found;
  for (int64_t i = 0; i < got.size(); ++i) {
    const double a = read(got, i);
    const double b = read(expected, i);
    if (std::isfinite(b)) found.scale = std::max(found.scale, std::abs(b));
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    found.largest = std::isnan(a - b) ? INFINITY : std::max(found.largest, std::abs(a - b));
    ++found.unequal;
  }
  return found;
}

/// The coarsest type of float that the model takes or gives sets its precision.
double tolerance_for(const Example& example, DType output, double least) {
  double tolerance = std::max(tolerance_of(output), least);
  for (const Array& input : example.inputs)
    tolerance = std::max(tolerance, tolerance_of(input.type()));
  return kLayersOfRounding * tolerance;
}

}  // namespace

Difference difference_of(const Array& got, const Array& expected) {
  if (got.type() != DType::f32) return difference_by(got, expected, std::mem_fn(&Array::real_at));
  // Outputs can have billions of elements.
  return difference_by(got, expected, [](const Array& array, int64_t i) {
    return reinterpret_cast<const float*>(array.data())[i];
  });
}

double compare_with_example(ArtifactCalls& calls, const Manifest& manifest, const Example& example,
                            double tolerance) {
  const std::vector<Array> outputs = calls.run(example.inputs);
  std::vector<Port> ports = manifest.outputs;
  for (size_t i = 0; i < ports.size(); ++i) ports[i].dims = outputs[i].dims();
  check_arrays(ports, example.outputs);
  std::vector<Array> nearby;
  double worst = 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const DType type = outputs[i].type();
    const Difference error = difference_of(outputs[i], example.outputs[i]);
    const auto is_within = [&](const Difference& spread) {
      // Rounding can break a tie the other way, as in an argmax.
      if (!is_float(type))
        return error.unequal <= (outputs[i].size() / 10000) + (4 * spread.unequal);
      return error.largest <= (tolerance_for(example, type, tolerance) * error.scale) +
                                  (kSensitivityMargin * std::fmin(spread.largest, error.scale + 1));
    };
    // A state such as a running mean may be nothing but rounding, which has no relative error.
    const bool is_state = manifest.updates.contains(i);
    if (is_float(type) && error.scale > 0 && !is_state)
      worst = std::max(worst, error.largest / error.scale);
    if (is_within({})) continue;
    if (nearby.empty()) {
      for (const Array& input : example.inputs) nearby.push_back(nudged(input, 0, nearby.size()));
      nearby = calls.run(nearby);
    }
    if (is_within(difference_of(nearby[i], outputs[i]))) continue;
    throw VerificationError(
        "the output {} differs from {}'s in {} of {} elements, by up to {:.3g} where the largest "
        "is {:.3g}",
        quote(manifest.outputs[i].name), example.framework, error.unequal, outputs[i].size(),
        error.largest, error.scale);
  }
  return worst;
}

}  // namespace sunward
