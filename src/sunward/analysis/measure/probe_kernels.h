#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace sunward {

// Loops that saturate one resource of one core, at the host's widest vectors.

enum class Arithmetic : uint8_t {
  multiply_add_f32,
  multiply_add_f64,
  multiply_add_beside_add,  ///< In fp32. Some cores have separate pipes for the two.
  integer_add,              ///< In 32-bit lanes. On most cores every vector pipe takes it.
};

/// Gives how many lanes of operations it did, where a multiply-add is one.
double run_arithmetic(Arithmetic kind, int64_t steps);

/// Independent additions in scalar registers, which a core issues fastest. Gives how many.
double run_instructions(int64_t steps);

/// How much of what a sweep reads it also writes back.
enum class Writes : uint8_t { none, half, all };

/// A buffer's size must be a multiple of this, and its start a multiple of 64.
constexpr int64_t kSweepUnit = 1024;

/// Goes through `buffer` as four streams, `passes` times. Gives the bytes read plus those written.
double run_sweep(Writes writes, std::span<std::byte> buffer, int64_t passes);

}  // namespace sunward
