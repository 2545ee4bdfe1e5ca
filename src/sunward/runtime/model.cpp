#include "sunward/runtime/model.h"

#include <algorithm>
#include <array>

#include "sunward/base/error.h"
#include "sunward/machine/topology.h"
#include "sunward/runtime/block_pool.h"
#include "sunward/runtime/embedded/thread_pool.h"
#include "sunward/runtime/shared_library.h"

namespace sunward {
namespace {

// As in embedded/model.h.in.
constexpr int kNoResources = 4;
struct CTensor {
  const char* name;
  const char* type;
  size_t bytes;
  size_t rank;
  std::array<int64_t, kMaxRank> shape;
};

std::vector<void*> pointers_to(const std::vector<Array>& arrays) {
  std::vector<void*> pointers;
  pointers.reserve(arrays.size());
  for (const Array& array : arrays) pointers.push_back(array.data());
  return pointers;
}

Path library_for_this_cpu(const Path& folder, const Manifest& manifest) {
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
    if (status == kNoResources) throw Error("{}{}", context, message);
    throw InputError("{}{}", context, message);
  }

  /// Whether the library's tensors are the manifest's, which buffers are sized by.
  bool has_ports(const std::string& describer, const std::vector<Port>& ports) const {
    const auto describe = function<void*, const int64_t*, size_t, CTensor*>(describer);
    CTensor tensor{};
    for (size_t i = 0; i < ports.size(); ++i) {
      if (describe(instance.get(), nullptr, i, &tensor) != 0 ||
          tensor.type != numpy_name_of(ports[i].type) ||
          !std::ranges::equal(std::span(tensor.shape).first(tensor.rank), ports[i].dims)) {
        return false;
      }
    }
    return describe(instance.get(), nullptr, ports.size(), &tensor) != 0;
  }

  SharedLibrary library;
  std::string prefix;
  std::shared_ptr<void> instance;
  int (*run)(void*, const int64_t*, void* const*, void* const*, void*, size_t, void*) = nullptr;
  size_t workspace_bytes = 0;
  std::shared_ptr<BlockPool> workspaces;
  std::vector<std::shared_ptr<BlockPool>> outputs;
};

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
  if (!loaded.has_ports("describe_input", manifest_.inputs) ||
      !loaded.has_ports("describe_output", manifest_.outputs)) {
    throw InputError("{}manifest.json does not describe model.so; optimize the model again",
                     context);
  }
  loaded.run = loaded.library.function<decltype(loaded.run)>(loaded.prefix + "run");
  loaded.check(loaded.function<void*, const int64_t*, size_t*>("workspace_size")(
                   instance, nullptr, &loaded.workspace_bytes),
               context);
  loaded.workspaces = std::make_shared<BlockPool>(loaded.workspace_bytes);
  for (const Port& port : manifest_.outputs) {
    loaded.outputs.push_back(std::make_shared<BlockPool>(port.byte_size()));
  }
}

Model::~Model() = default;

std::vector<Array> Model::run(const std::vector<Array>& inputs) const {
  std::vector<Array> outputs;
  for (const Port& port : manifest_.outputs) {
    outputs.emplace_back(port.type, port.dims, loaded_->outputs[outputs.size()]->take());
  }
  run(inputs, outputs);
  return outputs;
}

void Model::run(const std::vector<Array>& inputs, const std::vector<Array>& outputs) const {
  check_arrays(manifest_.inputs, inputs);
  check_arrays(manifest_.outputs, outputs);
  const std::shared_ptr<std::byte> workspace = loaded_->workspaces->take();
  loaded_->check(
      loaded_->run(loaded_->instance.get(), nullptr, pointers_to(inputs).data(),
                   pointers_to(outputs).data(), workspace.get(), loaded_->workspace_bytes, nullptr),
      "");
}

}  // namespace sunward
