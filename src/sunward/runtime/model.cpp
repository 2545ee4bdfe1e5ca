#include "sunward/model.h"

#include <algorithm>
#include <array>

#include "sunward/core/base/address_space.h"
#include "sunward/core/base/isa.h"
#include "sunward/core/base/topology.h"
#include "sunward/error.h"
#include "sunward/pool.h"
#include "sunward/runtime/block_pool.h"
#include "sunward/runtime/embedded/thread_pool.h"
#include "sunward/runtime/shared_library.h"
#include "sunward/runtime/weights_file.h"

namespace sunward {
namespace {

// As in embedded/model.h.in.
constexpr int kNoResources = 4;
constexpr int kDeviceError = 6;

// As in embedded/module.h.in.
using CTask = void (*)(void*, int64_t, int);
struct CPool {
  void* context;
  int threads;
  void (*run)(void*, CTask, void*, int64_t);
};

void run_on_pool(void* pool, CTask task, void* data, int64_t tasks) {
  static_cast<Pool*>(pool)->run(tasks, task, data);
}

std::vector<void*> pointers_to(const std::vector<Array>& arrays) {
  std::vector<void*> pointers;
  pointers.reserve(arrays.size());
  for (const Array& array : arrays) pointers.push_back(array.data());
  return pointers;
}

bool fits_outline(const Port& port, const Port& outline) {
  return port.type == outline.type &&
         std::ranges::equal(port.dims, outline.dims, [](int64_t size, int64_t stated) {
           return stated == size || stated == Manifest::kVaries;
         });
}

Path library_for_this_cpu(const Path& folder, const Manifest& manifest) {
  if (is_device(manifest.target)) return folder / "model.so";
  const Isa& isa = find_isa(manifest.isa);
  if (host_runs(isa)) return folder / "model.so";
  throw InputError(
      "{} was built for {} ({}), and this CPU has {}; optimize the model again here, or with --cpu "
      "{}",
      quote(folder.string()), isa.name, isa.vector_name, host_isa().name, host_isa().name);
}

/// Kernels take their buffers to lie apart. Only a state may be its own input.
void check_no_overlap(const Manifest& manifest, const std::vector<Array>& inputs,
                      const std::vector<Array>& outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::span<const std::byte> own = outputs[i].bytes();
    const auto check = [&](const Array& other, const Port& port) {
      if (own.empty() || other.size() == 0 || own.data() + own.size() <= other.data() ||
          other.data() + other.byte_size() <= own.data()) {
        return;
      }
      throw InputError("the output {} shares memory with {}; give it its own",
                       quote(manifest.outputs[i].name), quote(port.name));
    };
    const auto state = manifest.updates.find(i);
    for (size_t j = 0; j < inputs.size(); ++j) {
      const bool is_in_place =
          state != manifest.updates.end() && state->second == j && inputs[j].data() == own.data();
      if (!is_in_place) check(inputs[j], manifest.inputs[j]);
    }
    for (size_t j = 0; j < i; ++j) check(outputs[j], manifest.outputs[j]);
  }
}

}  // namespace

struct Model::Loaded {
  Loaded(const Path& folder, const Manifest& manifest)
      : library(std::make_shared<SharedLibrary>(library_for_this_cpu(folder, manifest))),
        prefix(manifest.prefix + "_"),
        context(fmt::format("cannot load {}: ", quote(folder.string()))) {}

  template <class... Arguments>
  auto function(const std::string& name) const {
    return library->function<int (*)(Arguments...)>(prefix + name);
  }

  void check(int status, const std::string& start) const {
    if (status == 0) return;
    const char* message =
        library->function<const char* (*)(int)>(prefix + "status_message")(status);
    if (status == kNoResources || status == kDeviceError)
      throw Error("{}{}", start, printable(message));
    throw InputError("{}{}", start, message);
  }

  // As in embedded/model.h.in.
  struct CTensor {
    const char* name;
    const char* type;
    size_t bytes;
    size_t rank;
    std::array<int64_t, kMaxRank> shape;

    Dims dims() const { return {shape.begin(), shape.begin() + static_cast<int64_t>(rank)}; }
  };
  using Describer = int (*)(void*, const int64_t*, size_t, CTensor*);

  /// The library's own account of its tensors, which buffers are sized by.
  std::vector<Port> describe(Describer describer, const Dims& sizes) const {
    std::vector<Port> ports;
    for (CTensor tensor{}; describer(instance.get(), sizes.data(), ports.size(), &tensor) == 0;) {
      ports.push_back({tensor.name, parse_dtype(tensor.type).value(), tensor.dims()});
    }
    return ports;
  }

  /// `options` are those of the function, between the path and the result.
  template <class... Options>
  void create(const std::string& name, const Path& folder, Options... options) {
    const auto destroy = function<void*>("destroy");
    void* made = nullptr;
    check(function<const char*, Options..., void**>(name)((folder / "weights.safetensors").c_str(),
                                                          options..., &made),
          context);
    instance = {made, destroy};
  }

  void place_weights(const WeightPlacer& place) {
    using Tasks = std::map<int64_t, int64_t>;  // By the offset.
    using Note = void (*)(void*, int64_t, int64_t);
    Tasks tasks;
    const int64_t bytes = library->function<int64_t (*)(Note, void*)>(prefix + "list_weights")(
        [](void* all, int64_t offset, int64_t count) {
          static_cast<Tasks*>(all)->emplace(offset, count);
        },
        &tasks);
    std::vector<WeightUse> uses;
    for (const auto& [offset, count] : tasks) {
      if (!uses.empty()) uses.back().bytes = offset - uses.back().offset;
      uses.push_back({offset, bytes - offset, std::max<int64_t>(count, 1)});
    }
    weights = place(bytes, uses);
  }

  /// Once there is an instance.
  void prepare(const Manifest& manifest) {
    describe_input = library->function<Describer>(prefix + "describe_input");
    describe_output = library->function<Describer>(prefix + "describe_output");
    const Dims sizes = sizes_for(manifest.ranges, {});
    if (!std::ranges::equal(describe(describe_input, sizes), manifest.inputs, fits_outline) ||
        !std::ranges::equal(describe(describe_output, sizes), manifest.outputs, fits_outline)) {
      throw InputError("{}manifest.json does not describe model.so; optimize the model again",
                       context);
    }
    run = library->function<decltype(run)>(prefix + "run");
    if (!manifest.counts.empty())
      run_and_describe = library->function<decltype(run_and_describe)>(prefix + "run_and_describe");
    check(function<void*, const int64_t*, size_t*>("workspace_size")(instance.get(), sizes.data(),
                                                                     &workspace_bytes),
          context);
    workspaces = std::make_shared<BlockPool>(
        manifest.ranges.empty() && manifest.counts.empty() ? allocate : reserve);
    std::generate_n(std::back_inserter(outputs), manifest.outputs.size(),
                    std::make_shared<BlockPool>);
  }

  std::shared_ptr<SharedLibrary> library;
  std::string prefix;
  std::string context;  ///< For a failure to load.
  std::shared_ptr<Pool> pool;
  std::shared_ptr<std::byte> weights;  ///< If they are in the caller's memory.
  std::shared_ptr<void> instance;
  int (*run)(void*, const int64_t*, void* const*, void* const*, void*, size_t, void*) = nullptr;
  int (*run_and_describe)(void*, const int64_t*, void* const*, void* const*, void*, size_t, void*,
                          CTensor*) = nullptr;
  Describer describe_input = nullptr;
  Describer describe_output = nullptr;
  size_t workspace_bytes = 0;
  std::shared_ptr<BlockPool> workspaces;
  std::vector<std::shared_ptr<BlockPool>> outputs;
};

bool is_emulator(std::string_view device) {
  return device.starts_with("Oclgrind") || device.find("Emulat") != std::string_view::npos;
}

void check_thread_count(int threads) {
  if (threads >= 1 && threads <= ThreadPool::kMostThreads) return;
  throw InputError("the number of threads must be from 1 to {}, not {}", ThreadPool::kMostThreads,
                   threads);
}

Model::Model(const Path& folder, int threads)
    : manifest_(read_manifest(folder)),
      threads_(threads != 0 ? threads : std::min(manifest_.threads, default_threads())),
      loaded_(std::make_unique<Loaded>(folder, manifest_)) {
  check_thread_count(threads_);
  loaded_->create("create", folder, threads_);
  if (is_damaged_first_format(folder / "weights.safetensors"))
    throw InputError("{}the weights file is damaged; copy it again", loaded_->context);
  loaded_->prepare(manifest_);
}

Model::Model(Manifest manifest, int threads, std::unique_ptr<Loaded> loaded)
    : manifest_(std::move(manifest)), threads_(threads), loaded_(std::move(loaded)) {
  loaded_->prepare(manifest_);
}

std::vector<std::unique_ptr<Model>> Model::load_entries(const Path& folder,
                                                        std::shared_ptr<Pool> pool,
                                                        const WeightPlacer& place) {
  const std::vector<Manifest> manifests = read_module_manifest(folder);
  Loaded whole(folder, manifests[0]);
  const int own_threads = std::clamp(manifests[0].threads, 1, default_threads());
  whole.pool = pool ? std::move(pool)
                    : std::make_shared<Pool>(is_device(manifests[0].target) ? 1 : own_threads);
  const CPool lent{whole.pool.get(), whole.pool->threads(), run_on_pool};
  if (place) whole.place_weights(place);
  if (whole.weights) {
    whole.create("create_in", folder, &lent, static_cast<void*>(whole.weights.get()));
  } else {
    whole.create("create_on", folder, &lent);
  }
  std::vector<std::unique_ptr<Model>> entries;
  for (const Manifest& manifest : manifests) {
    void* handle = nullptr;
    whole.check(whole.function<void*, const char*, void**>("select")(
                    whole.instance.get(), manifest.entry.c_str(), &handle),
                whole.context);
    auto own = std::make_unique<Loaded>(whole);
    own->instance = {whole.instance, handle};
    entries.emplace_back(new Model(manifest, lent.threads, std::move(own)));
  }
  return entries;
}

Model::~Model() = default;

void Model::borrow_threads(std::shared_ptr<Pool> pool) {
  const CPool lent{pool.get(), pool->threads(), run_on_pool};
  const auto borrow = loaded_->function<void*, const CPool*>("borrow_threads");
  loaded_->check(borrow(loaded_->instance.get(), &lent), "cannot borrow the threads: ");
  loaded_->pool = std::move(pool);
}

std::vector<Port> Model::inputs_at(const Dims& sizes) const {
  if (sizes.empty()) return manifest_.inputs;
  std::vector<Port> ports = loaded_->describe(loaded_->describe_input, sizes);
  for (size_t i = 0; i < ports.size(); ++i) ports[i].values = manifest_.inputs[i].values;
  return ports;
}

std::vector<Port> Model::outputs_at(const Dims& sizes) const {
  return sizes.empty() && manifest_.counts.empty()
             ? manifest_.outputs
             : loaded_->describe(loaded_->describe_output, sizes);
}

Dims Model::sizes_of(const std::vector<Array>& inputs) const {
  std::map<size_t, Dims> shapes;
  for (size_t i = 0; i < inputs.size() && !manifest_.ranges.empty(); ++i)
    shapes[i] = inputs[i].dims();
  return sizes_for(manifest_.ranges, shapes);
}

std::vector<Array> Model::new_outputs(const std::vector<Array>& inputs, States states) const {
  std::vector<Array> outputs;
  for (const Port& port : outputs_at(sizes_of(inputs))) {
    const auto state = manifest_.updates.find(outputs.size());
    if (states == States::update && state != manifest_.updates.end() &&
        state->second < inputs.size()) {
      outputs.push_back(inputs[state->second]);
    } else {
      outputs.emplace_back(port.type, port.dims,
                           loaded_->outputs[outputs.size()]->take(port.byte_size()));
    }
  }
  return outputs;
}

std::vector<Array> Model::run(const std::vector<Array>& inputs, States states) const {
  std::vector<Array> outputs = new_outputs(inputs, states);
  const std::vector<Dims> shapes = run(inputs, outputs);
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (shapes[i] == outputs[i].dims()) continue;
    // A copy, so that a small result does not hold the memory of its capacity.
    const Array result(outputs[i].type(), shapes[i]);
    std::copy_n(outputs[i].data(), result.byte_size(), result.data());
    outputs[i] = result;
  }
  return outputs;
}

Dims Model::checked_sizes(const std::vector<Array>& inputs,
                          const std::vector<Array>& outputs) const {
  Dims sizes = sizes_of(inputs);
  check_arrays(inputs_at(sizes), inputs);
  check_arrays(outputs_at(sizes), outputs);
  check_no_overlap(manifest_, inputs, outputs);
  return sizes;
}

std::vector<Dims> Model::run(const std::vector<Array>& inputs,
                             const std::vector<Array>& outputs) const {
  return run_with(inputs, outputs, loaded_->workspaces->take(workspace_bytes()).get(), nullptr);
}

std::vector<Dims> Model::run_with(const std::vector<Array>& inputs,
                                  const std::vector<Array>& outputs, void* workspace,
                                  void* stream) const {
  const auto call = [&](const auto& function, auto... more) {
    loaded_->check(function(loaded_->instance.get(), checked_sizes(inputs, outputs).data(),
                            pointers_to(inputs).data(), pointers_to(outputs).data(), workspace,
                            loaded_->workspace_bytes, stream, more...),
                   "");
  };
  if (manifest_.counts.empty()) {
    call(loaded_->run);
    return {};
  }
  std::vector<Loaded::CTensor> results(outputs.size());
  call(loaded_->run_and_describe, results.data());
  std::vector<Dims> shapes(results.size());
  std::ranges::transform(results, shapes.begin(), &Loaded::CTensor::dims);
  return shapes;
}

void Model::wait(void* workspace, void* stream) const {
  if (!is_device(manifest_.target) || manifest_.entry.empty()) return;
  loaded_->check(
      loaded_->function<void*, void*, void*>("wait")(loaded_->instance.get(), workspace, stream),
      "");
}

void Model::run_resident(const std::vector<Array>& inputs,
                         const std::vector<Array>& outputs) const {
  const size_t states = manifest_.updates.size();
  const auto is_last = [&](const auto& update) {
    return update.first + states >= manifest_.outputs.size() &&
           update.second + states >= manifest_.inputs.size();
  };
  if (!is_device(manifest_.target) || manifest_.entry.empty() ||
      !std::ranges::all_of(manifest_.updates, is_last))
    throw InputError("run_resident is for a module on a device, whose states come last");
  const auto checked = [&](std::vector<Port> ports, const std::vector<Array>& arrays) {
    ports.resize(ports.size() - states);
    check_arrays(ports, arrays);
    std::vector<void*> pointers = pointers_to(arrays);
    pointers.resize(arrays.size() + states);
    return pointers;
  };
  const Dims sizes = sizes_of(inputs);
  const auto call =
      loaded_->function<void*, const int64_t*, void* const*, void* const*>("run_resident");
  loaded_->check(
      call(loaded_->instance.get(), sizes.data(), checked(inputs_at(sizes), inputs).data(),
           checked(outputs_at(sizes), outputs).data()),
      "");
}

void Model::lend_resident(size_t input, void* memory) const {
  const auto call = loaded_->function<void*, int64_t, void*, int64_t>("lend_resident");
  loaded_->check(call(loaded_->instance.get(), static_cast<int64_t>(input), memory,
                      manifest_.inputs.at(input).byte_size()),
                 "");
}

void Model::copy_resident(int64_t to, int64_t from) const {
  const auto call = loaded_->function<void*, int64_t, int64_t, int64_t, int64_t>("copy_resident");
  for (const auto& [output, input] : manifest_.updates) {
    const Port& port = manifest_.inputs[input];
    const int64_t bytes = port.byte_size() / port.dims.at(0);
    loaded_->check(
        call(loaded_->instance.get(), static_cast<int64_t>(input), to * bytes, from * bytes, bytes),
        "");
  }
}

double Model::run_timed(const std::vector<Array>& inputs, const std::vector<Array>& outputs) const {
  if (!is_device(manifest_.target))
    throw InputError("run_timed is for a model on a device; time `run` instead");
  double seconds = 0;
  const auto timed =
      loaded_->function<void*, const int64_t*, void* const*, void* const*, double*>("run_timed");
  loaded_->check(timed(loaded_->instance.get(), checked_sizes(inputs, outputs).data(),
                       pointers_to(inputs).data(), pointers_to(outputs).data(), &seconds),
                 "");
  return seconds;
}

std::vector<double> Model::time_steps(const std::vector<Array>& inputs,
                                      const std::vector<Array>& outputs) const {
  std::vector<double> seconds(manifest_.steps.size());
  const auto timed =
      loaded_->function<void*, const int64_t*, void* const*, void* const*, void*, size_t, double*>(
          "time_steps");
  loaded_->check(timed(loaded_->instance.get(), checked_sizes(inputs, outputs).data(),
                       pointers_to(inputs).data(), pointers_to(outputs).data(),
                       loaded_->workspaces->take(workspace_bytes()).get(), loaded_->workspace_bytes,
                       seconds.data()),
                 "");
  return seconds;
}

std::string Model::device() const {
  if (!is_device(manifest_.target)) return "";
  return loaded_->library->function<const char* (*)(void*)>(loaded_->prefix +
                                                            "device_name")(loaded_->instance.get());
}

int64_t Model::workspace_bytes() const { return static_cast<int64_t>(loaded_->workspace_bytes); }

}  // namespace sunward
