#pragma once

#include "sunward/systems/serve/compiled_step.h"
#include "sunward/systems/serve/followers.h"
#include "sunward/systems/serve/mixture/expert_layout.h"
#include "sunward/systems/serve/runner_options.h"
#include "sunward/systems/serve/step_costs.h"

namespace sunward::serve {

struct StepResult {
  const float* rows = nullptr;  ///< Of log-probabilities, for each wanted token.
  memory::Failures failures;    ///< By the span.
  /// Of each wanted token, if a device found them. Spans that need only those then have no rows.
  std::span<const Scored> best;
};

/// A decoder's compiled step, and the pool of pages that it reads and writes. With several ranks,
/// each has a runner, and rank 0's makes the others repeat its calls.
class Runner {
 public:
  /// It compiles the step unless the cache has it. Throws InputError.
  Runner(const Path& model, const RunnerOptions& options);

  const Decoder& decoder() const { return decoder_; }
  const Capacity& capacity() const { return capacity_; }
  int64_t context() const { return context_; }
  Footprint footprint() const;
  Pool& pool() const { return *pool_; }
  /// Of all ranks.
  int threads() const;
  int gpus() const { return seating_.gpus; }

  /// The rows last until the next call.
  StepResult run(const std::vector<Span>& batch);
  void copy_page(const PageCopy& copy);
  /// Throws if another rank has failed, after which nothing can run. It does not wait.
  void require_sound();
  std::map<std::string, double> figures();

 private:
  memory::AttentionShape attention_shape() const;
  int64_t count_token_bytes() const;
  int64_t usable_memory(const RunnerOptions& options) const;
  void choose_capacity(const RunnerOptions& options);
  void start_followers(const Path& model, const RunnerOptions& options);
  void load_step(const Path& model, const RunnerOptions& options);
  std::unique_ptr<collectives::Group> join(const RunnerOptions& options);
  memory::CachedModule load_or_compile(const Path& model, const std::string& precision,
                                       const memory::Site& site);
  ExpertBank load_bank(const Path& model, const RunnerOptions& options, bool is_on_device);
  std::unique_ptr<Mixtures> load_offloaded(const Path& model, const RunnerOptions& options);
  std::optional<WholeExperts> load_whole_experts(const Path& model, const RunnerOptions& options);
  std::string sources() const;
  void reopen(const Path& model);
  void describe_token(int64_t row, Token token, int64_t position);
  /// Each with its position.
  void describe_tokens(const std::vector<std::pair<Token, int64_t>>& placed);
  StepResult run_own_part(const std::vector<Span>& batch);
  const Seat& seat() const { return seating_.seats[shard_.rank]; }

  Precision precision_;
  Checkpoint checkpoint_;
  Decoder decoder_;
  StoredTensor embedding_;
  Shard shard_;
  Seating seating_;
  Capacity capacity_;
  ExpertLayout experts_;
  int64_t context_ = 0;
  // The sizes in bytes are of all ranks together.
  int64_t token_bytes_ = 0;
  int64_t pool_bytes_ = 0;
  int64_t weight_bytes_ = 0;
  std::shared_ptr<Pool> pool_;
  std::unique_ptr<memory::Placer> placer_;  ///< If there is a second tier.
  std::unique_ptr<CompiledStep> step_;
  std::vector<Array> inputs_;  ///< Those that go by the tokens alone, at their largest.
  Array log_probabilities_;
  std::unique_ptr<Followers> followers_;  ///< On rank 0 of several.
};

}  // namespace sunward::serve
