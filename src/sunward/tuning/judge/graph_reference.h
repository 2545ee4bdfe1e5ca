#pragma once

#include <map>

#include "sunward/core/graph/graph.h"
#include "sunward/tuning/judge/artifact_process.h"

namespace sunward {

/// A graph without size symbols as a problem. Its parameters are its own weights.
class GraphReference final : public Reference {
 public:
  /// Whether a solution is given them as parameters, or has its own.
  enum class Weights : uint8_t { given, hidden };

  /// Outputs come from a verified `artifact`, since the interpreter is slow. Draws resemble the
  /// `real` inputs.
  GraphReference(const Graph& graph, const Path& artifact, int threads,
                 std::map<std::string, Array> real = {}, Weights weights = Weights::given);

  const Signature& signature() const override { return signature_; }
  ForeignArrays parameters() override;
  std::vector<ForeignArrays> draw(int64_t count, Variation variation, uint64_t seed) override;
  std::optional<ForeignArrays> evaluate(int64_t call, Method method) override;

 private:
  /// Views of the last draw.
  std::vector<Array> inputs_of(int64_t call) const;

  const Graph& graph_;
  std::map<std::string, Array> real_;
  Signature signature_;
  std::vector<Array> weights_;
  std::vector<int64_t> limits_;
  std::vector<Array> drawn_;  ///< For each input, the values of all calls.
  std::vector<Array> results_;
  std::optional<ArtifactProcess> artifact_;
};

}  // namespace sunward
