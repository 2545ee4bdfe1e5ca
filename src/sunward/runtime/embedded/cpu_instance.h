// The rest of model.h for a model on a CPU. driver.h comes first.
#pragma once

#include "thread_pool.h"

#ifndef SUNWARD_MODULE
// As in a module's model.h.
struct sunward_pool {
  void* context;
  int threads;
  void (*run)(void* context, void (*task)(void*, int64_t, int), void* data, int64_t tasks);
};
#endif

namespace {

const sunward::KernelFunction* functions();
bool runs_here();
const char* wrong_cpu_message();

constexpr size_t kHugePage = 2 << 20;
constexpr size_t kAlignment = 64;

int default_threads() {
  cpu_set_t allowed;
  const int wanted = description().threads;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return wanted;
  return CPU_COUNT(&allowed) < wanted ? CPU_COUNT(&allowed) : wanted;
}

void preload_states(const Description& entry, const void* const* inputs, void* const* outputs,
                    const long* sizes) {
  for (const Pair* state = entry.preloads; state->first >= 0; ++state) {
    const auto [from, to] = *state;
    if (outputs[to] != inputs[from])
      memcpy(outputs[to], inputs[from], entry.outputs[to].bytes(sizes));
  }
}

// What the entries share. It lies in one mapping with their handles and an artifact's weights.
struct Shared {
  sunward::ThreadPool pool;
  int threads;
  char* weights;
  void* mapping;
  size_t mapping_bytes;
  API(instance) * entries;
  sunward_pool lent;  // The caller's threads, if it has a `run`.
#ifdef SUNWARD_MODULE
  bool has_lent_weights;
#endif

  // Returns the union of the tasks' results.
  int run(const sunward::Job& job) {
    if (lent.run != nullptr && job.tasks > 1) return run_on_lent_threads(job);
    return pool.run(job);
  }

  int run_on_lent_threads(const sunward::Job& job) const {
    struct Work {
      const sunward::Job& job;
      int status;
    } work{job, 0};
    const auto run_task = [](void* data, int64_t task, int thread) {
      auto& [own, status] = *(Work*)data;
      if (own.function(own.arguments, own.scratch + (thread * own.scratch_bytes), task) != 0)
        __atomic_store_n(&status, 1, __ATOMIC_RELAXED);
    };
    lent.run(lent.context, run_task, &work, job.tasks);
    return work.status;
  }
};

}  // namespace

struct API(instance) {
  const Description& entry;
  Shared& shared;

  size_t workspace_bytes() const {
    return entry.arena_bytes + shared.threads * entry.scratch_bytes + kAlignment;
  }
};
using Instance = API(instance);

namespace {

#ifdef SUNWARD_MODULE
constexpr bool kMapsWeights = true;
#else
// They are copied into huge pages, which a mapped file seldom gets.
constexpr bool kMapsWeights = false;
#endif

const Description& entry_of(const Instance* model) {
  return model != nullptr ? model->entry : description();
}

// It starts `own_threads` of the `threads` that will run its tasks.
sunward_status load(const char* path, int threads, int own_threads, Instance** model) {
  if (!runs_here()) return SUNWARD_UNSUPPORTED_CPU;
  const size_t copied = kMapsWeights ? 0 : description().weights_bytes;
  const size_t bytes =
      kHugePage + copied + alignof(Shared) + sizeof(Shared) + entry_count() * sizeof(Instance);
  void* mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return SUNWARD_NO_RESOURCES;
  char* room = aligned(mapping, kHugePage);
  madvise(room, copied, MADV_HUGEPAGE);
  char* weights = kMapsWeights ? map_weights(path) : read_weights(path, room) ? room : nullptr;
  if (weights == nullptr) {
    munmap(mapping, bytes);
    return SUNWARD_BAD_WEIGHTS;
  }
  Shared* shared = new (aligned(room + copied, alignof(Shared)))
      Shared{sunward::ThreadPool(own_threads), threads, weights, mapping, bytes};
  shared->entries = (Instance*)(shared + 1);
  for (long i = 0; i < entry_count(); ++i)
    new (shared->entries + i) Instance{description(i), *shared};
  if (!shared->pool.complete()) {
    API(destroy)(shared->entries);
    return SUNWARD_NO_RESOURCES;
  }
  *model = shared->entries;
  return SUNWARD_OK;
}

}  // namespace

sunward_status API(create)(const char* path, int threads, Instance** model) {
  if (model == nullptr) return SUNWARD_BAD_ARGUMENT;
  *model = nullptr;
  if (path == nullptr || threads < 0 || threads > sunward::ThreadPool::kMostThreads) {
    return SUNWARD_BAD_ARGUMENT;
  }
  if (threads == 0) threads = default_threads();
  return load(path, threads, threads, model);
}

// Not in model.h. Later calls run on the caller's threads, of which there must be as many.
extern "C" sunward_status API(borrow_threads)(Instance* model, const sunward_pool* pool) {
  if (pool->threads != model->shared.threads) return SUNWARD_BAD_ARGUMENT;
  model->shared.lent = *pool;
  return SUNWARD_OK;
}

#ifdef SUNWARD_MODULE
sunward_status API(create_on)(const char* path, const sunward_pool* pool, Instance** model) {
  if (model == nullptr) return SUNWARD_BAD_ARGUMENT;
  *model = nullptr;
  if (path == nullptr || pool == nullptr || pool->threads < 1 || pool->run == nullptr)
    return SUNWARD_BAD_ARGUMENT;
  const sunward_status status = load(path, pool->threads, 1, model);
  if (status == SUNWARD_OK) (*model)->shared.lent = *pool;
  return status;
}

// Not in model.h. It copies the weights into the caller's memory, and uses them there.
extern "C" sunward_status API(create_in)(const char* path, const sunward_pool* pool, void* weights,
                                         Instance** model) {
  const sunward_status status = API(create_on)(path, pool, model);
  if (status != SUNWARD_OK) return status;
  Shared& shared = (*model)->shared;
  memcpy(weights, shared.weights, description().weights_bytes);
  unmap_weights(shared.weights);
  shared.weights = (char*)weights;
  shared.has_lent_weights = true;
  return status;
}

sunward_status API(select)(Instance* model, const char* name, Instance** entry) {
  const long number = find_entry(name);
  if (model == nullptr || entry == nullptr || number < 0) return SUNWARD_BAD_ARGUMENT;
  *entry = model->shared.entries + number;
  return SUNWARD_OK;
}
#endif

sunward_status API(destroy)(Instance* model) {
  if (model == nullptr) return SUNWARD_OK;
  Shared& shared = model->shared;
  void* mapping = shared.mapping;
  const size_t bytes = shared.mapping_bytes;
#ifdef SUNWARD_MODULE
  if (!shared.has_lent_weights) unmap_weights(shared.weights);
#endif
  shared.~Shared();
  munmap(mapping, bytes);
  return SUNWARD_OK;
}

sunward_status API(workspace_size)(const Instance* model, const int64_t* sizes, size_t* bytes) {
  if (model == nullptr || bytes == nullptr || !are_in_range(model->entry, sizes))
    return SUNWARD_BAD_ARGUMENT;
  *bytes = model->workspace_bytes();
  return SUNWARD_OK;
}

namespace {

struct HostCall {
  Instance* model;
  const void* const* inputs;
  void* const* outputs;
  char* arena;
  void** arguments;  // Room for any step's.
  double* seconds;   // If set, each step's time is added to its place here.

  char* address(const Slot& slot, const long* sizes = nullptr) const {
    const auto [space, place, offset] = slot;
    const void* start = space == kInput     ? inputs[place]
                        : space == kOutput  ? outputs[place]
                        : space == kWeights ? model->shared.weights + place
                        : space == kArena   ? arena + place
                                            : (const void*)sizes;
    return (char*)start + offset;
  }

  sunward_status run(const Step& step, const long* sizes) {
    const Description& all = model->entry;
    for (long i = 0; i < step.slot_count; ++i) arguments[i] = address(step.slots[i], sizes);
    const sunward::Job job{functions()[step.kernel.fixed], arguments, step.tasks.at(sizes),
                           arena + all.arena_bytes, all.scratch_bytes};
    const long start = seconds != nullptr ? sunward::ThreadPool::nanoseconds() : 0;
    if (model->shared.run(job) != 0) return refuse(all.refusals[step.refusal]);
    if (seconds != nullptr)
      seconds[&step - all.steps] += 1e-9 * (sunward::ThreadPool::nanoseconds() - start);
    return SUNWARD_OK;
  }

  sunward_status read(const Slot& from, void* to, long bytes) const {
    memcpy(to, address(from), bytes);
    return SUNWARD_OK;
  }

  sunward_status copy(const Slot& to, const Slot& from, long bytes) const {
    return read(from, address(to), bytes);
  }
};

sunward_status run_call(Instance* model, const int64_t* given, const void* const* inputs,
                        void* const* outputs, void* workspace, size_t workspace_bytes,
                        sunward_tensor* results, double* seconds) {
  const Description& all = entry_of(model);
  if (model == nullptr || workspace == nullptr || workspace_bytes < model->workspace_bytes() ||
      !is_whole_call(all, given, inputs, outputs)) {
    return SUNWARD_BAD_ARGUMENT;
  }
  void** arguments = (void**)__builtin_alloca(all.most_slots * sizeof(void*));
  void* room = __builtin_alloca(Sizes::bytes(all));
  Sizes sizes(all, given, room);
  HostCall call{model, inputs, outputs, aligned(workspace, kAlignment), arguments, seconds};
  model->shared.pool.restart_if_forked();
  preload_states(all, inputs, outputs, given);
  const sunward_status status = Follower<HostCall>(all, sizes, call).run();
  sizes.describe_results(results);
  return status;
}

}  // namespace

// For `sunward profile`, and not in model.h. It adds each step's time to its place in `seconds`.
extern "C" sunward_status API(time_steps)(Instance* model, const int64_t* sizes,
                                          const void* const* inputs, void* const* outputs,
                                          void* workspace, size_t workspace_bytes,
                                          double* seconds) {
  return run_call(model, sizes, inputs, outputs, workspace, workspace_bytes, nullptr, seconds);
}

sunward_status API(run_and_describe)(Instance* model, const int64_t* sizes,
                                     const void* const* inputs, void* const* outputs,
                                     void* workspace, size_t workspace_bytes, void*,
                                     sunward_tensor* results) {
  return run_call(model, sizes, inputs, outputs, workspace, workspace_bytes, results, nullptr);
}

sunward_status API(run)(Instance* model, const int64_t* sizes, const void* const* inputs,
                        void* const* outputs, void* workspace, size_t workspace_bytes, void*) {
  return run_call(model, sizes, inputs, outputs, workspace, workspace_bytes, nullptr, nullptr);
}

const char* API(status_message)(sunward_status status) {
  return status == SUNWARD_UNSUPPORTED_CPU ? wrong_cpu_message() : message_of(status);
}
