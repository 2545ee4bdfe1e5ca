// What the host gives the layer's kernel. NVRTC reads this file too.
#pragma once

#include "sunward/systems/experts/call.h"

namespace sunward::experts {

constexpr int kBlockThreads = 256;
/// One multiplies while the other waits. A block that starts late finds no ticket left.
constexpr int kBlocksOnAMultiprocessor = 2;
/// The rows, and the columns, of one task's part of a product.
constexpr int kTileLines = 128;
// The steps along a product's depth that shared memory holds at once, and the room for each.
constexpr int kStages = 3;
constexpr int kStageBytes = 2 * kTileLines * 128;
/// The stages, and a word that one thread tells the others.
constexpr int kSharedBytes = (kStages * kStageBytes) + 16;

/// All are zero at the start.
struct Progress {
  unsigned long long tickets;
  unsigned long long finished;
  unsigned long long tiles;
};

/// Up to kTileLines rows of one job.
struct RowTile {
  long job;
  long first;
  long rows;
};

/// The arrays are parts of the call's scratch memory.
struct Arguments {
  Call call;
  long job_count;
  Progress* progress;
  Job* jobs;
  RowTile* tiles;
  long* order;  ///< The choices, by their experts.
  /// For each row, the gradients of its gate's and up's sums, and its hidden values times its
  /// share.
  void* of_sums;
};

}  // namespace sunward::experts
