// The part of model.h that all targets share, for a model that generated tables describe. This file
// is compiled into every artifact, for the oldest CPUs of its architecture and with nothing but the
// C library. The file that includes it first includes model.h, and defines API(name) to add the
// prefix. For a module it also defines SUNWARD_MODULE.
#pragma once

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <new>

#include "checksum.h"

namespace {

enum Space { kInput, kOutput, kWeights, kArena, kSizes };

struct Slot {
  Space space;
  long place;  // A position among the inputs or outputs, or else an offset in bytes.
  long offset;
};

// A number, or a formula of the sizes that the caller gives.
struct Count {
  long fixed;
  long (*formula)(const long* sizes);

  long at(const long* sizes) const { return formula != nullptr ? formula(sizes) : fixed; }
};

struct TensorForm {
  const char* name;
  const char* type;
  size_t element_bytes;
  size_t rank;
  Count shape[SUNWARD_MAX_RANK];

  size_t bytes(const long* sizes) const {
    size_t total = element_bytes;
    for (size_t dim = 0; dim < rank; ++dim) total *= shape[dim].at(sizes);
    return total;
  }
};

struct Step {
  Count kernel;
  Count tasks;
  const Slot* slots;
  long slot_count;
  long refusal;        // Why its kernel may fail on its data: a place in Description::refusals.
  const long* counts;  // Places among all sizes. Its kernel gets these after the caller's.
  long count_count;
};

enum ControlKind { kMeasure, kCopy, kBranch, kOtherwise, kLoop, kEnd, kDone };

// As in core/graph/graph.h. The last is kDone.
struct Control {
  ControlKind kind;
  long steps_before;
  long partner;
  bool has_source;
  Slot source;
  Slot variable;
  Count amount;  // The bytes of a copy, or the turns of a loop.
  long count;    // The size that it sets.
  const char* past_capacity;
};

struct Pair {
  long first;
  long second;
};

// One entry point. An artifact has one, and those of a module differ in all but the weights.
struct Description {
  const char* name;
  const TensorForm* inputs;
  size_t input_count;
  const TensorForm* outputs;  // At their capacities.
  size_t output_count;
  const Pair* ranges;  // The least and the most of each size.
  // An input, and the output that must start as a copy of it. The list ends with a negative one.
  const Pair* preloads;
  const Step* steps;
  long step_count;
  long most_slots;
  long arena_bytes;
  long scratch_bytes;
  int threads;
  long weights_start;  // In the file.
  long weights_bytes;
  uint64_t weights_checksum;  // Of the whole file.
  const char* const* refusals;
  long refusal_count;
  const TensorForm* results;  // The outputs as a call leaves them.
  const Control* flow;
  long given_sizes;  // By the caller. Counts follow them.
  long all_sizes;
  bool waits_for_data;  // Some control reads a tensor.
};

const Description& description(long entry = 0);
long entry_count();

// The entry of a handle. Without one it is the first.
const Description& entry_of(const API(instance) * model);

// Why this thread's last call was refused, if one was.
thread_local const char* last_refusal;

sunward_status refuse(const char* why) {
  last_refusal = why;
  return SUNWARD_BAD_INDEX;
}

// For the formulas. Divisors are positive.
long floor_div(long a, long b) { return (a / b) - (a % b < 0); }
long floor_mod(long a, long b) { return (a % b) + (a % b < 0 ? b : 0); }
long least(long a, long b) { return a < b ? a : b; }

char* aligned(void* pointer, size_t alignment) {
  return (char*)(((uintptr_t)pointer + alignment - 1) / alignment * alignment);
}

bool read_exactly(int file, char* to, long bytes, long offset) {
  for (long done = 0; done < bytes;) {
    const long count = pread(file, to + done, bytes - done, offset + done);
    if (count <= 0) return false;
    done += count;
  }
  return true;
}

// Each piece is summed while it is still in the cache.
bool read_and_sum(int file, char* to, long bytes, long offset, sunward::Checksum& sum) {
  constexpr long kPieceBytes = 256 << 10;
  for (long done = 0; done < bytes; done += kPieceBytes) {
    const long piece = least(kPieceBytes, bytes - done);
    if (!read_exactly(file, to + done, piece, offset + done)) return false;
    sum.add(to + done, piece);
  }
  return true;
}

bool read_weights(const char* path, char* to) {
  const Description& model = description();
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  struct stat status;
  bool whole =
      fstat(file, &status) == 0 && status.st_size == model.weights_start + model.weights_bytes;
  sunward::Checksum sum;
  char header[4096];
  for (long at = 0; whole && at < model.weights_start; at += sizeof header)
    whole = read_and_sum(file, header, least(sizeof header, model.weights_start - at), at, sum);
  whole = whole && read_and_sum(file, to, model.weights_bytes, model.weights_start, sum);
  close(file);
  return whole && sum.value() == model.weights_checksum;
}

// Processes that load one module then share its memory. Gives null on failure.
char* map_weights(const char* path) {
  const Description& model = description();
  const long bytes = model.weights_start + model.weights_bytes;
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return nullptr;
  struct stat status;
  const bool is_whole = fstat(file, &status) == 0 && status.st_size == bytes;
  void* mapping = is_whole ? mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file, 0) : MAP_FAILED;
  close(file);
  if (mapping == MAP_FAILED) return nullptr;
  madvise(mapping, bytes, MADV_HUGEPAGE);
  sunward::Checksum sum;
  sum.add((const char*)mapping, bytes);
  if (sum.value() == model.weights_checksum) return (char*)mapping + model.weights_start;
  munmap(mapping, bytes);
  return nullptr;
}

void unmap_weights(char* weights) {
  munmap(weights - description().weights_start,
         description().weights_start + description().weights_bytes);
}

// The number of the entry with this name, or -1.
long find_entry(const char* name) {
  for (long entry = 0; name != nullptr && entry < entry_count(); ++entry) {
    if (strcmp(description(entry).name, name) == 0) return entry;
  }
  return -1;
}

bool are_in_range(const Description& entry, const long* sizes) {
  for (long i = 0; i < entry.given_sizes; ++i) {
    if (sizes == nullptr || sizes[i] < entry.ranges[i].first || sizes[i] > entry.ranges[i].second)
      return false;
  }
  return true;
}

sunward_status describe(const TensorForm* all, size_t count, const long* sizes, size_t index,
                        sunward_tensor* to) {
  if (index >= count || to == nullptr) return SUNWARD_BAD_ARGUMENT;
  const TensorForm& form = all[index];
  *to = {form.name, form.type, form.bytes(sizes), form.rank, {}};
  for (size_t dim = 0; dim < form.rank; ++dim) to->shape[dim] = form.shape[dim].at(sizes);
  return SUNWARD_OK;
}

bool has_buffers(const void* const* buffers, const TensorForm* tensors, size_t count,
                 const long* sizes) {
  for (size_t i = 0; i < count; ++i) {
    if (buffers == nullptr || (buffers[i] == nullptr && tensors[i].bytes(sizes) > 0)) return false;
  }
  return true;
}

bool is_whole_call(const Description& all, const long* sizes, const void* const* inputs,
                   void* const* outputs) {
  return are_in_range(all, sizes) && has_buffers(inputs, all.inputs, all.input_count, sizes) &&
         has_buffers(outputs, all.outputs, all.output_count, sizes);
}

const char* message_of(sunward_status status) {
  switch (status) {
    case SUNWARD_OK: return "no error";
    case SUNWARD_BAD_ARGUMENT:
      return "an argument is null, out of range or no entry's name, or the workspace is too small";
    case SUNWARD_BAD_WEIGHTS:
      return "the weights file is missing, is cut short or damaged, or belongs to another build of "
             "the model";
    case SUNWARD_NO_RESOURCES: return "there is not enough memory, or a thread could not start";
    case SUNWARD_BAD_INDEX:
      return last_refusal != nullptr ? last_refusal : description().refusals[0];
    default: return "unknown status";
  }
}

}  // namespace

#include "flow.h"

sunward_status API(count_tensors)(const API(instance) * model, size_t* inputs, size_t* outputs) {
  if (inputs == nullptr || outputs == nullptr) return SUNWARD_BAD_ARGUMENT;
  *inputs = entry_of(model).input_count;
  *outputs = entry_of(model).output_count;
  return SUNWARD_OK;
}

sunward_status API(describe_input)(const API(instance) * model, const int64_t* sizes, size_t index,
                                   sunward_tensor* tensor) {
  const Description& all = entry_of(model);
  if (!are_in_range(all, sizes)) return SUNWARD_BAD_ARGUMENT;
  return describe(all.inputs, all.input_count, sizes, index, tensor);
}

sunward_status API(describe_output)(const API(instance) * model, const int64_t* sizes, size_t index,
                                    sunward_tensor* tensor) {
  const Description& all = entry_of(model);
  if (!are_in_range(all, sizes)) return SUNWARD_BAD_ARGUMENT;
  return describe(all.outputs, all.output_count, sizes, index, tensor);
}

#ifdef SUNWARD_MODULE
// For Module's caller to place the weights by, and not in model.h. It tells `note` the offset of
// each weight that a step reads, and that step's tasks at the least sizes. Gives all their bytes.
extern "C" int64_t API(list_weights)(void (*note)(void*, int64_t, int64_t), void* context) {
  for (long number = 0; number < entry_count(); ++number) {
    const Description& entry = description(number);
    long* least_sizes = (long*)__builtin_alloca((entry.given_sizes + 1) * sizeof(long));
    for (long i = 0; i < entry.given_sizes; ++i) least_sizes[i] = entry.ranges[i].first;
    void* room = __builtin_alloca(Sizes::bytes(entry));
    Sizes sizes(entry, least_sizes, room);
    for (const Step* step = entry.steps; step != entry.steps + entry.step_count; ++step) {
      for (const Slot* slot = step->slots; slot != step->slots + step->slot_count; ++slot) {
        if (slot->space == kWeights) note(context, slot->place, step->tasks.at(sizes.of(*step)));
      }
    }
  }
  return description().weights_bytes;
}
#endif
