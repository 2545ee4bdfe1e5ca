// A CPU in the form of a device, for the server. Its kernels are linked in.
#pragma once

#include <errno.h>

#include "device.h"
#include "thread_pool.h"

namespace {

const sunward::KernelFunction* functions();
extern const int kThreads;
extern const long kScratchBytes;

class Device {
 public:
  struct Scope {
    explicit Scope(Device&) {}
  };

  bool open() { return pool_.complete() || fail("a thread could not start"); }

  // One `key value` a line.
  bool describe(char* text, size_t room) {
    snprintf(text, room, "emulated %d\nunits %ld\n", is_emulated(), sysconf(_SC_NPROCESSORS_ONLN));
    return true;
  }

  bool allocate(long bytes, void** memory) {
    *memory = aligned_alloc(64, (bytes + 64) / 64 * 64);
    return *memory != nullptr || fail("there is not enough memory for %ld bytes", bytes);
  }
  bool write(Address to, const void* from, long bytes) { return memcpy(pointer(to), from, bytes); }
  bool read(void* to, Address from, long bytes) { return memcpy(to, pointer(from), bytes); }
  bool fill(Address to, unsigned char value, long bytes) {
    return memset(pointer(to), value, bytes);
  }
  bool finish() { return true; }

  // They come in the order of the table.
  bool load(const Code& code, Kernel* kernel) {
    *kernel = {code.form, (void*)functions()[loaded_++]};
    return true;
  }

  bool launch(const Launch& launch) {
    const long last = launch.buffer_count - 1;
    void** arguments = (void**)__builtin_alloca(launch.buffer_count * sizeof(void*));
    for (long i = 0; i < last; ++i) arguments[i] = pointer(launch.buffers[i]);
    arguments[last] = (void*)launch.sizes;
    char* state = pointer(launch.buffers[last]);
    *state |= pool_.run({(sunward::KernelFunction)launch.kernel->function, arguments, launch.tasks,
                         state + kScratchStart, kScratchBytes});
    return true;
  }

  bool time_each(const Launch* launches, long count, double* seconds) {
    for (long i = 0; i < count; ++i) {
      const double start = wall_seconds();
      launch(launches[i]);
      seconds[i] = wall_seconds() - start;
    }
    return true;
  }

 private:
  static char* pointer(Address address) { return (char*)address.memory + address.offset; }

  // Whether the file can be read, and then whether it has this text.
  static bool file_has(const char* path, const char* wanted, bool if_unreadable = false) {
    char text[1 << 14];
    FILE* file = fopen(path, "r");
    if (file == nullptr) return if_unreadable;
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return strcasestr(text, wanted) != nullptr;
  }

  // An emulator of one program lends the process its own name, or shows its host's processors.
  // One of a whole system names itself, or its made-up board.
  static bool is_emulated() {
#if defined(__riscv)
    const char* own_line = "isa\t";
#elif defined(__aarch64__)
    const char* own_line = "CPU implementer";
#else
    const char* own_line = "vendor_id";
#endif
    return !file_has("/proc/self/comm", program_invocation_short_name, true) ||
           !file_has("/proc/cpuinfo", own_line, true) || file_has("/proc/cpuinfo", "qemu") ||
           file_has("/proc/device-tree/model", "qemu") ||
           file_has("/proc/device-tree/model", "dummy-virt");
  }

  sunward::ThreadPool pool_{kThreads};
  long loaded_ = 0;
};

}  // namespace
