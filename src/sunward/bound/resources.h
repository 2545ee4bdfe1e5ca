#pragma once

#include <string>

#include "sunward/bound/arithmetic.h"
#include "sunward/machine/machine.h"

namespace sunward::bound {

/// The distinct bytes that a kernel cannot avoid moving.
struct Traffic {
  double uncached_reads = 0;  ///< These start in main memory.
  double other_reads = 0;     ///< As many of these as fit may start in the caches.
  double writes = 0;          ///< As many of these as fit may stay there.
};

struct Limit {
  double seconds = 0;
  std::string resource = "none";
};

/// The resource that is busy for longest. Throws InputError if the machine lacks a rate it needs.
Limit slowest_resource(const Machine& machine, const Arithmetic& arithmetic,
                       const Traffic& traffic);

}  // namespace sunward::bound
