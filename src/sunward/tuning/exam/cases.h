#pragma once

#include <random>
#include <string>

#include "sunward/analysis/bound/mapping/cost.h"

namespace sunward::exam {

/// 1: a matrix product with tiles that divide. 2: other contractions, with ragged tiles. 3:
/// convolutions.
constexpr int kDifficulties = 3;

/// A workload, tiled for one buffer.
struct Case {
  std::string einsum;
  mapping::Workload workload;
  mapping::Level level;
  int64_t traffic_bytes = 0;
  int64_t buffer_bytes = 0;
};

/// The same cases on every machine, which the standard distributions would not give.
class CaseSource {
 public:
  /// Each `stream` of a seed is independent of the others.
  CaseSource(uint32_t seed, int difficulty, uint32_t stream);

  Case next();
  /// The same workload under another mapping.
  Case remapped(Case same);

 private:
  int64_t between(int64_t least, int64_t most);

  int difficulty_;
  std::mt19937 random_;
};

/// What is counted, for the examinee.
std::string_view rules();
std::string workload_text(const Case& one);
std::string mapping_text(const Case& one);
/// The JSON object that an examinee's program is given.
std::string problem_json(const Case& one);

}  // namespace sunward::exam
