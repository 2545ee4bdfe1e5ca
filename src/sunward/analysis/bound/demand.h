#pragma once

#include <cstdint>
#include <map>

#include "sunward/dtype.h"

// What some work asks of any machine.

namespace sunward {

struct Work {
  int64_t contraction_flops = 0;  ///< Live terms of matmuls and convolutions, two for each.
  int64_t other_flops = 0;
  int64_t bytes_read = 0;  ///< Distinct bytes.
  int64_t bytes_written = 0;

  double flops() const {
    return static_cast<double>(contraction_flops) + static_cast<double>(other_flops);
  }
  double bytes() const {
    return static_cast<double>(bytes_read) + static_cast<double>(bytes_written);
  }
  Work& operator+=(const Work& more) {
    contraction_flops += more.contraction_flops;
    other_flops += more.other_flops;
    bytes_read += more.bytes_read;
    bytes_written += more.bytes_written;
    return *this;
  }
  bool operator==(const Work&) const = default;
};

namespace bound {

/// The operations that no implementation avoids, in one element type.
struct Least {
  double multiply_adds = 0;  ///< Of contractions.
  double operations = 0;     ///< All other simple ones.
  double transcendentals = 0;

  Least& operator+=(const Least& more) {
    multiply_adds += more.multiply_adds;
    operations += more.operations;
    transcendentals += more.transcendentals;
    return *this;
  }
};
using LeastByType = std::map<DType, Least>;

/// The distinct bytes that a kernel cannot avoid moving.
struct Traffic {
  double uncached_reads = 0;  ///< These start in main memory.
  double other_reads = 0;     ///< As many of these as fit may start in the caches.
  double writes = 0;          ///< As many of these as fit may stay there.
};

}  // namespace bound

struct Demand {
  Work work;
  bound::LeastByType least;
  bound::Traffic traffic;
};

}  // namespace sunward
