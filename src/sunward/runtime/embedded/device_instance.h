// The rest of model.h for a model on a device. Its header, and driver.h, come first.
#pragma once

#include <pthread.h>

namespace {

// Each kernel's, and then one with no symbol.
const Code* codes();
// Whether some kernel takes an index from data.
bool checks_indices();

constexpr long kDeviceAlignment = 16;
constexpr long kWorkspaceAlignment = 256;

#ifdef SUNWARD_MODULE
// A module's caller asks for the outcome when it wants to.
constexpr bool kWaitsForStatus = false;
#else
constexpr bool kWaitsForStatus = true;
#endif

struct Lock {
  explicit Lock(pthread_mutex_t& mutex) : mutex(mutex) { pthread_mutex_lock(&mutex); }
  ~Lock() { pthread_mutex_unlock(&mutex); }
  pthread_mutex_t& mutex;
};

// What the entries share. Their handles follow it in memory.
struct Shared {
  Device device;
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pid_t process = getpid();
  void* weights = nullptr;
  bool has_lent_weights = false;
  Kernel* kernels = nullptr;
  long kernel_count = 0;

  API(instance) * entries() { return (API(instance)*)(this + 1); }

  sunward_status open(const char* path) {
    long count = 0;
    while (codes()[count].symbol != nullptr) ++count;
    kernels = (Kernel*)calloc(count + 1, sizeof(Kernel));
    if (kernels == nullptr) return SUNWARD_NO_RESOURCES;
    if (!device.open()) return SUNWARD_DEVICE_ERROR;
    const Device::Scope scope(device);
    for (; kernel_count < count; ++kernel_count) {
      if (!device.load(codes()[kernel_count], &kernels[kernel_count])) return SUNWARD_DEVICE_ERROR;
    }
    char* mapped = map_weights(path);
    if (mapped == nullptr) return SUNWARD_BAD_WEIGHTS;
    const long bytes = description().weights_bytes;
    const bool arrived = (has_lent_weights || device.allocate(bytes, &weights)) &&
                         device.write({weights}, mapped, bytes);
    unmap_weights(mapped);
    return arrived ? SUNWARD_OK : SUNWARD_DEVICE_ERROR;
  }

  void close() {
    for (long i = 0; i < kernel_count; ++i) device.unload(kernels[i]);
    if (!has_lent_weights) device.release(weights);
    free(kernels);
  }
};

}  // namespace

struct API(instance) {
  const Description& all;
  Shared& shared;
  Device& device = shared.device;
  double* step_seconds = nullptr;     // While it is set, each step is timed on its own.
  sunward_tensor* results = nullptr;  // While it is set, a call describes its outputs there.
  // What stands in for the caller's host memory: each port, and the workspace. It grows as needed.
  struct Copy {
    void* memory;
    long bytes;
    bool is_lent;
  }* copies = (Copy*)calloc(port_count() + 1, sizeof(Copy));

  long port_count() const { return all.input_count + all.output_count; }

  // Inputs come first, and then outputs.
  const TensorForm& port(long i) const {
    const long inputs = all.input_count;
    return i < inputs ? all.inputs[i] : all.outputs[i - inputs];
  }

  // The arena is followed by a flag for each refusal, the last first, and then the scratch memory.
  // A kernel's state starts at its own flag. One that needs scratch memory has refusal 0.
  long flags_bytes() const { return (all.refusal_count * kDeviceAlignment + 255) / 256 * 256; }
  long state_offset(long refusal) const {
    return all.arena_bytes + flags_bytes() - (refusal * kDeviceAlignment);
  }
  long workspace_needed() const {
    return state_offset(0) + kScratchStart + all.scratch_bytes + kWorkspaceAlignment;
  }
  size_t workspace_bytes() const { return Device::kTakesPointers ? workspace_needed() : 1; }

  void close() {
    for (long i = 0; copies != nullptr && i <= port_count(); ++i) {
      if (!copies[i].is_lent) device.release(copies[i].memory);
    }
    free(copies);
  }

  // Waits for the work in hand. Refusals are numbered in the order of their steps.
  sunward_status read_status(void* workspace) {
    char* flags = (char*)__builtin_alloca(flags_bytes() + 1);
    if (!device.read(flags, {workspace, all.arena_bytes}, flags_bytes() + 1))
      return SUNWARD_DEVICE_ERROR;
    for (long turn = 1; turn <= all.refusal_count; ++turn) {
      const long refusal = turn % all.refusal_count;
      if (flags[state_offset(refusal) - all.arena_bytes] != 0) return refuse(all.refusals[refusal]);
    }
    return SUNWARD_OK;
  }

  // Queues one call's work. It waits only where a control reads a tensor.
  struct Queue {
    API(instance) & model;
    void* const* memories;  // Each port's, and then the workspace.
    Address* buffers;       // Room for any step's.

    static sunward_status unless_failed(bool done) {
      return done ? SUNWARD_OK : SUNWARD_DEVICE_ERROR;
    }

    void* workspace() const { return memories[model.port_count()]; }

    Address address(const Slot& slot) const {
      const auto [space, place, offset] = slot;
      if (space == kInput) return {memories[place], offset};
      if (space == kOutput) return {memories[model.all.input_count + place], offset};
      return {space == kWeights ? model.shared.weights : workspace(), place + offset};
    }

    sunward_status run(const Step& step, const long* sizes) {
      long count = 0;
      for (; count < step.slot_count && step.slots[count].space != kSizes; ++count)
        buffers[count] = address(step.slots[count]);
      buffers[count] = {workspace(), model.state_offset(step.refusal)};
      const auto launch = [&] {
        return model.device.launch({&model.shared.kernels[step.kernel.at(sizes)],
                                    step.tasks.at(sizes), buffers, count + 1, sizes,
                                    model.all.given_sizes + step.count_count});
      };
      if (model.step_seconds == nullptr) return unless_failed(launch());
      double seconds = 0;
      const bool done = model.device.time(launch, &seconds);
      model.step_seconds[&step - model.all.steps] += seconds;
      return unless_failed(done);
    }

    // After a failed check the value may be anything, and a loop might never end.
    sunward_status read(const Slot& from, void* to, long bytes) {
      if (!model.device.read(to, address(from), bytes)) return SUNWARD_DEVICE_ERROR;
      return checks_indices() ? model.read_status(workspace()) : SUNWARD_OK;
    }

    sunward_status copy(const Slot& to, const Slot& from, long bytes) {
      return unless_failed(model.device.copy(address(to), address(from), bytes));
    }
  };

  sunward_status enqueue(Sizes& sizes, void* const* memories) {
    void* const* outputs = memories + all.input_count;
    bool done = !checks_indices() ||
                device.fill({memories[port_count()], all.arena_bytes}, 0, flags_bytes() + 1);
    for (const Pair* preload = all.preloads; done && preload->first >= 0; ++preload) {
      const auto [from, to] = *preload;
      done = outputs[to] == memories[from] ||
             device.copy({outputs[to]}, {memories[from]}, all.outputs[to].bytes(sizes.all));
    }
    Address* buffers = (Address*)__builtin_alloca((all.most_slots + 1) * sizeof(Address));
    Queue queue{*this, memories, buffers};
    return done ? Follower<Queue>(all, sizes, queue).run() : SUNWARD_DEVICE_ERROR;
  }

  sunward_status run(Sizes& sizes, void* const* memories, double* seconds, bool waits) {
    // The caller's graph runs without us, so nobody would read the outcome of the check.
    if (((waits && checks_indices()) || all.waits_for_data) && device.is_recording()) {
      fail(
          "the model checks its data, such as its indices, or goes by it, and a captured CUDA "
          "graph "
          "can do neither; call it outside the capture");
      return SUNWARD_DEVICE_ERROR;
    }
    // Entries have keys of different lengths, so the first word must tell them apart.
    const long key_bytes = (port_count() + 2 + all.given_sizes) * sizeof(long);
    long* key = (long*)__builtin_alloca(key_bytes);
    key[0] = (long)this;
    for (long i = 0; i <= port_count(); ++i) key[1 + i] = (long)memories[i];
    for (long i = 0; i < all.given_sizes; ++i) key[port_count() + 2 + i] = sizes.all[i];
    sunward_status status = SUNWARD_OK;
    const auto all_steps = [&] { return (status = enqueue(sizes, memories)) == SUNWARD_OK; };
    const auto call = [&] {
      return all.step_count > 1 && step_seconds == nullptr && !all.waits_for_data
                 ? device.replay(key, key_bytes, all_steps)
                 : all_steps();
    };
    if (!(seconds != nullptr ? device.time(call, seconds) : call()))
      return status != SUNWARD_OK ? status : SUNWARD_DEVICE_ERROR;
    sizes.describe_results(results);
    return waits && checks_indices() ? read_status(memories[port_count()]) : SUNWARD_OK;
  }

  bool make_room(Copy& copy, long bytes) {
    if (copy.memory != nullptr && copy.bytes >= bytes) return true;
    if (!copy.is_lent) device.release(copy.memory);
    copy = {nullptr, bytes};
    return device.allocate(bytes, &copy.memory);
  }

  sunward_status run_from_host(const long* sizes, const void* const* inputs, void* const* outputs,
                               double* seconds) {
    const long input_count = all.input_count;
    void** memories = (void**)__builtin_alloca((port_count() + 1) * sizeof(void*));
    for (long i = 0; i <= port_count(); ++i) {
      const long bytes = i < port_count() ? port(i).bytes(sizes) : workspace_needed();
      if (!make_room(copies[i], bytes) ||
          (i < input_count && !device.write({copies[i].memory}, inputs[i], bytes)))
        return SUNWARD_DEVICE_ERROR;
      memories[i] = copies[i].memory;
    }
    return run_and_fetch(sizes, memories, outputs, seconds);
  }

  // It leaves out the outputs that are null.
  sunward_status run_and_fetch(const long* given, void* const* memories, void* const* outputs,
                               double* seconds) {
    void* room = __builtin_alloca(Sizes::bytes(all));
    Sizes sizes(all, given, room);
    const sunward_status status = run(sizes, memories, seconds, /*waits=*/true);
    for (size_t i = 0; status == SUNWARD_OK && i < all.output_count; ++i) {
      if (outputs[i] != nullptr && !device.read(outputs[i], {memories[all.input_count + i]},
                                                all.results[i].bytes(sizes.all)))
        return SUNWARD_DEVICE_ERROR;
    }
    return status;
  }

  // The state whose new value is this output, or -1. Its input is null in a resident call.
  long resident_input(const void* const* inputs, long output) const {
    for (const Pair* preload = all.preloads; preload->first >= 0; ++preload) {
      if (preload->second == output && inputs[preload->first] == nullptr) return preload->first;
    }
    return -1;
  }

  // Other ports get room for their largest at once, so that recorded graphs stay of use.
  sunward_status run_resident(const long* sizes, const void* const* inputs, void* const* outputs) {
    const long input_count = all.input_count;
    long* largest = (long*)__builtin_alloca((all.given_sizes + 1) * sizeof(long));
    for (long i = 0; i < all.given_sizes; ++i) largest[i] = all.ranges[i].second;
    void** memories = (void**)__builtin_alloca((port_count() + 1) * sizeof(void*));
    for (long i = 0; i <= port_count(); ++i) {
      if (i >= input_count && i < port_count() && outputs[i - input_count] == nullptr) {
        const long state = resident_input(inputs, i - input_count);
        if (state < 0) return SUNWARD_BAD_ARGUMENT;
        memories[i] = memories[state];
        continue;
      }
      Copy& own = copies[i];
      const bool is_new = own.memory == nullptr;
      if (!make_room(own, i < port_count() ? port(i).bytes(largest) : workspace_needed()) ||
          (is_new && !device.fill({own.memory}, 0, own.bytes)) ||
          (i < input_count && inputs[i] != nullptr &&
           !device.write({own.memory}, inputs[i], port(i).bytes(sizes))))
        return SUNWARD_DEVICE_ERROR;
      memories[i] = own.memory;
    }
    return run_and_fetch(sizes, memories, outputs, nullptr);
  }

  // All buffers must be where the workspace is: on the host, or on this model's device.
  template <class Kind>
  sunward_status run_anywhere(Kind& kind, const long* sizes, const void* const* inputs,
                              void* const* outputs, void* workspace) {
    if constexpr (Kind::kTakesPointers) {
      const Place place = kind.place_of(workspace);
      if (place == Place::kOtherDevice) return SUNWARD_BAD_ARGUMENT;
      const long input_count = all.input_count;
      void** memories = (void**)__builtin_alloca((port_count() + 1) * sizeof(void*));
      for (long i = 0; i < port_count(); ++i) {
        memories[i] = i < input_count ? (void*)inputs[i] : outputs[i - input_count];
        const bool is_usable = kind.place_of(memories[i]) == place &&
                               (place == Place::kHost || (long)memories[i] % kDeviceAlignment == 0);
        if (!is_usable && port(i).bytes(sizes) > 0) return SUNWARD_BAD_ARGUMENT;
      }
      memories[port_count()] = aligned(workspace, kWorkspaceAlignment);
      void* room = __builtin_alloca(Sizes::bytes(all));
      Sizes own(all, sizes, room);
      if (place == Place::kThisDevice) return run(own, memories, nullptr, kWaitsForStatus);
    }
    return run_from_host(sizes, inputs, outputs, nullptr);
  }

  // A call on host memory has given its status already.
  template <class Kind>
  sunward_status status_of_queued(Kind& kind, void* workspace) {
    if constexpr (Kind::kTakesPointers) {
      if (checks_indices() && kind.place_of(workspace) == Place::kThisDevice)
        return read_status(aligned(workspace, kWorkspaceAlignment));
    }
    return SUNWARD_OK;
  }

  template <class Work>
  sunward_status locked(void* stream, const Work& work) {
    if (shared.process != getpid()) {
      fail("a model on a device cannot run after fork; start the process afresh");
      return SUNWARD_DEVICE_ERROR;
    }
    const Lock lock(shared.mutex);
    const Device::Scope scope(device, stream);
    return work();
  }
};
using Instance = API(instance);

namespace {
const Description& entry_of(const Instance* model) {
  return model != nullptr ? model->all : description();
}

// `weights` is the device's memory for them, or null.
sunward_status load(const char* path, void* weights, Instance** model) {
  if (model == nullptr) return SUNWARD_BAD_ARGUMENT;
  *model = nullptr;
  if (path == nullptr) return SUNWARD_BAD_ARGUMENT;
  void* memory = malloc(sizeof(Shared) + entry_count() * sizeof(Instance));
  if (memory == nullptr) return SUNWARD_NO_RESOURCES;
  Shared* shared = new (memory) Shared;
  shared->weights = weights;
  shared->has_lent_weights = weights != nullptr;
  bool has_room = true;
  for (long i = 0; i < entry_count(); ++i)
    has_room &= (new (shared->entries() + i) Instance{description(i), *shared})->copies != nullptr;
  const sunward_status status = has_room ? shared->open(path) : SUNWARD_NO_RESOURCES;
  if (status == SUNWARD_OK) *model = shared->entries();
  if (status != SUNWARD_OK) API(destroy)(shared->entries());
  return status;
}
}  // namespace

sunward_status API(create)(const char* path, int, Instance** model) {
  return load(path, nullptr, model);
}

#ifdef SUNWARD_MODULE
sunward_status API(create_on)(const char* path, const sunward_pool*, Instance** model) {
  return API(create)(path, 0, model);
}

sunward_status API(select)(Instance* model, const char* name, Instance** entry) {
  const long number = find_entry(name);
  if (model == nullptr || entry == nullptr || number < 0) return SUNWARD_BAD_ARGUMENT;
  *entry = model->shared.entries() + number;
  return SUNWARD_OK;
}

// The next four are for Module and Model::run_resident, and not in model.h.
extern "C" sunward_status API(create_in)(const char* path, const sunward_pool*, void* weights,
                                         Instance** model) {
  return load(path, weights, model);
}

extern "C" sunward_status API(lend_resident)(Instance* model, int64_t input, void* memory,
                                             int64_t bytes) {
  if (model->copies[input].memory != nullptr) return SUNWARD_BAD_ARGUMENT;
  model->copies[input] = {memory, bytes, true};
  return SUNWARD_OK;
}

extern "C" sunward_status API(run_resident)(Instance* model, const int64_t* sizes,
                                            const void* const* inputs, void* const* outputs) {
  return model->locked(nullptr, [&] { return model->run_resident(sizes, inputs, outputs); });
}

extern "C" sunward_status API(copy_resident)(Instance* model, int64_t input, int64_t to,
                                             int64_t from, int64_t bytes) {
  return model->locked(nullptr, [&] {
    const auto [memory, size, is_lent] = model->copies[input];
    if (to < 0 || from < 0 || to + bytes > size || from + bytes > size) return SUNWARD_BAD_ARGUMENT;
    return model->device.copy({memory, to}, {memory, from}, bytes) ? SUNWARD_OK
                                                                   : SUNWARD_DEVICE_ERROR;
  });
}

sunward_status API(wait)(Instance* model, void* workspace, void* stream) {
  if (model == nullptr || workspace == nullptr) return SUNWARD_BAD_ARGUMENT;
  return model->locked(stream, [&] {
    return model->device.finish() ? model->status_of_queued(model->device, workspace)
                                  : SUNWARD_DEVICE_ERROR;
  });
}
#endif

sunward_status API(destroy)(Instance* model) {
  if (model == nullptr || model->shared.process != getpid()) return SUNWARD_OK;
  Shared& shared = model->shared;
  {
    const Device::Scope scope(shared.device);
    for (long i = 0; i < entry_count(); ++i) shared.entries()[i].close();
    shared.close();
  }
  shared.~Shared();
  free(&shared);
  return SUNWARD_OK;
}

sunward_status API(workspace_size)(const Instance* model, const int64_t* sizes, size_t* bytes) {
  if (model == nullptr || bytes == nullptr || !are_in_range(model->all, sizes))
    return SUNWARD_BAD_ARGUMENT;
  *bytes = model->workspace_bytes();
  return SUNWARD_OK;
}

sunward_status API(run_and_describe)(Instance* model, const int64_t* sizes,
                                     const void* const* inputs, void* const* outputs,
                                     void* workspace, size_t workspace_bytes, void* stream,
                                     sunward_tensor* results) {
  if (model == nullptr || workspace == nullptr || workspace_bytes < model->workspace_bytes() ||
      !is_whole_call(model->all, sizes, inputs, outputs)) {
    return SUNWARD_BAD_ARGUMENT;
  }
  return model->locked(stream, [&] {
    model->results = results;
    const sunward_status status =
        model->run_anywhere(model->device, sizes, inputs, outputs, workspace);
    model->results = nullptr;
    return status;
  });
}

sunward_status API(run)(Instance* model, const int64_t* sizes, const void* const* inputs,
                        void* const* outputs, void* workspace, size_t workspace_bytes,
                        void* stream) {
  return API(run_and_describe)(model, sizes, inputs, outputs, workspace, workspace_bytes, stream,
                               nullptr);
}

sunward_status API(run_timed)(Instance* model, const int64_t* sizes, const void* const* inputs,
                              void* const* outputs, double* seconds) {
  if (model == nullptr || seconds == nullptr || !is_whole_call(model->all, sizes, inputs, outputs))
    return SUNWARD_BAD_ARGUMENT;
  return model->locked(nullptr,
                       [&] { return model->run_from_host(sizes, inputs, outputs, seconds); });
}

// For `sunward profile`, and not in model.h.
extern "C" sunward_status API(time_steps)(Instance* model, const int64_t* sizes,
                                          const void* const* inputs, void* const* outputs, void*,
                                          size_t, double* seconds) {
  return model->locked(nullptr, [&] {
    model->step_seconds = seconds;
    const sunward_status status = model->run_from_host(sizes, inputs, outputs, nullptr);
    model->step_seconds = nullptr;
    return status;
  });
}

const char* API(device_name)(const Instance* model) {
  return model != nullptr ? model->device.name() : "";
}

const char* API(status_message)(sunward_status status) {
  if (status == SUNWARD_BAD_ARGUMENT && Device::kTakesPointers) {
    return "an argument is null or out of range, the workspace is too small, or the buffers are "
           "neither all on the host nor all, at multiples of 16 bytes, on the GPU that was current "
           "when the model was loaded";
  }
  return status == SUNWARD_DEVICE_ERROR ? failure : message_of(status);
}
