#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "sunward/base/array.h"

namespace sunward {

/// Blocks of one size, kept for the next call: fresh memory costs a page fault for every page.
class BlockPool : public std::enable_shared_from_this<BlockPool> {
 public:
  explicit BlockPool(int64_t bytes) : bytes_(bytes) {}

  std::shared_ptr<std::byte> take() {
    std::shared_ptr<std::byte> block;
    if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
      block = std::move(idle_.back());
      idle_.pop_back();
    }
    if (!block) block = allocate(bytes_);
    return {block.get(), [block, pool = weak_from_this()](std::byte*) {
              if (const auto owner = pool.lock()) owner->give_back(block);
            }};
  }

 private:
  void give_back(std::shared_ptr<std::byte> block) {
    constexpr size_t kMostIdle = 4;
    const std::scoped_lock lock(mutex_);
    if (idle_.size() < kMostIdle) idle_.push_back(std::move(block));
  }

  int64_t bytes_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<std::byte>> idle_;
};

}  // namespace sunward
