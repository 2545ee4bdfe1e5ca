#pragma once

#include <cstddef>
#include <vector>

#include "sunward/tuning/judge/reference.h"

namespace sunward {

/// What each round's memory holds. The first round has the problem's own inputs, the next ones try
/// one variation each, and the rest choose in secret among those that stayed in its domain.
class InputPlan {
 public:
  static constexpr int kTrialRounds = 4;

  Variation variation(int round, uint64_t secret) const {
    if (round == 0) return {};
    const size_t place = round < kTrialRounds ? round - 1 : secret % scales_.size();
    return {scales_[place], both_signs_};
  }

  Variation troublesome(Trouble trouble, bool half_range) const {
    return {1, both_signs_, trouble, half_range};
  }

  void exclude(Variation variation) {
    if (variation.scale == 1) both_signs_ = false;
    for (double& scale : scales_) scale = scale == variation.scale ? 1 : scale;
  }

  /// The byte that outputs start as. It makes NaNs in some rounds, and ordinary numbers in others.
  static std::byte filler(int round, uint64_t secret) {
    const bool is_nan = round < 2 ? round == 0 : secret % 2 == 0;
    return static_cast<std::byte>(is_nan ? 0xff : 0x41 + (secret / 2 % 6));
  }

 private:
  std::vector<double> scales_{1, 4, 0.125};
  bool both_signs_ = true;
};

}  // namespace sunward
