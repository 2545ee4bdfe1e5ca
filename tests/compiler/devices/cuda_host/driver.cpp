// As much of the CUDA driver API as Sunward calls, for one imitation of an H100. Device memory is
// host memory that ends at a page that cannot be touched. Streams do their work at once.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "streams.h"
#include "threads.h"

namespace {

enum Status {
  kSuccess = 0,
  kInvalidValue = 1,
  kInvalidImage = 200,
  kInvalidContext = 201,
  kNotFound = 500,
  kNotWhileCapturing = 900
};

using Graph = std::vector<std::function<void()>>;
using Clock = std::chrono::steady_clock;

struct Function {
  cuda_host::Entry entry;
  int most_shared_bytes = 48 << 10;
};

constexpr size_t kPage = 1 << 16;
int primary_context;
thread_local int pushed_contexts = 0;
std::map<const char*, size_t> allocations;
std::set<const void*> on_second_gpu;
std::map<void*, Graph> captures;

struct Properties {
  int type, handle_types, location, id;
};
struct Physical {
  size_t bytes;
  bool is_on_host;
};
constexpr size_t kGranule = 1 << 12;  // Far less than a GPU's, so that small models have many.
std::map<char*, Physical> mappings;

/// An allocation's pages, as a file of the process that owns it.
struct SharedMemory {
  int process, file;
  size_t offset, bytes;
  char unused[40];
};

/// A test may claim that all memory is, to put PyTorch's CPU tensors in the place of a GPU's.
bool is_device_memory(const void* pointer, size_t bytes) {
  if (std::getenv("CUDA_HOST_OWNS_ALL") != nullptr) return true;
  auto after = allocations.upper_bound(static_cast<const char*>(pointer));
  if (after == allocations.begin()) return false;
  --after;
  return static_cast<const char*>(pointer) + bytes <= after->first + after->second;
}

int submit(bool is_valid, void* stream, const std::function<void()>& work) {
  if (pushed_contexts == 0) return kInvalidContext;
  if (is_valid) cuda_host::enqueue(stream, work);
  return is_valid ? kSuccess : kInvalidValue;
}

template <class T, class Value>
int give(T* to, Value value) {
  *to = value;
  return kSuccess;
}

template <class T>
int discard(T* made) {
  delete made;
  return kSuccess;
}

}  // namespace

void cuda_host::enqueue(void* stream, const std::function<void()>& work) {
  captures.contains(stream) ? captures[stream].push_back(work) : work();
}

extern "C" {

int cuda_host_graph_launches = 0;
int cuda_host_library_calls = 0;

/// From now on, the allocation that starts here counts as a second GPU's.
int cuda_host_move_to_second_gpu(const void* memory) {
  on_second_gpu.insert(memory);
  return kSuccess;
}

int cuInit(unsigned) { return kSuccess; }
int cuDriverGetVersion(int* version) {
  const char* claimed = std::getenv("CUDA_HOST_DRIVER");
  return give(version, claimed != nullptr ? std::atoi(claimed) : 13000);
}
int cuGetErrorString(int, const char** text) {
  return give(text, "the imitation of the driver refused");
}
/// A test may claim more, which are all this one.
int cuDeviceGetCount(int* count) {
  const char* claimed = std::getenv("CUDA_HOST_GPUS");
  return give(count, claimed != nullptr ? std::atoi(claimed) : 1);
}
int cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }
/// A test may claim less.
int cuDeviceTotalMem_v2(size_t* bytes, int) {
  const char* claimed = std::getenv("CUDA_HOST_BYTES");
  return give(bytes, claimed != nullptr ? std::atoi(claimed) : 1 << 30);
}
int cuDeviceGetName(char* name, int room, int) {
  return std::snprintf(name, room, "Emulated H100") > 0 ? kSuccess : kInvalidValue;
}

/// It has few multiprocessors, so that small models get the large tiles too. A test may claim
/// an older generation.
int cuDeviceGetAttribute(int* value, int attribute, int) {
  const char* claimed = std::getenv("CUDA_HOST_MAJOR");
  if (attribute == 75 && claimed != nullptr) return give(value, std::atoi(claimed));
  static const std::map<int, int> answers{{13, 1980000}, {16, 2}, {36, 2619000}, {37, 5120},
                                          {38, 1 << 16}, {75, 9}, {76, 0},       {134, -1}};
  return answers.contains(attribute) ? give(value, answers.at(attribute)) : kInvalidValue;
}

int cuDevicePrimaryCtxRetain(void** context, int) { return give(context, &primary_context); }
int cuDevicePrimaryCtxRelease_v2(int) { return kSuccess; }
int cuCtxGetCurrent(void** context) {
  return give(context, pushed_contexts > 0 ? &primary_context : nullptr);
}
int cuCtxGetDevice(int* device) { return pushed_contexts > 0 ? give(device, 0) : kInvalidContext; }
int cuCtxPushCurrent_v2(void* context) {
  return context == &primary_context ? give(&pushed_contexts, pushed_contexts + 1)
                                     : kInvalidContext;
}
int cuCtxPopCurrent_v2(void**) {
  return pushed_contexts > 0 ? give(&pushed_contexts, pushed_contexts - 1) : kInvalidContext;
}

int cuMemAlloc_v2(char** memory, size_t bytes) {
  if (pushed_contexts == 0) return kInvalidContext;
  if (bytes == 0) return kInvalidValue;
  const size_t pages = (bytes + kPage - 1) / kPage * kPage;
  auto* start = static_cast<char*>(
      mmap(nullptr, pages + kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(start, pages, PROT_READ | PROT_WRITE);
  *memory = start + ((pages - bytes) / 16 * 16);
  allocations[*memory] = bytes;
  return kSuccess;
}

/// The addresses are not used again, so that a stale one crashes.
int cuMemFree_v2(char* memory) {
  if (!allocations.contains(memory)) return kInvalidValue;
  const size_t offset = reinterpret_cast<uintptr_t>(memory) % getpagesize();
  std::ignore = mmap(memory - offset, allocations.extract(memory).mapped() + offset, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  return kSuccess;
}

int cuIpcGetMemHandle(SharedMemory* handle, char* memory) {
  if (!allocations.contains(memory)) return kInvalidValue;
  const size_t offset = reinterpret_cast<uintptr_t>(memory) % getpagesize();
  *handle = {getpid(), memfd_create("gpu", MFD_CLOEXEC), offset, allocations[memory]};
  const size_t bytes = offset + handle->bytes;
  if (write(handle->file, memory - offset, bytes) != static_cast<ssize_t>(bytes))
    return kInvalidValue;
  std::ignore =
      mmap(memory - offset, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, handle->file, 0);
  return kSuccess;
}

/// As with the real driver, a process cannot open its own.
int cuIpcOpenMemHandle_v2(char** memory, SharedMemory handle, unsigned) {
  if (pushed_contexts == 0 || handle.process == getpid()) return kInvalidContext;
  const std::string path =
      "/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.file);
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  void* const start =
      mmap(nullptr, handle.offset + handle.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (start == MAP_FAILED) return kInvalidValue;
  *memory = static_cast<char*>(start) + handle.offset;
  return give(&allocations[*memory], handle.bytes);
}
int cuIpcCloseMemHandle(char* memory) { return cuMemFree_v2(memory); }

/// In mappings of virtual memory.
size_t cuda_host_mapped_bytes(bool on_host) {
  size_t bytes = 0;
  for (const auto& [start, own] : mappings) bytes += own.is_on_host == on_host ? own.bytes : 0;
  return bytes;
}

int cuMemGetInfo_v2(size_t* free, size_t* total) {
  *total = size_t{1} << 30;
  return give(free, *total - cuda_host_mapped_bytes(false));
}
int cuMemGetAllocationGranularity(size_t* bytes, const Properties*, int) {
  return give(bytes, kGranule);
}
int cuMemAddressReserve(char** range, size_t bytes, size_t, char*, unsigned long long) {
  if (bytes == 0 || bytes % kGranule != 0) return kInvalidValue;
  *range = static_cast<char*>(
      mmap(nullptr, bytes + kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  return give(&allocations[*range], bytes);
}
int cuMemAddressFree(char* range, size_t bytes) {
  const auto mapped = mappings.lower_bound(range);
  if (mapped != mappings.end() && mapped->first < range + bytes) return kInvalidValue;
  return cuMemFree_v2(range);
}
int cuMemCreate(Physical** handle, size_t bytes, const Properties* kind, unsigned long long) {
  const bool is_known =
      kind->type == 1 && kind->id == 0 && (kind->location == 1 || kind->location == 3);
  if (!is_known || bytes % kGranule != 0) return kInvalidValue;
  return give(handle, new Physical{bytes, kind->location == 3});
}
int cuMemRelease(Physical* handle) { return discard(handle); }
int cuMemMap(char* start, size_t bytes, size_t, Physical* handle, unsigned long long) {
  const bool fits = is_device_memory(start, bytes) && bytes == handle->bytes;
  return fits && mappings.emplace(start, *handle).second ? kSuccess : kInvalidValue;
}
int cuMemUnmap(char* start, size_t bytes) {
  if (!mappings.contains(start) || mappings.extract(start).mapped().bytes != bytes)
    return kInvalidValue;
  return mprotect(start, bytes, PROT_NONE);
}
/// New memory has no zeros.
int cuMemSetAccess(char* range, size_t bytes, const void*, size_t) {
  for (char* at = range; at < range + bytes; at += mappings[at].bytes) {
    if (!mappings.contains(at)) return kInvalidValue;
  }
  mprotect(range, bytes, PROT_READ | PROT_WRITE);
  std::memset(range, 0xff, bytes);
  return kSuccess;
}

int cuMemHostAlloc(void** memory, size_t bytes, unsigned) {
  return pushed_contexts > 0 ? give(memory, std::aligned_alloc(16, bytes)) : kInvalidContext;
}
int cuMemFreeHost(void* memory) {
  std::free(memory);
  return kSuccess;
}

int cuPointerGetAttribute(int* value, int attribute, const void* pointer) {
  if (!is_device_memory(pointer, 1)) return kInvalidValue;
  return give(value, attribute == 2 ? 2 : static_cast<int>(on_second_gpu.count(pointer)));
}

int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  return submit(is_device_memory(to, bytes), stream, [=] { std::memcpy(to, from, bytes); });
}
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  return submit(is_device_memory(from, bytes), stream, [=] { std::memcpy(to, from, bytes); });
}
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  return is_device_memory(from, bytes) ? cuMemcpyHtoDAsync_v2(to, from, bytes, stream)
                                       : kInvalidValue;
}
int cuMemcpyAsync(void* to, const void* from, size_t bytes, void* stream) {
  return submit(is_device_memory(to, bytes) || is_device_memory(from, bytes), stream,
                [=] { std::memcpy(to, from, bytes); });
}
int cuMemsetD8Async(void* to, unsigned char value, size_t bytes, void* stream) {
  return submit(is_device_memory(to, bytes), stream, [=] { std::memset(to, value, bytes); });
}

/// An image is its length and a shared library, as nvrtc.cpp makes it.
int cuModuleLoadData(void** module, const char* image) {
  size_t bytes = 0;
  std::memcpy(&bytes, image, sizeof bytes);
  if (std::memcmp(image + sizeof bytes, "\177ELF", 4) != 0) return kInvalidImage;
  // The loader knows libraries by name, so the file stays open and no name comes twice.
  const int file = memfd_create("kernel", MFD_CLOEXEC);
  if (write(file, image + sizeof bytes, bytes) != static_cast<ssize_t>(bytes)) return kInvalidImage;
  *module = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  return *module != nullptr ? kSuccess : kInvalidImage;
}
int cuModuleUnload(void*) { return kSuccess; }

int cuModuleGetFunction(Function** function, void* module, const char* name) {
  static std::map<void*, Function> functions;
  if (dlsym(module, name) == nullptr) return kNotFound;
  return give(
      function,
      &(functions[module] = {*static_cast<cuda_host::Entry*>(dlsym(module, "host_entry"))}));
}

int cuFuncSetAttribute(Function* function, int attribute, int value) {
  return attribute == 8 && value <= 227 << 10 ? give(&function->most_shared_bytes, value)
                                              : kInvalidValue;
}

int cuLaunchKernel(Function* function, unsigned blocks, unsigned, unsigned, unsigned threads,
                   unsigned, unsigned, unsigned shared_bytes, void* stream,
                   unsigned long long** parameters, void**) {
  std::vector<unsigned long long> arguments;
  for (size_t i = 0; i < function->entry.parameters; ++i) arguments.push_back(*parameters[i]);
  const bool is_valid = blocks > 0 && threads > 0 && threads <= 1024 &&
                        static_cast<int>(shared_bytes) <= function->most_shared_bytes;
  return submit(is_valid, stream, [=] {
    cuda_host::launch(function->entry, arguments.data(), blocks, threads, shared_bytes);
  });
}

int cuStreamCreate(int** stream, unsigned) { return give(stream, new int); }
int cuStreamDestroy_v2(int* stream) { return discard(stream); }
int cuStreamSynchronize(void* stream) {
  return captures.contains(stream) ? kNotWhileCapturing : kSuccess;
}
int cuCtxSynchronize() { return captures.empty() ? kSuccess : kNotWhileCapturing; }
int cuStreamIsCapturing(void* stream, int* status) {
  return give(status, captures.contains(stream));
}
int cuStreamBeginCapture_v2(void* stream, int) {
  return stream != nullptr && captures.try_emplace(stream).second ? kSuccess : kInvalidValue;
}
int cuStreamEndCapture(void* stream, Graph** graph) {
  return captures.contains(stream) ? give(graph, new Graph(captures.extract(stream).mapped()))
                                   : kInvalidValue;
}

int cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long) {
  return give(executable, new Graph(*graph));
}
int cuGraphDestroy(Graph* graph) { return discard(graph); }
int cuGraphExecDestroy(Graph* graph) { return discard(graph); }
int cuGraphLaunch(Graph* graph, void* stream) {
  ++cuda_host_graph_launches;
  return submit(true, stream, [graph] {
    for (const auto& work : *graph) work();
  });
}

int cuEventCreate(Clock::time_point** event, unsigned) {
  return give(event, new Clock::time_point);
}
int cuEventDestroy_v2(Clock::time_point* event) { return discard(event); }
int cuEventRecord(Clock::time_point* event, void* stream) {
  return submit(true, stream, [event] { *event = Clock::now(); });
}
int cuEventElapsedTime(float* milliseconds, Clock::time_point* start, Clock::time_point* end) {
  return give(milliseconds, std::chrono::duration<float, std::milli>(*end - *start).count());
}
}
