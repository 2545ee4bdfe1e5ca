#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>

namespace sunward::tables::gpu {

/// Bytes on the GPU. It points there, so the host cannot read through it.
using Memory = std::shared_ptr<std::byte>;

/// A file of kernels/, with the text of its "terms.h".
struct Program {
  std::string kernel;  ///< As in kernels/NAME_kernel.h.
  std::string terms;
  int64_t shared_bytes = 0;  ///< The most that any launch of it needs.
};

/// The GPU of the calling thread's context, or else the first. All work is queued on its default
/// stream, so memory can be used again as soon as it is dropped.
class Device {
 public:
  /// Throws Error without a driver, a GPU or NVRTC.
  Device();
  ~Device();

  std::string name() const;
  int multiprocessors() const;
  int64_t l2_bytes() const;
  /// Of its memory, as the driver states it.
  double bytes_per_second() const;
  /// One query runs at a time.
  std::unique_lock<std::mutex> take_turn();

  /// It is not initialised. Throws MemoryLimitError.
  Memory allocate(int64_t bytes);
  /// Frees dropped memory, which is otherwise kept for later, until no more than this is left.
  void keep_at_most(int64_t bytes);

  void clear(void* to, int64_t bytes);
  void copy(void* to, const void* from, int64_t bytes);
  void upload(void* to, const void* from, int64_t bytes);
  /// Waits for all that has been queued.
  void download(void* to, const void* from, int64_t bytes);

  /// Writes or reads the bytes from `offset` on, in pinned memory. No value is split.
  using Stage = std::function<void(int64_t offset, std::span<std::byte> part)>;
  /// The link moves pinned memory several times as fast. It moves one part while `stage` has the
  /// next.
  void upload_in_parts(std::byte* to, int64_t bytes, const Stage& stage);
  void download_in_parts(const std::byte* from, int64_t bytes, const Stage& stage);

  /// Compiles the program, unless this or an earlier process has. Gives the seconds that that took.
  double launch(const Program& program, int64_t blocks, std::span<const uint64_t> arguments);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace sunward::tables::gpu
