#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "sunward/error.h"

namespace sunward {

/// The result of a system call, or an Error that says which `action` failed.
inline int checked(int result, const char* action) {
  if (result < 0) throw Error("cannot {}: {}", action, std::strerror(errno));
  return result;
}

/// An open file, closed on destruction.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }

  int get() const { return number_; }
  void reset(int number = -1) {
    if (const int old = std::exchange(number_, number); old >= 0) close(old);
  }

 private:
  int number_;
};

}  // namespace sunward
