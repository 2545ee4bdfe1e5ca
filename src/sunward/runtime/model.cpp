#include "sunward/model.h"

#include <algorithm>
#include <array>

#include "sunward/core/base/isa.h"
#include "sunward/core/base/topology.h"
#include "sunward/error.h"
#include "sunward/runtime/block_pool.h"
#include "sunward/runtime/embedded/thread_pool.h"
#include "sunward/runtime/shared_library.h"
#include "sunward/runtime/weights_file.h"

namespace sunward {
namespace {

// As in embedded/model.h.in.
constexpr int kNoResources = 4;
constexpr int kDeviceError = 6;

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

}  // namespace

struct Model::Loaded {
  Loaded(const Path& file, const std::string& prefix) : library(file), prefix(prefix + "_") {}

  template <class... Arguments>
  auto function(const std::string& name) const {
    return library.function<int (*)(Arguments...)>(prefix + name);
  }

  void check(int status, const std::string& context) const {
    if (status == 0) return;
    const char* message = library.function<const char* (*)(int)>(prefix + "status_message")(status);
    if (status == kNoResources || status == kDeviceError)
      throw Error("{}{}", context, printable(message));
    throw InputError("{}{}", context, message);
  }

  // As in embedded/model.h.in.
  struct CTensor {
    const char* name;
    const char* type;
    size_t bytes;
    size_t rank;
    std::array<int64_t, kMaxRank> shape;
  };
  using Describer = int (*)(void*, const int64_t*, size_t, CTensor*);

  /// The library's own account of its tensors, which buffers are sized by.
  std::vector<Port> describe(Describer describer, const Dims& sizes) const {
    std::vector<Port> ports;
    for (CTensor tensor{}; describer(instance.get(), sizes.data(), ports.size(), &tensor) == 0;) {
      ports.push_back(
          {tensor.name,
           parse_dtype(tensor.type).value(),
           {tensor.shape.begin(), tensor.shape.begin() + static_cast<int64_t>(tensor.rank)}});
    }
    return ports;
  }

  SharedLibrary library;
  std::string prefix;
  std::shared_ptr<void> instance;
  int (*run)(void*, const int64_t*, void* const*, void* const*, void*, size_t, void*) = nullptr;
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
      loaded_(std::make_unique<Loaded>(library_for_this_cpu(folder, manifest_), manifest_.prefix)) {
  check_thread_count(threads_);
  Loaded& loaded = *loaded_;
  const std::string context = fmt::format("cannot load {}: ", quote(folder.string()));
  const auto destroy = loaded.function<void*>("destroy");
  void* instance = nullptr;
  loaded.check(loaded.function<const char*, int, void**>("create")(
                   (folder / "weights.safetensors").c_str(), threads_, &instance),
               context);
  loaded.instance = {instance, destroy};
  if (is_damaged_first_format(folder / "weights.safetensors"))
    throw InputError("{}the weights file is damaged; copy it again", context);
  loaded.describe_input =
      loaded.library.function<Loaded::Describer>(loaded.prefix + "describe_input");
  loaded.describe_output =
      loaded.library.function<Loaded::Describer>(loaded.prefix + "describe_output");
  const Dims sizes = sizes_for(manifest_.ranges, {});
  if (!std::ranges::equal(loaded.describe(loaded.describe_input, sizes), manifest_.inputs,
                          fits_outline) ||
      !std::ranges::equal(loaded.describe(loaded.describe_output, sizes), manifest_.outputs,
                          fits_outline)) {
    throw InputError("{}manifest.json does not describe model.so; optimize the model again",
                     context);
  }
  loaded.run = loaded.library.function<decltype(loaded.run)>(loaded.prefix + "run");
  loaded.check(loaded.function<void*, const int64_t*, size_t*>("workspace_size")(
                   instance, sizes.data(), &loaded.workspace_bytes),
               context);
  loaded.workspaces = std::make_shared<BlockPool>();
  std::generate_n(std::back_inserter(loaded.outputs), manifest_.outputs.size(),
                  std::make_shared<BlockPool>);
}

Model::~Model() = default;

std::vector<Port> Model::inputs_at(const Dims& sizes) const {
  return sizes.empty() ? manifest_.inputs : loaded_->describe(loaded_->describe_input, sizes);
}

std::vector<Port> Model::outputs_at(const Dims& sizes) const {
  return sizes.empty() ? manifest_.outputs : loaded_->describe(loaded_->describe_output, sizes);
}

Dims Model::sizes_of(const std::vector<Array>& inputs) const {
  std::map<size_t, Dims> shapes;
  for (size_t i = 0; i < inputs.size() && !manifest_.ranges.empty(); ++i)
    shapes[i] = inputs[i].dims();
  return sizes_for(manifest_.ranges, shapes);
}

std::vector<Array> Model::run(const std::vector<Array>& inputs, States states) const {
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
  run(inputs, outputs);
  return outputs;
}

Dims Model::checked_sizes(const std::vector<Array>& inputs,
                          const std::vector<Array>& outputs) const {
  Dims sizes = sizes_of(inputs);
  check_arrays(inputs_at(sizes), inputs);
  check_arrays(outputs_at(sizes), outputs);
  return sizes;
}

void Model::run(const std::vector<Array>& inputs, const std::vector<Array>& outputs) const {
  run_with(inputs, outputs, loaded_->workspaces->take(workspace_bytes()).get(), nullptr);
}

void Model::run_with(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
                     void* workspace, void* stream) const {
  loaded_->check(loaded_->run(loaded_->instance.get(), checked_sizes(inputs, outputs).data(),
                              pointers_to(inputs).data(), pointers_to(outputs).data(), workspace,
                              loaded_->workspace_bytes, stream),
                 "");
}

double Model::run_timed(const std::vector<Array>& inputs, const std::vector<Array>& outputs) const {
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
  return loaded_->library.function<const char* (*)(void*)>(loaded_->prefix +
                                                           "device_name")(loaded_->instance.get());
}

int64_t Model::workspace_bytes() const { return static_cast<int64_t>(loaded_->workspace_bytes); }

}  // namespace sunward
