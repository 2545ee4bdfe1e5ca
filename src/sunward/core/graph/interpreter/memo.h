#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "sunward/dtype.h"

namespace sunward::interpreter {

/// The elements of a tensor that are known so far, in memory proportional to their number.
/// It is a hash table until that would be as large as the tensor, and then a plain array.
class Memo {
 public:
  explicit Memo(int64_t tensor_size) : tensor_size_(tensor_size), entries_(kFirstSize) {}

  const Scalar* find(int64_t offset) const {
    const Entry& entry = entries_[place_of(offset)];
    return entry.offset == offset ? &entry.value : nullptr;
  }

  void put(int64_t offset, Scalar value) {
    if (!is_dense() && 2 * used_ >= entries_.size()) grow();
    Entry& entry = entries_[place_of(offset)];
    used_ += entry.offset == kFree ? 1 : 0;
    entry = {offset, value};
  }

 private:
  static constexpr int64_t kFree = -1;
  static constexpr size_t kFirstSize = 16;

  struct Entry {
    int64_t offset = kFree;
    Scalar value = {};
  };

  bool is_dense() const { return std::ssize(entries_) >= tensor_size_; }

  size_t place_of(int64_t offset) const {
    if (is_dense()) return offset;
    const size_t mask = entries_.size() - 1;
    size_t place = (static_cast<uint64_t>(offset) * 0x9e3779b97f4a7c15U >> 32U) & mask;
    while (entries_[place].offset != offset && entries_[place].offset != kFree) {
      place = (place + 1) & mask;
    }
    return place;
  }

  void grow() {
    const bool dense_is_near = 16 * std::ssize(entries_) >= tensor_size_;
    const size_t size = dense_is_near ? tensor_size_ : 4 * entries_.size();
    for (const Entry& entry : std::exchange(entries_, std::vector<Entry>(size))) {
      if (entry.offset != kFree) entries_[place_of(entry.offset)] = entry;
    }
  }

  int64_t tensor_size_;
  std::vector<Entry> entries_;
  size_t used_ = 0;
};

}  // namespace sunward::interpreter
