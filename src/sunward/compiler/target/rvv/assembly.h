#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

// RISC-V assembly as clang prints it, decoded as far as following its branches takes.

namespace sunward::rvv {

/// What vsetvli chooses.
struct VectorType {
  int element_bits = 32;
  int lmul_eighths = 8;

  bool operator==(const VectorType&) const = default;
};

struct Instruction {
  enum class Kind : uint8_t {
    other,        ///< It changes no integer register, and nothing that one is loaded from.
    compute,      ///< rd = function(rs1, rs2 + immediate)
    from_data,    ///< rd = something from a float or a vector
    load,         ///< rd = function(the `bytes` at rs1 + immediate)
    store,        ///< the `bytes` at rs1 + immediate = rs2
    branch,       ///< to `target` if function(rs1, rs2)
    jump,         ///< to `target`
    call,         ///< of `target`, or of `symbol` in a library
    tail_call,    ///< the same, and then a return
    ret,          ///< to the caller
    set_length,   ///< rd = vl, for rs1 + immediate elements of `type`; rs1 < 0 asks for the most
    vector_bytes  ///< rd = VLEN / 8
  };

  Kind kind = Kind::other;
  int rd = 0;
  int rs1 = 0;
  int rs2 = 0;
  int bytes = 0;
  int64_t immediate = 0;
  int64_t (*function)(int64_t, int64_t) = nullptr;
  int target = -1;  ///< A place in Assembly::instructions.
  VectorType type;
  std::string symbol;
  std::string text;  ///< Without labels, so that it assembles alone.
};

struct Assembly {
  /// Where code finds `constants`, 8 bytes apart.
  static constexpr int64_t kConstantsAddress = int64_t{1} << 20;

  std::vector<Instruction> instructions;
  std::map<std::string, int, std::less<>> labels;
  std::vector<int64_t> constants;
};

/// Throws Error for an integer instruction that it does not know.
Assembly parse_assembly(std::string_view text);

}  // namespace sunward::rvv
