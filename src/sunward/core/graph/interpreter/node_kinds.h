#pragma once

#include <cstdint>
#include <vector>

#include "sunward/core/graph/interpreter/block.h"

// What each kind of node means, in pieces that serve both whole tensors and single elements.

namespace sunward::interpreter {

/// One step of a reduction, scan or scatter.
Scalar combine(Reducer reducer, DType type, Precision precision, Scalar so_far, Scalar next);

/// The elements of a Reduce node.
class Reduction {
 public:
  Reduction(const Context& context, const Node& node);
  Scalar at(int64_t offset);

 private:
  Scalar fold(Scalar so_far) const;
  Scalar find_position();
  Scalar shaken();

  Sweep sweep_;
  Reducer reducer_;
  DType type_;
  Precision precision_;
  bool is_shaken_;
};

/// The elements of a Scan or Sort node, a whole line along its dimension at a time.
class Lines {
 public:
  Lines(const Context& context, const Node& node, const Dims& output_dims);

  int64_t line_of(int64_t offset) const;
  int64_t offset_of(int64_t line, int64_t position) const;
  std::vector<Scalar> evaluate(int64_t line);

 private:
  const Node* node_;
  Precision precision_;
  Sweep sweep_;
  int64_t length_;
  int64_t stride_;
};

/// For each point of a Scatter node's axes, in row-major order, the offset that it writes.
std::vector<int64_t> scatter_targets(const Context& context, const Node& node);
/// What an element holds after a Scatter node has written `update` to it.
Scalar scattered(const Node& node, Precision precision, Scalar old, Scalar update);

}  // namespace sunward::interpreter
