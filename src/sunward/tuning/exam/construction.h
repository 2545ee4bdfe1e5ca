#pragma once

#include <string>
#include <vector>

#include "sunward/tuning/exam/cases.h"

namespace sunward::exam {

/// The task of writing the cost model, as a Python function, for the workloads of one difficulty.
class Construction {
 public:
  Construction(uint32_t seed, int difficulty);

  std::string prompt() const;
  /// Whether the program in the reply is exact on every hidden case. Their answers never enter the
  /// sandbox.
  bool passes(std::string_view reply) const;
  /// How it does on the practice cases, which are not the hidden ones.
  std::string feedback(std::string_view reply) const;

 private:
  std::vector<Case> practice_;
  std::vector<Case> hidden_;
};

/// Throws Error if programs cannot be run, which would otherwise be held against the examinee.
void require_sandbox();

}  // namespace sunward::exam
