// The arrays of a batch of calls, for solution_host.h: in the judge's file, or copied to a device.
#pragma once

#include <sys/mman.h>

#include <vector>

#include "channel.h"

#if defined(SUNWARD_ON_CUDA) || defined(SUNWARD_ON_OPENCL)
#define SUNWARD_ON_DEVICE
#endif

namespace {

#ifdef SUNWARD_ON_DEVICE
Device& device = *new Device;

bool open_device() {
  static const bool is_open = device.open() && new Device::Scope(device) != nullptr;
  return is_open;
}
bool take_array(long bytes, void** memory) { return device.allocate(bytes, memory); }
void free_array(void* memory) { device.release(memory); }
bool copy_to_array(void* to, const void* from, long bytes) {
  return device.write({to}, from, bytes);
}
#else
bool open_device() { return true; }
bool take_array(long bytes, void** memory) { return *memory = take_memory(bytes); }
void free_array(void* memory) { free(memory); }
bool copy_to_array(void* to, const void* from, long bytes) { return memcpy(to, from, bytes); }
#endif

class Arrays {
 public:
  // As CallArena::layout gives it.
  explicit Arrays(const long* layout) : file_bytes_(*layout++) {
    constexpr int kSharedFile = 3;
    file_ = (char*)mmap(nullptr, file_bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, kSharedFile, 0);
    for (const Kind kind : {kInput, kParameter, kOutput}) {
      const long count = *layout++, stride = *layout++;
      for (long i = 0; i < count; ++i, layout += 2)
        places_.push_back({kind, layout[0], stride, layout[1]});
    }
  }
  ~Arrays() {
    for (void* memory : owned_) free_array(memory);
    munmap(file_, file_bytes_);
  }

  long count() const { return places_.size(); }
  // Inputs, parameters and outputs.
  void** of_call(long call) { return pointers_.data() + (call * count()); }

  bool allocate(long bytes, void** memory) {
    if (!take_array(bytes, memory)) return false;
    owned_.push_back(*memory);
    return true;
  }

  // They are copied, since the other contestant can write to the file.
  bool take_parameters() {
    for (Place& place : places_) {
      if (place.kind != kParameter) continue;
      if (!allocate(place.bytes, &place.own) ||
          !copy_to_array(place.own, shared(place, 0), place.bytes))
        return false;
    }
    return file_ != MAP_FAILED || fail("the arrays could not be mapped");
  }

  bool reserve(long calls) {
    for (; reserved_ < calls; ++reserved_) {
      for (const Place& place : places_) {
        void*& pointer = pointers_.emplace_back(place.own);
        if (place.kind != kParameter && !find_room(place, &pointer)) return false;
      }
    }
    return true;
  }

#ifdef SUNWARD_ON_DEVICE
  // Outputs go both ways with their guards.
  bool upload(long calls) {
    return for_each(calls, [](const Place& place, void* own, char* shared) {
      return place.kind == kParameter || device.write({own}, shared, place.bytes + kGuard);
    });
  }
  bool download(long calls) {
    return for_each(calls, [](const Place& place, void* own, char* shared) {
      return place.kind != kOutput || device.read(shared, {own}, place.bytes + kGuard);
    });
  }
#endif

 private:
  static constexpr long kGuard = 64;
  enum Kind { kInput, kParameter, kOutput };
  struct Place {
    Kind kind;
    long offset, stride, bytes;
    void* own = nullptr;
  };

  char* shared(const Place& place, long call) const {
    return file_ + place.offset + (call * place.stride);
  }

  bool find_room(const Place& place, void** pointer) {
#ifdef SUNWARD_ON_DEVICE
    return allocate(place.bytes + kGuard, pointer);
#else
    // Touched now, so that no timed call waits for a page.
    volatile char* bytes = shared(place, reserved_);
    for (long at = 0; at < place.bytes; at += 4096) bytes[at] = 0;
    return *pointer = shared(place, reserved_);
#endif
  }

  template <class Visit>
  bool for_each(long calls, const Visit& visit) {
    for (long i = 0; i < calls * count(); ++i) {
      const Place& place = places_[i % count()];
      if (!visit(place, pointers_[i], shared(place, i / count()))) return false;
    }
    return true;
  }

  long file_bytes_;
  char* file_;
  std::vector<Place> places_;
  std::vector<void*> pointers_;
  std::vector<void*> owned_;
  long reserved_ = 0;
};

}  // namespace
