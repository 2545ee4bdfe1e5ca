#include "sunward/systems/serve/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "sunward/error.h"

namespace sunward::serve {
namespace {

struct Candidate {
  Token token;
  double weight;
};

std::vector<float> adjusted(std::span<const float> log_probabilities, const Sampling& sampling,
                            const History& history) {
  std::vector<float> scores(log_probabilities.begin(), log_probabilities.end());
  for (const auto& [token, bias] : sampling.bias) scores[token] += bias;
  if (sampling.frequency_penalty != 0 || sampling.presence_penalty != 0) {
    std::map<Token, int> counts;
    for (const Token token : history.generated) ++counts[token];
    for (const auto& [token, count] : counts)
      scores[token] -=
          static_cast<float>(sampling.presence_penalty + (count * sampling.frequency_penalty));
  }
  for (size_t token = 0; !history.allowed.empty() && token < scores.size(); ++token) {
    if (token / 32 >= history.allowed.size() ||
        (history.allowed[token / 32] >> (token % 32) & 1) == 0)
      scores[token] = -INFINITY;
  }
  return scores;
}

bool is_adjusted(const Sampling& sampling, const History& history) {
  return !sampling.bias.empty() || sampling.frequency_penalty != 0 ||
         sampling.presence_penalty != 0 || !history.allowed.empty();
}

/// The first of the highest. Runs that cannot have it cost one comparison of vectors.
Token best_of(std::span<const float> scores) {
  constexpr size_t kRun = 64;
  size_t best = 0;
  for (size_t first = 0; first < scores.size(); first += kRun) {
    const auto run = scores.subspan(first, std::min(kRun, scores.size() - first));
    const float record = scores[best];
    int higher = 0;
    for (const float score : run) higher += score > record ? 1 : 0;
    if (higher > 0) best = first + (std::ranges::max_element(run) - run.begin());
  }
  return static_cast<Token>(best);
}

double total_of(const std::vector<Candidate>& candidates) {
  return std::accumulate(candidates.begin(), candidates.end(), 0.0,
                         [](double sum, const Candidate& own) { return sum + own.weight; });
}

bool is_heavier(const Candidate& a, const Candidate& b) {
  return a.weight != b.weight ? a.weight > b.weight : a.token < b.token;
}

/// Keeps the `top_k` heaviest, and of those the fewest that have `top_p` of their weight.
void keep_the_top(std::vector<Candidate>& candidates, const Sampling& sampling) {
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(candidates)) {
    std::ranges::partial_sort(candidates, candidates.begin() + sampling.top_k, is_heavier);
    candidates.resize(sampling.top_k);
  }
  if (sampling.top_p >= 1) return;
  const double total = total_of(candidates);
  // All that are this light cannot make up what is left out, so they need no sorting.
  const double light = (1 - sampling.top_p) * total / static_cast<double>(candidates.size() + 1);
  std::erase_if(candidates, [&](const Candidate& own) { return own.weight < light; });
  std::ranges::sort(candidates, is_heavier);
  size_t count = 1;
  for (double sum = candidates[0].weight;
       sum < sampling.top_p * total && count < candidates.size();)
    sum += candidates[count++].weight;
  candidates.resize(count);
}

double random_share(uint64_t seed, const History& history) {
  std::seed_seq seeds{seed & UINT32_MAX, seed >> 32, static_cast<uint64_t>(history.branch),
                      uint64_t{history.generated.size()}};
  std::array<uint32_t, 2> words{};
  seeds.generate(words.begin(), words.end());
  return std::ldexp(static_cast<double>((uint64_t{words[0]} << 32 | words[1]) >> 11), -53);
}

}  // namespace

void Sampling::check(int64_t vocabulary) const {
  const auto within = [](const char* name, double value, double least, double most) {
    if (!(value >= least && value <= most))
      throw InputError("{} must be from {} to {}, and not {}", name, least, most, value);
  };
  within("temperature", temperature, 0, 100);
  within("top_p", top_p, 0, 1);
  within("top_k", static_cast<double>(top_k), 0, INT32_MAX);
  within("frequency_penalty", frequency_penalty, -2, 2);
  within("presence_penalty", presence_penalty, -2, 2);
  within("top_logprobs", static_cast<double>(alternatives), 0, 20);
  for (const auto& [token, amount] : bias) {
    within("a token of logit_bias", token, 0, static_cast<double>(vocabulary - 1));
    within("a value of logit_bias", amount, -100, 100);
  }
}

std::optional<Token> sample(std::span<const float> log_probabilities, const Sampling& sampling,
                            const History& history) {
  // A million tokens this far below the best have under a ten-millionth of the probability.
  constexpr double kNegligible = -30;
  std::vector<float> changed;
  if (is_adjusted(sampling, history)) changed = adjusted(log_probabilities, sampling, history);
  const std::span<const float> scores = changed.empty() ? log_probabilities : changed;
  const Token best = best_of(scores);
  if (std::isnan(log_probabilities[0]) || !std::isfinite(scores[best])) return std::nullopt;
  if (sampling.temperature == 0) return best;
  std::vector<Candidate> candidates;
  for (size_t token = 0; token < scores.size(); ++token) {
    const double power = (scores[token] - scores[best]) / sampling.temperature;
    if (power > kNegligible)
      candidates.push_back({static_cast<Token>(token), std::exp(static_cast<float>(power))});
  }
  keep_the_top(candidates, sampling);
  double left = random_share(sampling.seed, history) * total_of(candidates);
  for (const Candidate& own : candidates) {
    if ((left -= own.weight) < 0) return own.token;
  }
  return candidates.back().token;
}

bool takes_likeliest(const Sampling& sampling, const History& history) {
  return sampling.temperature == 0 && sampling.alternatives == 0 && !is_adjusted(sampling, history);
}

std::vector<Scored> likeliest(std::span<const float> log_probabilities, int64_t count) {
  std::vector<Scored> best;
  for (size_t token = 0; count > 0 && token < log_probabilities.size(); ++token) {
    const float own = log_probabilities[token];
    if (std::ssize(best) == count && own <= best.back().log_probability) continue;
    best.insert(std::ranges::upper_bound(best, own, std::greater(), &Scored::log_probability),
                {static_cast<Token>(token), own});
    if (std::ssize(best) > count) best.pop_back();
  }
  return best;
}

}  // namespace sunward::serve
