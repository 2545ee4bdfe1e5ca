#pragma once

#include <array>
#include <bit>
#include <map>

#include "sunward/systems/tables/cuda/device.h"
#include "sunward/systems/tables/cuda/kernels/arguments.h"
#include "sunward/systems/tables/execute.h"

namespace sunward::tables::gpu {

/// Something has no CUDA form. The message is only its name.
class Lack : public InputError {
 public:
  using InputError::InputError;
};

[[noreturn]] inline void throw_too_wide() { throw Lack("decimals and exact sums beyond 64 bits"); }

template <class Struct>
std::vector<uint64_t> words_of(const Struct& arguments) {
  const auto words = std::bit_cast<std::array<uint64_t, sizeof(Struct) / 8>>(arguments);
  return {words.begin(), words.end()};
}

template <class T>
T* as(const Memory& memory) {
  return reinterpret_cast<T*>(memory.get());
}

/// What the operators of one query share.
class Context {
 public:
  Context(Device& device, Pool& pool, const Options& options);

  Device& device() const { return device_; }
  /// For the host's side of transfers.
  Pool& pool() const { return pool_; }
  const Options& options() const { return options_; }

  /// These are counted against the query's limit, and throw MemoryLimitError.
  Memory allocate(int64_t bytes);
  Memory zeros(int64_t bytes);
  Memory upload(const void* from, int64_t bytes);
  template <class T>
  std::vector<T> download(const Memory& from, int64_t count, int64_t first = 0) const {
    std::vector<T> values(count);
    device_.download(values.data(), as<T>(from) + first, count * sizeof(T));
    return values;
  }
  int64_t peak_bytes() const { return peak_bytes_; }

  /// Copies the long strings to the GPU until the query ends, and points the texts there.
  void send_strings(std::span<Text> texts);
  /// Kernels make no new strings, so each of theirs is a part of one that was sent. This points the
  /// texts back to the host's copies, which `owners` then keep.
  void recall_strings(std::span<Text> texts,
                      std::vector<std::shared_ptr<const void>>& owners) const;

  void launch(const Program& program, int64_t blocks, std::span<const uint64_t> arguments);
  unsigned* status() const { return as<unsigned>(status_); }
  /// Waits for the GPU, and gives the bits of Status since the last call. Those that are failures
  /// throw ValueError or Lack.
  unsigned take_status();

  /// Of the operator that is running.
  OperatorReport& report() { return running_; }
  /// Times `work` as an operator. One within another is not charged to both.
  void as_operator(std::string name, std::string label, const std::function<void()>& work);
  void add_report(OperatorReport report) { reports_.push_back(std::move(report)); }
  std::vector<OperatorReport> reports() const;

 private:
  Device& device_;
  Pool& pool_;
  const Options& options_;
  std::shared_ptr<std::atomic<int64_t>> used_bytes_ = std::make_shared<std::atomic<int64_t>>();
  int64_t peak_bytes_ = 0;
  Memory status_;
  /// By their addresses on the GPU.
  std::map<uint64_t, std::pair<Memory, std::shared_ptr<std::string>>> strings_;
  OperatorReport running_;
  OperatorReport compiling_{"compile"};
  int compiled_ = 0;
  std::vector<OperatorReport> reports_;
};

}  // namespace sunward::tables::gpu
