// What the threads of a warp or a block do together. Blocks never wait for each other.
#pragma once

#include "prelude.h"
// Its macros come first.
#include "arguments.h"

using namespace sunward::tables::gpu;

constexpr u32 kAllLanes = 0xffffffffU;

FUNCTION int own_lane() { return threadIdx.x % kWarp; }
FUNCTION int own_warp() { return threadIdx.x / kWarp; }
FUNCTION u32 lanes_before() { return (1U << own_lane()) - 1; }

// The sum of the values of all earlier threads. `scratch` has a place for each warp, and is free
// again after the next barrier.
template <class T>
FUNCTION T sum_before(T value, T* scratch) {
  T sum = value;
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, sum, distance);
    if (own_lane() >= distance) sum += earlier;
  }
  if (own_lane() == kWarp - 1) scratch[own_warp()] = sum;
  __syncthreads();
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) sum += warp < own_warp() ? scratch[warp] : 0;
  return sum - value;
}

// These only ever add to what is there, so a stale look costs an atomic and no more.
template <class T>
FUNCTION void raise_to(T* place, T value) {
  if (value > *place) atomicMax(place, value);
}
template <class T>
FUNCTION void set_bits(T* place, T bits) {
  if (bits != 0 && (bits & ~*place) != 0) atomicOr(place, bits);
}
