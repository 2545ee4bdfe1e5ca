#pragma once

#include <map>
#include <optional>

#include "sunward/systems/serve/batch.h"

namespace sunward::serve {

/// As OpenAI's API defines them.
struct Sampling {
  double temperature = 0;
  double top_p = 1;
  int64_t top_k = 0;  ///< 0 for no limit.
  uint64_t seed = 0;
  double frequency_penalty = 0;
  double presence_penalty = 0;
  std::map<Token, float> bias;
  int64_t alternatives = 0;  ///< How many of the likeliest tokens to report.

  /// Throws InputError, naming the parameter.
  void check(int64_t vocabulary) const;
};

/// What else one choice goes by.
struct History {
  int64_t branch = 0;
  std::span<const Token> generated;
  std::span<const uint32_t> allowed;  ///< A bit for each token, or empty for all.
};

/// Its random number depends only on the seed, the branch and how many tokens came before. It gives
/// nothing if the model's numbers are NaN, or no token is allowed.
std::optional<Token> sample(std::span<const float> log_probabilities, const Sampling& sampling,
                            const History& history);

/// Whether `sample` would give the likeliest token, and no others are to be reported.
bool takes_likeliest(const Sampling& sampling, const History& history);

/// The likeliest first.
std::vector<Scored> likeliest(std::span<const float> log_probabilities, int64_t count);

}  // namespace sunward::serve
