#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sunward/base/dtype.h"

namespace sunward {

/// Something that does arithmetic. Rates are for one of `count` equal ones, such as cores.
struct Engine {
  struct Rate {
    DType type = DType::f32;
    /// With multiply-adds, which count two.
    double flops_per_second = 0;
    /// Lanes of any simple operations per second, over all vector pipes together.
    double operations_per_second = 0;
  };

  std::string name;
  int count = 1;
  std::vector<Rate> rates;
};

/// One level of memory, with its link to the engines.
struct Memory {
  std::string name;   ///< L1, L2, L3, DRAM
  int64_t bytes = 0;  ///< Of one of `count` equal ones.
  int count = 1;
  double bytes_per_second = 0;  ///< To all engines together: the best ever seen.
  /// The same for reading alone, which may be less than reads and writes together; 0 if unknown.
  double read_bytes_per_second = 0;
  bool size_assumed = false;  ///< The system did not report this level.
};

/// The part of a machine that a model may use.
struct Machine {
  std::string name;
  std::string isa;  ///< Isa::name
  int threads = 1;
  std::vector<Engine> engines;
  std::vector<Memory> memories;  ///< Nearest first; the last is main memory.
};

}  // namespace sunward
