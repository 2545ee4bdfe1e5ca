#pragma once

#include <memory>
#include <optional>

#include "sunward/core/base/descriptor.h"
#include "sunward/tuning/judge/reference.h"

namespace sunward {

/// A file in memory that contestants share with us. It is sparse, and cannot be resized.
class SharedFile {
 public:
  SharedFile();
  int descriptor() const { return file_.get(); }

 private:
  Descriptor file_;
};

/// A workload's arrays in that file: the parameters, the inputs of each call of a batch, and then
/// their outputs. Each array is followed by a guard. A contestant can write anywhere in it, so it
/// is filled again before each turn, and only outputs are ever read back.
class CallArena {
 public:
  CallArena(const SharedFile& file, const Signature& signature, int64_t most_calls);
  CallArena(const CallArena&) = delete;
  CallArena& operator=(const CallArena&) = delete;
  /// Gives the memory back.
  ~CallArena();

  /// How many calls a batch can have.
  int64_t capacity() const { return capacity_; }
  /// For a worker: the bytes in all, then for inputs, parameters and outputs in turn their count,
  /// the stride from call to call, and each one's offset and bytes.
  Dims layout() const;

  void write_parameters(const ForeignArrays& values) const;
  void write_inputs(int64_t call, const ForeignArrays& values) const;
  /// Sets every byte of the first calls' outputs and guards.
  void fill_outputs(int64_t calls, std::byte value) const;
  /// An output next to which that value has been overwritten.
  std::optional<size_t> overrun_output(int64_t calls, std::byte value) const;
  ForeignArrays outputs(int64_t call) const;

 private:
  struct Region {
    std::vector<Port> ports;
    Dims offsets;  ///< Within one call's part.
    int64_t stride = 0;
    int64_t start = 0;

    explicit Region(std::vector<Port> all);
  };

  std::byte* place(const Region& region, int64_t call, size_t port) const;

  Region inputs_;
  Region parameters_;
  Region outputs_;
  int64_t capacity_ = 1;
  int64_t bytes_ = 0;
  std::byte* memory_ = nullptr;
};

}  // namespace sunward
