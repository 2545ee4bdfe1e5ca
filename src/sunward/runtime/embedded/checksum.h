// The checksum of a weights file. Sunward computes it when it writes the file, and every artifact
// when it reads the file, with nothing but the C library.
#pragma once

#include <stdint.h>
#include <string.h>

namespace sunward {

// Each step is one-to-one in the word and in the state. So damage within one 8-byte word always
// changes the sum, and other damage goes unseen about once in 2^64 times. It is no defence against
// forgery. The lanes are independent, so that their multiplications overlap.
class Checksum {
 public:
  static constexpr size_t kBlockBytes = 64;

  // `bytes` is a multiple of kBlockBytes.
  void add(const char* data, size_t bytes) {
    uint64_t lanes[kLanes];  // A copy, which `data` cannot alias, stays in registers.
    memcpy(lanes, lanes_, sizeof lanes);
    for (const char* block = data; block < data + bytes; block += kBlockBytes) {
#pragma GCC unroll 8
      for (size_t lane = 0; lane < kLanes; ++lane) {
        uint64_t word;
        memcpy(&word, block + (lane * sizeof word), sizeof word);
        lanes[lane] = mixed(lanes[lane], word);
      }
    }
    memcpy(lanes_, lanes, sizeof lanes);
  }

  uint64_t value() const {
    uint64_t sum = 0;
    for (const uint64_t lane : lanes_) sum = mixed(sum, lane);
    return sum;
  }

 private:
  static constexpr size_t kLanes = kBlockBytes / sizeof(uint64_t);

  // A product carries a change only upwards, and a change of the top bit nowhere. The shift between
  // two products spreads that too, so that no single bit of the next word can undo it.
  static uint64_t mixed(uint64_t state, uint64_t word) {
    constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;  // 2^64 over the golden ratio.
    const uint64_t product = (state ^ word) * kOdd;
    return (product ^ (product >> 32)) * kOdd;
  }

  uint64_t lanes_[kLanes] = {1, 2, 3, 4, 5, 6, 7, 8};
};

}  // namespace sunward
