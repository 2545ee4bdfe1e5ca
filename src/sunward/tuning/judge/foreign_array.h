#pragma once

#include <sys/types.h>

#include <vector>

#include "sunward/compiler/compile/program.h"

namespace sunward {

/// An array in the memory of a process that is stopped, or of this one. Reading it there spares a
/// contestant a copy on its clock, and leaves it no moment to finish its work afterwards.
struct ForeignArray {
  DType type = DType::f32;
  int64_t size = 0;
  pid_t process = 0;  ///< 0 for this one.
  int64_t address = 0;

  static ForeignArray own(const Array& array);
  static ForeignArray at(const Port& port, pid_t process, int64_t address);

  /// Throws a Fault if there is no such memory.
  void read(int64_t first, int64_t count, std::byte* to) const;
  /// All of it, on several threads.
  void read(std::byte* to) const;
};

using ForeignArrays = std::vector<ForeignArray>;

/// One for each port, from consecutive addresses.
ForeignArrays arrays_at(const std::vector<Port>& ports, pid_t process,
                        std::span<const int64_t> addresses);

}  // namespace sunward
