#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "sunward/compiler/prove/watch.h"
#include "sunward/core/graph/flat_indices.h"

namespace sunward::prove {

/// Carries labels with the data of a replay, and throws Violation where an assertion fails.
class LabelWatcher {
 public:
  /// `kernel` is in lockstep form.
  explicit LabelWatcher(const tile::Kernel& kernel);

  void point(const tile::Operation& operation, int64_t target, std::span<const tile::Touch> reads,
             const tile::Position& position);
  void sort(const tile::Sort& sort);
  /// Checks what the task has left in the outputs.
  void end_task();

 private:
  /// For each channel, the least and the most that its label is. Empty where min > max.
  using Labels = std::vector<Range>;

  struct Element {
    Labels labels;
    const tile::Operation* store = nullptr;  ///< For an output, with the values of its variables.
    Dims at;
  };

  /// Formulas of an element of a parameter, ready to evaluate.
  class Formulas {
   public:
    explicit Formulas(const tile::Region& region);
    FlatIndices::Slot add(const Index& index) { return steps_.add(index); }
    /// False outside the region.
    bool evaluate(int64_t offset);
    int64_t operator[](FlatIndices::Slot slot) const { return slots_[slot]; }

   private:
    Dims dims_;
    FlatIndices steps_;
    std::vector<FlatIndices::Slot> margins_;
    std::vector<int64_t> slots_;
  };

  struct Tagger {
    Formulas formulas;
    std::vector<std::pair<size_t, FlatIndices::Slot>> channels;
  };

  size_t channel(const std::string& label, bool for_meeting);
  void open_channels(const tile::Assertion& assertion);
  void add_labels(Labels& labels, tile::BufferId buffer, int64_t offset);
  void check_meeting(const tile::Assertion& meeting, int line, const tile::Position& position);
  void check_result(const tile::Result& result);
  tile::Iteration iteration_of(const Element& element) const;

  const tile::Kernel& kernel_;
  std::map<std::pair<std::string, bool>, size_t> channels_;
  std::vector<size_t> meeting_channels_;
  std::unordered_map<const tile::Assertion*, std::pair<size_t, size_t>> asserted_channels_;
  std::vector<std::vector<Tagger>> taggers_;                    ///< By buffer.
  std::vector<std::unordered_map<int64_t, Element>> elements_;  ///< By buffer, in this task.
  std::unordered_map<const tile::Operation*, tile::Iteration> variables_;
  std::array<Labels, 4> sides_;  ///< Of the current point, by Touch::Side.
};

}  // namespace sunward::prove
