// Makes each call of a driver in runtime/embedded fail to compile unless it suits the vendor's own
// declaration. tests/python/compiler/test_vendor_headers.py compiles the files here, and runs
// nothing.
#pragma once

#include <type_traits>

#include "sunward/runtime/embedded/device.h"

namespace {

template <class T>
constexpr bool kIsPointer = std::is_pointer_v<T> || std::is_null_pointer_v<T>;

template <class Ours, class Theirs>
constexpr bool travels_alike() {
  if constexpr (std::is_floating_point_v<Ours> != std::is_floating_point_v<Theirs>) return false;
  // A device's address is a pointer to us, and an integer to CUDA.
  if constexpr (kIsPointer<Theirs> && !kIsPointer<Ours>) return false;
  return sizeof(Ours) == sizeof(Theirs);
}

/// Also what a pointer leads to, where both sides say.
template <class Ours, class Theirs>
constexpr bool suits() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using OurTarget = std::remove_pointer_t<Ours>;
    using TheirTarget = std::remove_pointer_t<Theirs>;
    if constexpr (!std::is_void_v<OurTarget> && !std::is_void_v<TheirTarget>)
      return travels_alike<OurTarget, TheirTarget>();
  }
  return travels_alike<Ours, Theirs>();
}

template <class Declared>
struct CheckedEntry;

template <class TheirResult, class... Theirs>
struct CheckedEntry<TheirResult(Theirs...)> : Entry {
  template <class Result, class... Ours>
  Result call(Ours...) const {
    static_assert(sizeof...(Ours) == sizeof...(Theirs), "the vendor's signature differs");
    static_assert(suits<Result, TheirResult>() && (suits<Ours, Theirs>() && ...),
                  "the vendor's signature differs");
    return {};
  }
};

}  // namespace

#undef SUNWARD_ENTRY
#define SUNWARD_ENTRY(library, name) CheckedEntry<decltype(name)>()

#define SUNWARD_SAME(ours, theirs) \
  static_assert((long)(ours) == (long)(theirs), "the vendor's constant differs")
