#pragma once

#include "sunward/systems/tables/cuda/keys.h"

namespace sunward::tables::gpu {

/// A table with a slot for each distinct key, whose payload starts as zeros. Packed keys index it
/// directly if they are dense enough. Otherwise it is a hash table, of the packed keys or, if they
/// are too wide for that, of rows that have them.
class Slots {
 public:
  struct Needs {
    int64_t payload_bytes;
    int64_t cheap_bytes;  ///< A direct table of this size is worth having however empty it is.
    std::string_view variant;
  };

  /// Measures the keys, and reports what it chooses.
  Slots(Context& context, const Rows& rows, Terms keys, const Needs& needs);

  int64_t count() const { return count_; }
  bool is_hashed() const { return is_hashed_; }
  /// In place of the estimate that it was chosen by, before it is filled.
  void set_payload_bytes(int64_t bytes) { stride_ = bytes + (is_hashed_ ? 8 : 0); }
  /// Calls `enter` with each row's slot, which evaluating claims. If the table turns out too small,
  /// it starts again with a larger one. Gives the bits of Status.
  unsigned fill(const std::function<void(const TermPtr& slot)>& enter);
  /// Whether a row's slot is in this part of the table, or its search starts there.
  TermPtr is_in_part(int64_t part, int64_t parts) const;
  /// The slot of the filled rows' own keys.
  TermPtr own_slot() const { return find(keys_); }
  /// Null if the keys can have no slot. A direct table may also give one that nobody claimed.
  TermPtr find(const Terms& keys) const;

  std::byte* first_payload() const { return table_.get() + (is_hashed_ ? 8 : 0); }
  int64_t stride() const { return stride_; }
  /// The address of a part of the slot's payload.
  TermPtr address(const TermPtr& slot, int64_t offset = 0) const;

  // These have a row for each slot.
  bool can_unpack_keys() const;
  Terms unpacked_keys() const;
  /// For a hash table.
  TermPtr is_claimed() const;

 private:
  void choose(const KeyStatistics& statistics, const Needs& needs);
  /// Hashing, and what the search compares with.
  Term search(const Terms& keys, bool claims) const;
  TermPtr entry() const;

  Context& context_;
  Rows rows_;
  Terms keys_;
  std::optional<Packing> packing_;
  bool is_hashed_ = false;
  int64_t count_ = 1;
  int64_t stride_;
  Memory table_;
};

}  // namespace sunward::tables::gpu
