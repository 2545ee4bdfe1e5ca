#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "sunward/tables.h"

namespace sunward::tables {

/// The memory of one query. All that grows with the data is counted here.
class Budget : public std::enable_shared_from_this<Budget> {
 public:
  /// Past the limit, buffers are files in `spill_folder`. With no folder they are refused.
  Budget(int64_t limit, std::string spill_folder)
      : limit_(limit), spill_folder_(std::move(spill_folder)) {}

  int64_t peak() const { return peak_; }
  int64_t spilled() const { return spilled_; }

 private:
  friend class Buffer;
  bool take(int64_t bytes);

  int64_t limit_;
  std::string spill_folder_;
  std::atomic<int64_t> used_ = 0;
  std::atomic<int64_t> peak_ = 0;
  std::atomic<int64_t> spilled_ = 0;
};

/// The bytes that this process can still take before the system or its cgroup runs out.
int64_t available_memory();

/// Uninitialised bytes, aligned to a cache line.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Budget& budget, int64_t bytes);
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    Buffer(std::move(other)).swap(*this);
    return *this;
  }
  ~Buffer();

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }
  /// Makes room for `bytes`, and keeps the first `kept`.
  void reserve(Budget& budget, int64_t bytes, int64_t kept);

 private:
  void swap(Buffer& other) noexcept;

  std::shared_ptr<Budget> budget_;
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
  bool is_spilled_ = false;
};

/// A vector of plain values, which is counted in a budget and not initialised unless asked.
template <class T>
class Array {
 public:
  explicit Array(Budget& budget, int64_t size = 0) : budget_(&budget) { resize(size); }

  void resize(int64_t size) {
    constexpr auto kBytes = static_cast<int64_t>(sizeof(T));
    if (size * kBytes > buffer_.size()) buffer_.reserve(*budget_, size * kBytes, size_ * kBytes);
    size_ = size;
  }
  /// Sets every byte of the new elements.
  void grow(int64_t size, int byte = 0) {
    const int64_t before = size_;
    if (size <= before) return;
    resize(size);
    std::memset(static_cast<void*>(data() + before), byte, (size - before) * sizeof(T));
  }
  void release() { *this = Array(*budget_); }

  T* data() const { return reinterpret_cast<T*>(buffer_.data()); }
  int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T& operator[](int64_t i) const { return data()[i]; }

 private:
  Budget* budget_;
  Buffer buffer_;
  int64_t size_ = 0;
};

/// Hands out memory that is freed all at once.
class Arena {
 public:
  /// Frees, when it ends, what the arena gave out while it lived.
  class Scope {
   public:
    explicit Scope(Arena& arena) : arena_(arena), block_(arena.block_), used_(arena.used_) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      arena_.block_ = block_;
      arena_.used_ = used_;
    }

   private:
    Arena& arena_;
    size_t block_;
    int64_t used_;
  };

  explicit Arena(Budget& budget) : budget_(&budget) {}

  /// Only strings are packed. All else starts a cache line.
  template <class T>
  T* make(int64_t count) {
    return static_cast<T*>(
        allocate(count * static_cast<int64_t>(sizeof(T)), std::is_same_v<T, char> ? 1 : 64));
  }
  void* allocate(int64_t bytes, int64_t alignment = 64);
  void clear() { block_ = used_ = 0; }

 private:
  Budget* budget_;
  std::vector<Buffer> blocks_;
  size_t block_ = 0;
  int64_t used_ = 0;
};

}  // namespace sunward::tables
