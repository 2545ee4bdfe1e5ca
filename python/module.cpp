// sunward._core. The package around it checks and converts Python's values; sunward/_core.pyi has
// the signatures.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "agent.h"
#include "arrays.h"
#include "artifact_snapshot.h"
#include "checkpoint.h"
#include "experts.h"
#include "fleet.h"
#include "groups.h"
#include "python_observer.h"
#include "serving.h"
#include "sunward/app/api/bound_request.h"
#include "sunward/app/api/profile_request.h"
#include "sunward/app/report/json.h"
#include "sunward/app/report/views.h"
#include "sunward/core/base/hash.h"
#include "sunward/core/base/parallel.h"
#include "sunward/core/base/topology.h"
#include "sunward/core/graph/interpreter/own_types.h"
#include "sunward/core/tile/parser.h"
#include "sunward/model.h"
#include "sunward/pool.h"
#include "sunward/tuning/optimize/lone_kernel.h"
#include "tables.h"
#include "tensors.h"
#include "tiers.h"
#include "trouble.h"

namespace sunward::python {
namespace {

namespace nb = nanobind;

template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

template <class Given>
std::vector<Array> views_of(const std::vector<Given>& arrays) {
  std::vector<Array> views;
  views.reserve(arrays.size());
  for (const Given& array : arrays) views.push_back(view_of(array));
  return views;
}

/// A model, and the files that it was made from. It needs no folder.
class Artifact {
 public:
  /// One that does not run here can only be described and saved.
  Artifact(const Path& folder, int threads, bool runs_here)
      : files(folder), manifest(read_manifest(folder)) {
    if (runs_here) model_.emplace(folder, threads);
    if (files.is_current(folder)) return;
    throw Error("{} was replaced while it was being loaded; load it again", quote(folder.string()));
  }

  int threads() const { return model_ ? model_->threads() : manifest.threads; }
  const Model& model() const {
    if (model_) return *model_;
    throw InputError("this computer cannot run {}; save the model, and load it on one that can",
                     manifest.isa);
  }

  /// `team` is the address of the host's GOMP_parallel.
  void borrow_threads(uintptr_t team) {
    model_.value().borrow_threads(
        std::make_shared<Pool>(threads(), reinterpret_cast<Pool::Team>(team)));
  }

  const ArtifactSnapshot files;
  const Manifest manifest;

 private:
  std::optional<Model> model_;
};

std::unique_ptr<Artifact> load(const Path& folder, std::optional<int> threads) {
  if (threads) check_thread_count(*threads);
  return std::make_unique<Artifact>(folder, threads.value_or(0), /*runs_here=*/true);
}

/// States are updated in place, and None stands for their outputs.
nb::list run_views(const Artifact& artifact, const std::vector<Array>& views) {
  std::vector<Array> outputs =
      without_gil([&] { return artifact.model().run(views, Model::States::update); });
  nb::list results;
  for (Array& output : outputs) {
    const bool is_state = artifact.manifest.updates.contains(results.size());
    results.append(is_state ? nb::none() : nb::cast(to_numpy(std::move(output))));
  }
  return results;
}

nb::list run(const Artifact& artifact, const std::vector<InputArray>& inputs) {
  return run_views(artifact, views_of(inputs));
}

/// None, without running, unless every input has a plain view.
nb::object run_plain(const Artifact& artifact, const nb::list& inputs) {
  std::vector<Array> views;
  for (const nb::handle input : inputs) {
    std::optional<Array> view = plain_view_of(input);
    if (!view) return nb::none();
    views.push_back(*std::move(view));
  }
  return run_views(artifact, views);
}

/// The same for PyTorch's tensors, and a model without states. Those that Dynamo's guards have
/// passed need no further look.
nb::object run_tensors(const Artifact& artifact, const nb::tuple& inputs, bool are_guarded) {
  std::vector<Array> views;
  views.reserve(inputs.size());
  for (const nb::handle input : inputs) {
    std::optional<Array> view = tensor_view_of(input);
    if (!view || (!are_guarded && needs_pytorch(input))) return nb::none();
    views.push_back(*std::move(view));
  }
  nb::list results;
  for (Array& output : without_gil([&] { return artifact.model().run(views); }))
    results.append(to_tensor(std::move(output)));
  return results;
}

/// Of PyTorch's tensors on the CPU.
std::vector<std::string> fingerprints(const nb::list& tensors) {
  constexpr int64_t kBytesWorthAThread = 4 << 20;
  std::vector<nb::object> copies;
  std::vector<Array> views;
  int64_t bytes = 0;
  for (const nb::handle tensor : tensors) {
    std::optional<Array> view = tensor_view_of(tensor);
    if (!view) view = tensor_view_of(copies.emplace_back(tensor.attr("contiguous")()));
    bytes += views.emplace_back(view.value()).byte_size();
  }
  const nb::gil_scoped_release released;
  static const int threads = default_threads();
  std::vector<std::string> all(views.size());
  parallel_for(std::ssize(views), bytes < kBytesWorthAThread ? 1 : threads,
               [&](int64_t i) { all[i] = fingerprint(views[i].text()); });
  return all;
}

auto describe_ports(const std::vector<Port>& ports) {
  std::vector<std::tuple<std::string, std::string, Dims>> described;
  described.reserve(ports.size());
  for (const Port& port : ports) {
    described.emplace_back(port.name, numpy_name_of(port.type), port.dims);
  }
  return described;
}

auto outputs_for(const Artifact& artifact, const std::vector<DeviceArray>& inputs) {
  return describe_ports(artifact.model().outputs_at(artifact.model().sizes_of(views_of(inputs))));
}

std::vector<Dims> run_on_device(const Artifact& artifact, const std::vector<DeviceArray>& inputs,
                                const std::vector<DeviceArray>& outputs, uintptr_t workspace,
                                uintptr_t stream) {
  return artifact.model().run_with(views_of(inputs), views_of(outputs),
                                   reinterpret_cast<void*>(workspace),
                                   reinterpret_cast<void*>(stream));
}

/// The file, the range of each dimension, inputs in order and by name, and for a traced model its
/// operator list and buffers. It keeps the arrays alive.
using Request =
    std::tuple<Path, std::map<std::string, std::pair<int64_t, int64_t>>, std::vector<InputArray>,
               std::map<std::string, InputArray>, std::string, std::vector<InputArray>>;

ModelRequest model_request(const Request& given) {
  const auto& [file, dims, positional, named, operators, buffers] = given;
  ModelRequest request{.file = file, .positional_inputs = views_of(positional)};
  for (const auto& [name, range] : dims) request.dims[name] = {range.first, range.second};
  for (const auto& [name, array] : named) request.named_inputs.emplace(name, view_of(array));
  if (!operators.empty()) request.traced = {operators, views_of(buffers)};
  return request;
}

/// What the imported graph gives for these inputs, without compiling it. For the importers' tests.
std::vector<OutputArray> interpret_request(const Request& given,
                                           const std::vector<InputArray>& inputs) {
  Graph graph = load_model(model_request(given), Purpose::reference).graph;
  std::vector<OutputArray> outputs;
  for (Array& output : interpret_in_own_types(std::move(graph), views_of(inputs))) {
    outputs.push_back(to_numpy(std::move(output)));
  }
  return outputs;
}

/// The model, its JSON document, and its HTML for a notebook.
using Optimized = std::tuple<std::unique_ptr<Artifact>, std::string, std::string>;

Optimized optimize_and_load(const ModelRequest& request, const OptimizeSettings& settings,
                            const Observer& observer) {
  const TemporaryFolder parent;
  const Path folder = parent.path() / "artifact";
  StagedArtifact staged(folder);
  const OptimizeReport report = optimize_model(request, settings, observer, staged);
  return {std::make_unique<Artifact>(folder, report.result.threads, report.result.runs_here),
          json_text(report), html_fragment(page_of(report, folder))};
}

Optimized optimize_request(const Request& given, const OptimizeSettings& settings, bool progress) {
  const ModelRequest request = model_request(given);
  PythonObserver python;
  const Observer observer{.progress =
                              [&](const std::string& step) {
                                if (progress) python.show(step);
                              },
                          .should_stop = [&] { return python.should_stop(); }};
  try {
    Optimized optimized =
        without_gil([&] { return optimize_and_load(request, settings, observer); });
    python.raise_unless_one_interrupt();
    return optimized;
  } catch (const Interrupted&) {
    python.raise_held();
    throw;
  }
}

/// Of `source`, or else of the file `origin`: the artifact, and the checker's JSON document.
std::pair<std::unique_ptr<Artifact>, std::string> compile_kernel(
    const std::optional<std::string>& source, const Path& origin, const std::string& target,
    std::optional<int> threads, const std::string& cpu, const std::string& arch) {
  if (threads) check_thread_count(*threads);
  const OptimizeOptions options{.threads = threads.value_or(0),
                                .cpu = cpu,
                                .prefix = "kernel",
                                .target = find_target(target),
                                .arch = arch};
  const std::string text = source ? *source : tile::read_kernel_text(origin);
  const TemporaryFolder folder;
  const LoneKernel built = build_lone_kernel(text, origin, options, folder.path());
  return {std::make_unique<Artifact>(folder.path(), built.threads, built.runs_here),
          json_text(CheckReport{{{origin, text, built.check}}})};
}

/// The JSON document, HTML for a notebook, and the whole page.
using Forms = std::tuple<std::string, std::string, std::string>;

template <class Report>
Forms forms_of(const Report& report) {
  const Page page = page_of(report);
  return {json_text(report), html_fragment(page), html_text(page)};
}

Forms bound_request(const Request& given, const std::vector<Path>& machines,
                    const std::string& cache, std::optional<int> threads, bool backward,
                    const std::string& precision, const std::string& phase,
                    const std::string& deadline) {
  const ModelRequest request = model_request(given);
  const BoundSettings settings{
      {machines.begin(), machines.end()}, cache, threads, backward, precision, phase, {}, deadline};
  return without_gil([&] { return forms_of(bound_model(request, settings)); });
}

Forms profile_request(const Request& given, const std::string& runtime,
                      const std::vector<Path>& traces, const Path& machine,
                      std::optional<int> threads, const Path& recorded) {
  const ModelRequest request = model_request(given);
  const ProfileSettings settings{runtime, {traces.begin(), traces.end()}, machine, threads, {}, {},
                                 recorded};
  const Observer silent{[](const std::string&) {}, [] { return false; }};
  return without_gil([&] { return forms_of(profile_model(request, settings, silent)); });
}

/// Python makes one with these keywords.
void bind_optimize_settings(nb::module_& module) {
  using namespace nb::literals;
  using Text = const std::string&;
  const auto create = [](Text target, double budget, std::optional<int> threads, Text cpu,
                         const std::optional<std::string>& prefix, bool direct, Text arch,
                         bool tf32, Text runner, const std::map<std::string, Path>& kernels,
                         const Path& knowledge, Text llm, Text llm_model, Text precision,
                         std::optional<size_t> just_in_time) {
    return OptimizeSettings{.target = target,
                            .budget = budget,
                            .threads = threads,
                            .cpu = cpu,
                            .prefix = prefix,
                            .direct = direct,
                            .arch = arch,
                            .tf32 = tf32,
                            .runner = runner,
                            .kernels = kernels,
                            .knowledge = knowledge,
                            .llm = {.url = llm, .model = llm_model},
                            .precision = precision,
                            .just_in_time = just_in_time};
  };
  nb::class_<OptimizeSettings>(module, "OptimizeSettings")
      .def(nb::new_(create), "target"_a, "budget"_a, "threads"_a.none(), "cpu"_a, "prefix"_a.none(),
           "direct"_a, "arch"_a, "tf32"_a, "runner"_a, "kernels"_a, "knowledge"_a, "llm"_a,
           "llm_model"_a, "precision"_a, "just_in_time"_a = nb::none());
}

void set_error(const char* type, const std::exception& error) {
  const nb::object python_type = nb::module_::import_("sunward._errors").attr(type);
  PyErr_SetObject(python_type.ptr(), to_text(error.what()).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const InputError& error) {
    set_error("InputError", error);
  } catch (const VerificationError& error) {
    set_error("VerificationError", error);
  } catch (const std::exception& error) {
    set_error("Error", error);
  }
}

void bind(nb::module_& module) {
  using ReleasesGil = nb::call_guard<nb::gil_scoped_release>;
  // A model that a daemon thread or a traceback holds at exit is no leak to warn users of.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.attr("version") = SUNWARD_VERSION;
  nb::class_<Artifact>(module, "Artifact")
      .def("run", run)
      .def("run_plain", run_plain)
      .def("run_tensors", run_tensors)
      .def("borrow_threads", &Artifact::borrow_threads)
      .def("run_on_device", run_on_device, ReleasesGil())
      .def("outputs_for", outputs_for)
      .def("workspace_bytes", [](const Artifact& self) { return self.model().workspace_bytes(); })
      .def("target",
           [](const Artifact& self) { return std::string(name_of(self.manifest.target)); })
      .def(
          "save", [](const Artifact& self, const Path& to) { self.files.save(to); }, ReleasesGil())
      .def("inputs", [](const Artifact& self) { return describe_ports(self.manifest.inputs); })
      .def("outputs", [](const Artifact& self) { return describe_ports(self.manifest.outputs); })
      .def("updates", [](const Artifact& self) { return self.manifest.updates; })
      .def("threads", [](const Artifact& self) { return self.threads(); });
  module.def("fingerprints", fingerprints);
  module.def("supported_operators", supported_traced_operators);
  module.def("interpret", interpret_request);
  module.def("check_import",
             [](const Request& given) { load_model(model_request(given), Purpose::optimize); });
  module.def("load", load, nb::arg(), nb::arg().none(), ReleasesGil());
  bind_optimize_settings(module);
  module.def("optimize", optimize_request);
  const nb::arg any;
  module.def("kernel", compile_kernel, nb::arg().none(), any, any, nb::arg().none(), any, any,
             ReleasesGil());
  module.def("bound", bound_request, any, any, any, nb::arg().none(), any, any, any, any);
  module.def("profile", profile_request, any, any, any, any, nb::arg().none(), any);
  module.def("thread_count", threads_or_default, nb::arg().none());
  bind_serving(module);
  bind_tiers(module);
  bind_groups(module);
  bind_checkpoint(module);
  bind_experts(module);
  bind_tables(module);
  bind_trouble(module);
  bind_fleet(module);
  bind_agent(module);
}

}  // namespace
}  // namespace sunward::python

NB_MODULE(_core, module) { sunward::python::bind(module); }
