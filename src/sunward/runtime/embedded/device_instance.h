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

long size_count() {
  long count = 0;
  while (description().ranges[count].first >= 0) ++count;
  return count;
}

long port_count() { return description().input_count + description().output_count; }

// Inputs come first, and then outputs.
const TensorForm& port(long i) {
  const long inputs = description().input_count;
  return i < inputs ? description().inputs[i] : description().outputs[i - inputs];
}

long workspace_needed() {
  return description().arena_bytes + kScratchStart + description().scratch_bytes +
         kWorkspaceAlignment;
}

struct Lock {
  explicit Lock(pthread_mutex_t& mutex) : mutex(mutex) { pthread_mutex_lock(&mutex); }
  ~Lock() { pthread_mutex_unlock(&mutex); }
  pthread_mutex_t& mutex;
};

}  // namespace

struct API(instance) {
  Device device;
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pid_t process = getpid();
  void* weights = nullptr;
  Kernel* kernels = nullptr;
  long kernel_count = 0;
  double* step_seconds = nullptr;  // While it is set, each step is timed on its own.
  // What stands in for the caller's host memory: each port, and the workspace. It grows as needed.
  struct Copy {
    void* memory;
    long bytes;
  }* copies = nullptr;

  size_t workspace_bytes() const { return Device::kTakesPointers ? workspace_needed() : 1; }

  sunward_status open(const char* path) {
    long count = 0;
    while (codes()[count].symbol != nullptr) ++count;
    kernels = (Kernel*)calloc(count + 1, sizeof(Kernel));
    copies = (Copy*)calloc(port_count() + 1, sizeof(Copy));
    if (kernels == nullptr || copies == nullptr) return SUNWARD_NO_RESOURCES;
    if (!device.open()) return SUNWARD_DEVICE_ERROR;
    const Device::Scope scope(device);
    for (; kernel_count < count; ++kernel_count) {
      if (!device.load(codes()[kernel_count], &kernels[kernel_count])) return SUNWARD_DEVICE_ERROR;
    }
    return upload_weights(path);
  }

  sunward_status upload_weights(const char* path) {
    const long bytes = description().weights_bytes;
    char* staged = (char*)malloc(bytes + 1);
    if (staged == nullptr) return SUNWARD_NO_RESOURCES;
    const bool is_whole = read_weights(path, staged);
    const bool arrived =
        is_whole && device.allocate(bytes, &weights) && device.write({weights}, staged, bytes);
    free(staged);
    return arrived ? SUNWARD_OK : is_whole ? SUNWARD_DEVICE_ERROR : SUNWARD_BAD_WEIGHTS;
  }

  void close() {
    const Device::Scope scope(device);
    for (long i = 0; i < kernel_count; ++i) device.unload(kernels[i]);
    for (long i = 0; copies != nullptr && i <= port_count(); ++i) device.release(copies[i].memory);
    device.release(weights);
    free(kernels);
    free(copies);
  }

  // `memories` has each port's, and then the workspace.
  bool enqueue(const long* sizes, void* const* memories) {
    const Description& all = description();
    void* const* outputs = memories + all.input_count;
    void* workspace = memories[port_count()];
    const Address state{workspace, all.arena_bytes};
    bool done = !checks_indices() || device.fill(state, 0, 1);
    for (const Pair* preload = all.preloads; done && preload->first >= 0; ++preload) {
      const auto [from, to] = *preload;
      done = outputs[to] == memories[from] ||
             device.copy({outputs[to]}, {memories[from]}, all.outputs[to].bytes(sizes));
    }
    Address* buffers = (Address*)__builtin_alloca((all.most_slots + 1) * sizeof(Address));
    for (const Step* step = all.steps; done && step != all.steps + all.step_count; ++step) {
      long count = 0;
      for (; count < step->slot_count && step->slots[count].space != kSizes; ++count) {
        const auto [space, place, offset] = step->slots[count];
        buffers[count] = space == kInput ? Address{memories[place], offset}
                         : space == kOutput
                             ? Address{outputs[place], offset}
                             : Address{space == kWeights ? weights : workspace, place + offset};
      }
      buffers[count] = state;
      const auto launch = [&] {
        return device.launch({&kernels[step->kernel], step->tasks.at(sizes), buffers, count + 1,
                              sizes, size_count()});
      };
      done = step_seconds != nullptr ? device.time(launch, step_seconds + (step - all.steps))
                                     : launch();
    }
    return done;
  }

  sunward_status run(const long* sizes, void* const* memories, double* seconds) {
    // The caller's graph runs without us, so nobody would read the outcome of the check.
    if (checks_indices() && device.is_recording()) {
      fail(
          "the model checks its data, such as its indices, and a captured CUDA graph could not "
          "report a failure; call it outside the capture, where it replays a graph of its own");
      return SUNWARD_DEVICE_ERROR;
    }
    const long key_bytes = (port_count() + 1 + size_count()) * sizeof(long);
    long* key = (long*)__builtin_alloca(key_bytes);
    for (long i = 0; i <= port_count(); ++i) key[i] = (long)memories[i];
    for (long i = 0; i < size_count(); ++i) key[port_count() + 1 + i] = sizes[i];
    const auto all_steps = [&] { return enqueue(sizes, memories); };
    const auto call = [&] {
      return description().step_count > 1 && step_seconds == nullptr
                 ? device.replay(key, key_bytes, all_steps)
                 : all_steps();
    };
    char is_bad = 0;
    const bool done =
        (seconds != nullptr ? device.time(call, seconds) : call()) &&
        (!checks_indices() ||
         device.read(&is_bad, {memories[port_count()], description().arena_bytes}, 1));
    return !done ? SUNWARD_DEVICE_ERROR : is_bad != 0 ? SUNWARD_BAD_INDEX : SUNWARD_OK;
  }

  bool make_room(Copy& copy, long bytes) {
    if (copy.memory != nullptr && copy.bytes >= bytes) return true;
    device.release(copy.memory);
    copy = {nullptr, bytes};
    return device.allocate(bytes, &copy.memory);
  }

  sunward_status run_from_host(const long* sizes, const void* const* inputs, void* const* outputs,
                               double* seconds) {
    const long input_count = description().input_count;
    void** memories = (void**)__builtin_alloca((port_count() + 1) * sizeof(void*));
    for (long i = 0; i <= port_count(); ++i) {
      const long bytes = i < port_count() ? port(i).bytes(sizes) : workspace_needed();
      if (!make_room(copies[i], bytes) ||
          (i < input_count && !device.write({copies[i].memory}, inputs[i], bytes)))
        return SUNWARD_DEVICE_ERROR;
      memories[i] = copies[i].memory;
    }
    const sunward_status status = run(sizes, memories, seconds);
    for (long i = input_count; status == SUNWARD_OK && i < port_count(); ++i) {
      if (!device.read(outputs[i - input_count], {memories[i]}, port(i).bytes(sizes)))
        return SUNWARD_DEVICE_ERROR;
    }
    return status;
  }

  // All buffers must be where the workspace is: on the host, or on this model's device.
  template <class Kind>
  sunward_status run_anywhere(Kind& kind, const long* sizes, const void* const* inputs,
                              void* const* outputs, void* workspace) {
    if constexpr (Kind::kTakesPointers) {
      const Place place = kind.place_of(workspace);
      if (place == Place::kOtherDevice) return SUNWARD_BAD_ARGUMENT;
      const long input_count = description().input_count;
      void** memories = (void**)__builtin_alloca((port_count() + 1) * sizeof(void*));
      for (long i = 0; i < port_count(); ++i) {
        memories[i] = i < input_count ? (void*)inputs[i] : outputs[i - input_count];
        const bool is_usable = kind.place_of(memories[i]) == place &&
                               (place == Place::kHost || (long)memories[i] % kDeviceAlignment == 0);
        if (!is_usable && port(i).bytes(sizes) > 0) return SUNWARD_BAD_ARGUMENT;
      }
      memories[port_count()] = aligned(workspace, kWorkspaceAlignment);
      if (place == Place::kThisDevice) return run(sizes, memories, nullptr);
    }
    return run_from_host(sizes, inputs, outputs, nullptr);
  }

  template <class Work>
  sunward_status locked(void* stream, const Work& work) {
    if (process != getpid()) {
      fail("a model on a device cannot run after fork; start the process afresh");
      return SUNWARD_DEVICE_ERROR;
    }
    const Lock lock(mutex);
    const Device::Scope scope(device, stream);
    return work();
  }
};
using Instance = API(instance);

sunward_status API(create)(const char* path, int, Instance** model) {
  if (model == nullptr) return SUNWARD_BAD_ARGUMENT;
  *model = nullptr;
  if (path == nullptr) return SUNWARD_BAD_ARGUMENT;
  void* memory = malloc(sizeof(Instance));
  if (memory == nullptr) return SUNWARD_NO_RESOURCES;
  Instance* instance = new (memory) Instance;
  const sunward_status status = instance->open(path);
  if (status == SUNWARD_OK) *model = instance;
  if (status != SUNWARD_OK) API(destroy)(instance);
  return status;
}

sunward_status API(destroy)(Instance* model) {
  if (model == nullptr || model->process != getpid()) return SUNWARD_OK;
  model->close();
  model->~Instance();
  free(model);
  return SUNWARD_OK;
}

sunward_status API(workspace_size)(const Instance* model, const int64_t* sizes, size_t* bytes) {
  if (model == nullptr || bytes == nullptr || !are_in_range(sizes)) return SUNWARD_BAD_ARGUMENT;
  *bytes = model->workspace_bytes();
  return SUNWARD_OK;
}

sunward_status API(run)(Instance* model, const int64_t* sizes, const void* const* inputs,
                        void* const* outputs, void* workspace, size_t workspace_bytes,
                        void* stream) {
  if (model == nullptr || workspace == nullptr || workspace_bytes < model->workspace_bytes() ||
      !is_whole_call(sizes, inputs, outputs)) {
    return SUNWARD_BAD_ARGUMENT;
  }
  return model->locked(stream, [&] {
    return model->run_anywhere(model->device, sizes, inputs, outputs, workspace);
  });
}

sunward_status API(run_timed)(Instance* model, const int64_t* sizes, const void* const* inputs,
                              void* const* outputs, double* seconds) {
  if (model == nullptr || seconds == nullptr || !is_whole_call(sizes, inputs, outputs))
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
