#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "sunward/compiler/compile/example_inputs.h"
#include "sunward/core/graph/text.h"
#include "sunward/tuning/verify/step_checker.h"
#include "sunward/tuning/verify/trial_inputs.h"

namespace sunward {
namespace {

using testing::Contains;
using testing::IsEmpty;

Graph graph_of(const std::string& nodes) {
  return parse_graph("sunward graph 1\n" + nodes + "\noutput y\n", "test.graph");
}

std::vector<Array> zeros_for(const Graph& graph) {
  std::vector<Array> zeros;
  for (const Port& port : ports_of(graph, graph.inputs)) zeros.emplace_back(port.type, port.dims);
  return zeros;
}

std::vector<double> values_of(const Array& array) {
  std::vector<double> values(array.size());
  for (int64_t i = 0; i < array.size(); ++i) values[i] = array.real_at(i);
  return values;
}

/// `kernel`, run in its declared types, is checked as if it were `model`'s, with zeros as the
/// example. Gives the kinds of inputs on which it fails.
std::set<std::string> failures(const std::string& input, const std::string& model,
                               const std::string& kernel) {
  const Graph graph = graph_of(input + "\n" + model);
  const Graph other = graph_of(input + "\n" + kernel);
  const Port output = ports_of(graph, graph.outputs)[0];
  const auto steps = trace_steps(graph, {{{graph.outputs[0], {}, row_major_strides(output.dims)}}});
  const TrialInputs trials(graph, zeros_for(graph));
  std::set<std::string> failed;
  for (const Trouble trouble : trials.troubles(kTroubleCount)) {
    const std::vector<Array> inputs = trials.draw(trouble, 0, false);
    const Array result(output.type, output.dims);
    const std::vector<Scalar> values = interpret_elements(
        other, other.outputs[0], sample_offsets(output.dims, result.size()),
        {{other.inputs[0], {inputs[0], row_major_strides(inputs[0].dims())}}}, Precision::declared);
    for (int64_t i = 0; i < result.size(); ++i) result.set(i, values[i]);
    const auto memory = [&](const Slot&, DType, const Dims&) { return result; };
    if (StepChecker(graph, steps, inputs, 0, trouble).after_step(0, memory, true))
      failed.emplace(name_of(trouble));
  }
  return failed;
}

const std::string kImage = "input x: f32[64, 130]";
const std::string kPairs = "y: f32[i < 64, j < 128] = x[i, j] + x[i, j + 1]";

TEST(Troubles, ShowAWrongPixel) {
  EXPECT_THAT(failures(kImage, kPairs, "y: f32[i < 64, j < 128] = x[i, j] + x[i, j + 2]"),
              Contains("random values"));
}

TEST(Troubles, ShowALeakFromOneNeighbour) {
  const auto failed = failures(kImage, kPairs, kPairs + " + x[63 - i, j] - x[63 - i, j]");
  EXPECT_THAT(failed, Contains("one huge value"));
  EXPECT_THAT(failed, Contains("one NaN"));
  EXPECT_THAT(failed, testing::Not(Contains("random values")));
}

TEST(Troubles, ShowPaddingThatIsMultipliedByZero) {
  EXPECT_THAT(failures(kImage, kPairs, kPairs + " + 0.0 * x[63 - i, j]"),
              testing::ElementsAre("one NaN", "one infinity"));
}

TEST(Troubles, ShowNoiseWhereZerosBelong) {
  EXPECT_THAT(failures(kImage, kPairs, kPairs + " + 1e-9"), Contains("regions of zeros"));
}

TEST(Troubles, ShowASwallowedNaN) {
  EXPECT_THAT(failures("input x: f32[40]", "y: f32[i < 40] = max(x[i], 0.0)",
                       "y: f32[i < 40] = select(0.0 < x[i], x[i], 0.0)"),
              testing::ElementsAre("one NaN"));
}

TEST(Troubles, ShowATieThatIsBrokenTheWrongWay) {
  EXPECT_THAT(failures(kImage, "y: i64[i < 64] = argmax(k < 130) x[i, k]",
                       "last: i64[i < 64] = argmax(k < 130) x[i, 129 - k]\n"
                       "y: i64[i < 64] = 129 - last[i]"),
              Contains("ties"));
}

TEST(Troubles, AccuseNoOtherOrderOfASum) {
  for (const std::string use :
       {"y: f32[i < 64] = floor(total[i])", "y: f32[i < 64] = 1.0 / total[i]",
        "y: bool[i < 64] = 0.0 < total[i]", "y: i64[] = argmax(i < 64) total[i]",
        "y: f32[i < 64] = sin(total[i])", "y: f32[i < 64] = exp(total[i]) - exp(total[63 - i])",
        "y: f32[i < 64, j < 130] = (x[i, j] - total[i] / 130.0) / "
        "(abs(x[i, 0] - total[i] / 130.0) + 1e-9)"}) {
    EXPECT_THAT(failures(kImage, "total: f32[i < 64] = sum(k < 130) x[i, k]\n" + use,
                         "total: f32[i < 64] = sum(k < 130) x[i, 129 - k]\n" + use),
                IsEmpty())
        << use;
  }
}

TEST(Troubles, KeepIndicesAndMasksValid) {
  const Graph graph = graph_of(R"(
input ids: i64[64]
input mask: f32[64]
input place: f32[64]
const table: f32[10] = random(1, 0, 1)
y: f32[t < 64] = table[@ids[t]] * mask[t] + table[@i64(place[t])])");
  std::vector<Array> example = zeros_for(graph);
  example[1].set(3, {.real = 1});
  const TrialInputs trials(graph, example);
  std::set<double> ids;
  for (const Trouble trouble : trials.troubles(kTroubleCount)) {
    const std::vector<Array> inputs = trials.draw(trouble, 0, false);
    for (const double id : values_of(inputs[0])) ids.insert(id);
    EXPECT_THAT(values_of(inputs[1]), testing::Each(testing::AnyOf(0, 1)));
    EXPECT_NO_THROW(interpret(graph, trials.draw(trouble, 0, true)));
  }
  EXPECT_THAT(ids, testing::ElementsAre(0, 1, 2, 3, 4));
}

}  // namespace
}  // namespace sunward
