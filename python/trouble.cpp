#include "trouble.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.h"
#include "sunward/compiler/compile/workload.h"
#include "sunward/compiler/import/traced.h"
#include "sunward/error.h"
#include "sunward/tuning/verify/trial_inputs.h"

namespace sunward::python {
namespace {

namespace nb = nanobind;

std::vector<Array> shared_with(const std::vector<InputArray>& arrays) {
  std::vector<Array> views;
  views.reserve(arrays.size());
  for (const InputArray& array : arrays) views.push_back(view_of(array));
  return views;
}

Trouble trouble_named(std::string_view name) {
  for (int i = 0; i < kTroubleCount; ++i) {
    if (name_of(static_cast<Trouble>(i)) == name) return static_cast<Trouble>(i);
  }
  throw Error("no kind of input is named {}", quote(name));
}

/// The graph of an operator list. It keeps the list's buffers alive.
class ListedGraph {
 public:
  ListedGraph(const std::string& operators, std::vector<InputArray> buffers)
      : buffers_(std::move(buffers)),
        graph(import_traced({operators, shared_with(buffers_)}).graph) {}

 private:
  std::vector<InputArray> buffers_;

 public:
  const Graph graph;
};

/// Draws for a graph at the sizes of one example, which it keeps alive.
class Trials {
 public:
  Trials(const ListedGraph& listed, std::vector<InputArray> example)
      : example_(std::move(example)),
        graph_(at_sizes_of(listed.graph, shared_with(example_))),
        inputs_(graph_, shared_with(example_)),
        effort_(framework_effort(graph_, inputs_.is_degenerate())) {}

  std::vector<std::string_view> troubles() const {
    std::vector<std::string_view> names;
    for (const Trouble trouble : inputs_.troubles(effort_.draws)) names.push_back(name_of(trouble));
    return names;
  }

  bool in_fp64() const { return effort_.in_fp64; }
  bool has_constraints() const { return inputs_.has_constraints(); }

  std::vector<OutputArray> draw(std::string_view trouble, uint64_t seed, bool cautious) const {
    std::vector<OutputArray> arrays;
    for (Array drawn : inputs_.draw(trouble_named(trouble), seed, cautious)) {
      if (drawn.data() == view_of(example_[arrays.size()]).data()) drawn = copy_of(drawn);
      arrays.push_back(to_numpy(std::move(drawn)));
    }
    return arrays;
  }

 private:
  static Array copy_of(const Array& array) {
    const Array copy(array.type(), array.dims());
    std::ranges::copy(array.bytes(), copy.data());
    return copy;
  }

  std::vector<InputArray> example_;
  Graph graph_;
  TrialInputs inputs_;
  FrameworkEffort effort_;
};

/// In place: the caller's arrays must be its own to change.
void disturb(const std::vector<InputArray>& arrays, std::string_view trouble, uint64_t seed,
             bool half_range) {
  make_troublesome(shared_with(arrays), trouble_named(trouble), seed, half_range);
}

}  // namespace

void bind_trouble(nb::module_& module) {
  nb::class_<ListedGraph>(module, "ListedGraph")
      .def(nb::init<const std::string&, std::vector<InputArray>>());
  nb::class_<Trials>(module, "Trials")
      .def(nb::init<const ListedGraph&, std::vector<InputArray>>())
      .def("troubles", &Trials::troubles)
      .def("in_fp64", &Trials::in_fp64)
      .def("has_constraints", &Trials::has_constraints)
      .def("draw", &Trials::draw);
  module.def("disturb", disturb);
  module.def("with_finite_outliers", [](const InputArray& array, double sign) {
    return to_numpy(with_finite_outliers(view_of(array), sign));
  });
}

}  // namespace sunward::python
