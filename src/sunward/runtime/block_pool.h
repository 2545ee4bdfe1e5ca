#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "sunward/array.h"

namespace sunward {

/// Blocks of memory, kept for the next call: fresh memory costs a page fault for every page.
class BlockPool : public std::enable_shared_from_this<BlockPool> {
 public:
  using Source = std::shared_ptr<std::byte> (*)(int64_t bytes);

  explicit BlockPool(Source source = allocate) : source_(source) {}

  std::shared_ptr<std::byte> take(int64_t bytes) {
    Block block;
    if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
      block = std::move(idle_.back());
      idle_.pop_back();
    }
    // A result that has outgrown its block, as a cache does with each token, will grow again.
    const int64_t wanted = block.data && block.bytes < bytes ? bytes + (bytes / 4) : bytes;
    // A caller may keep a result for long, and a small one should not hold a large block.
    if (block.bytes < bytes || block.bytes / 4 > bytes) block = {source_(wanted), wanted};
    return {block.data.get(), [block, pool = weak_from_this()](std::byte*) {
              if (const auto owner = pool.lock()) owner->give_back(block);
            }};
  }

 private:
  struct Block {
    std::shared_ptr<std::byte> data;
    int64_t bytes = -1;
  };

  void give_back(Block block) {
    constexpr size_t kMostIdle = 4;
    const std::scoped_lock lock(mutex_);
    if (idle_.size() < kMostIdle) idle_.push_back(std::move(block));
  }

  Source source_;
  std::mutex mutex_;
  std::vector<Block> idle_;
};

}  // namespace sunward
