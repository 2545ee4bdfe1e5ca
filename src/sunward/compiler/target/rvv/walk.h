#pragma once

#include <map>
#include <string>
#include <vector>

#include "sunward/compiler/target/rvv/assembly.h"

namespace sunward::rvv {

/// A call of a kernel's function, as KernelSource describes it, for each of its tasks.
struct Launch {
  std::string symbol;
  int64_t tasks = 1;
  int64_t buffers = 0;
  std::vector<int64_t> sizes;
};

/// Instructions that run one after another: enough to fill a core's queues, and then on to a branch
/// back to an earlier one.
struct Stretch {
  VectorType type;  ///< At its start.
  std::vector<int> instructions;
};

/// A stretch, the one that ran before it, and how often the two came together.
struct Trace {
  Stretch before;
  Stretch own;
  double count = 0;
};

/// What a launch executes.
struct Walk {
  double instructions = 0;
  std::vector<Trace> traces;  ///< Not all, if there are thousands.
  std::map<std::string, double> library_calls;
  double guessed_branches = 0;  ///< Those that depend on data. Half are taken.
};

/// Runs the integer instructions alone, which decide how often all the others run. Of a very long
/// launch it runs a sample of the tasks. If `order` is given, each instruction run is added to it.
Walk walk(const Assembly& assembly, const Launch& launch, int64_t vector_bits,
          std::vector<int>* order = nullptr);

}  // namespace sunward::rvv
