// A term is a value for each row, which is computed only within the kernel that reads it. So
// expressions, lookups and gathers are fused with whatever comes after them.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "sunward/systems/tables/cuda/device.h"
#include "sunward/systems/tables/data/type.h"

namespace sunward::tables::gpu {

/// Of a value on the GPU, where a boolean has a byte and a decimal has 64 bits.
int bytes_of(TypeId id);
/// The type's name in a kernel.
std::string_view spelling_of(TypeId id);

/// Values on the GPU. A null's is arbitrary, but safe to read.
struct Stored {
  Memory values;
  Memory valid;  ///< A byte for each row, or none if there are no nulls.
};

/// A number or an address. It is an argument of the launch, so a new one needs no new kernel.
struct Constant {
  template <std::integral T>
  Constant(T number) : word(static_cast<uint64_t>(number)) {}
  Constant(Memory memory) : word(reinterpret_cast<uint64_t>(memory.get())), owner(memory) {}

  uint64_t word;
  Memory owner;
};

struct Term;
using TermPtr = std::shared_ptr<const Term>;
using Terms = std::vector<TermPtr>;

/// Its texts are CUDA C++ over the functions of kernels/, with these signs:
///
///     $0, ?0   the value of argument 0, and whether it is not null
///     #0       constant 0, as a u64
///     $r       the row's number
///     $n       whether this term is not null, which `value` may clear
///     $s       this term's bits of Status, which count only if the row is kept and not null
///     keeps    false if the row is dropped, and then all side effects must be left out
struct Term {
  enum class Kind : uint8_t {
    plain,
    column,
    at,      ///< Argument 0 in the row that argument 1 names.
    choice,  ///< Only the branch that is taken can fail.
  };

  bool is_column() const { return kind == Kind::column; }
  /// For a column. One of the host's is sent when it is first needed.
  const Stored& stored() const;

  TypeId id;
  std::string value;
  Terms arguments;
  std::vector<Constant> constants;
  std::string valid;  ///< If it is empty, the term is null where any argument is.
  Kind kind = Kind::plain;
  bool is_nullable = false;
  bool may_fail = false;
  int size = 1;  ///< Of its tree, up to a limit.
  mutable std::optional<Stored> column;
  std::function<Stored()> send;
};

/// Works out whether it is nullable, may fail, and its size.
TermPtr term(Term draft);
inline TermPtr term(TypeId id, std::string value, Terms arguments = {},
                    std::vector<Constant> constants = {}, std::string valid = "") {
  return term({id, std::move(value), std::move(arguments), std::move(constants), std::move(valid)});
}

TermPtr column_term(TypeId id, Stored stored);
TermPtr null_term(TypeId id);
TermPtr row_number();
TermPtr is_valid(const TermPtr& value);
/// As C++ converts it.
TermPtr converted(const TermPtr& value, TypeId id);
/// The narrowest that can number so many rows.
TypeId row_type(int64_t extent);

/// Each term in the row that `row` names, or null where that is. They have `extent` rows.
Terms gathered(const Terms& terms, int64_t extent, const TermPtr& row);

}  // namespace sunward::tables::gpu
