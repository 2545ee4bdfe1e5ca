#include "sunward/compiler/target/rvv/integer_instructions.h"

#include <algorithm>
#include <map>
#include <string>

namespace sunward::rvv {
namespace {

using Table = std::map<std::string_view, IntegerFunction>;

uint64_t as_u64(int64_t a) { return static_cast<uint64_t>(a); }
uint64_t as_u32(int64_t a) { return static_cast<uint32_t>(a); }
int64_t as_i32(uint64_t a) { return static_cast<int32_t>(a); }

// Division never traps.

template <class T>
T divided(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? static_cast<T>(-as_u64(a)) : a / b;
}

template <class T>
T left_over(T a, T b) {
  return static_cast<T>(as_u64(a) - (as_u64(divided(a, b)) * as_u64(b)));
}

#define SUNWARD_MEANS(formula) \
  [](int64_t a, [[maybe_unused]] int64_t b) { return static_cast<int64_t>(formula); }

const Table& arithmetic() {
  static const Table kTable{
      {"add", SUNWARD_MEANS(as_u64(a) + b)},
      {"sub", SUNWARD_MEANS(as_u64(a) - b)},
      {"mul", SUNWARD_MEANS(as_u64(a) * b)},
      {"mulh", SUNWARD_MEANS(static_cast<__int128>(a) * b >> 64)},
      {"mulhsu", SUNWARD_MEANS(static_cast<__int128>(a) * as_u64(b) >> 64)},
      {"mulhu", SUNWARD_MEANS(static_cast<unsigned __int128>(as_u64(a)) * as_u64(b) >> 64)},
      {"div", SUNWARD_MEANS(divided(a, b))},
      {"divu", SUNWARD_MEANS(divided(as_u64(a), as_u64(b)))},
      {"rem", SUNWARD_MEANS(left_over(a, b))},
      {"remu", SUNWARD_MEANS(left_over(as_u64(a), as_u64(b)))},
      {"and", SUNWARD_MEANS((a & b))},
      {"or", SUNWARD_MEANS(a | b)},
      {"xor", SUNWARD_MEANS(a ^ b)},
      {"sll", SUNWARD_MEANS(as_u64(a) << (b & 63))},
      {"srl", SUNWARD_MEANS(as_u64(a) >> (b & 63))},
      {"sra", SUNWARD_MEANS(a >> (b & 63))},
      {"slt", SUNWARD_MEANS(a < b)},
      {"sltu", SUNWARD_MEANS(as_u64(a) < as_u64(b))},

      {"addw", SUNWARD_MEANS(as_i32(as_u64(a) + b))},
      {"subw", SUNWARD_MEANS(as_i32(as_u64(a) - b))},
      {"mulw", SUNWARD_MEANS(as_i32(as_u64(a) * b))},
      {"divw", SUNWARD_MEANS(as_i32(divided(as_i32(a), as_i32(b))))},
      {"divuw", SUNWARD_MEANS(as_i32(divided(as_u32(a), as_u32(b))))},
      {"remw", SUNWARD_MEANS(as_i32(left_over(as_i32(a), as_i32(b))))},
      {"remuw", SUNWARD_MEANS(as_i32(left_over(as_u32(a), as_u32(b))))},
      {"sllw", SUNWARD_MEANS(as_i32(as_u64(a) << (b & 31)))},
      {"srlw", SUNWARD_MEANS(as_i32(as_u32(a) >> (b & 31)))},
      {"sraw", SUNWARD_MEANS(as_i32(a) >> (b & 31))},

      {"mv", SUNWARD_MEANS(a)},
      {"li", SUNWARD_MEANS(a + b)},
      {"lui", SUNWARD_MEANS(as_i32(as_u64(a + b) << 12))},
      {"neg", SUNWARD_MEANS(-as_u64(a))},
      {"negw", SUNWARD_MEANS(as_i32(-as_u64(a)))},
      {"not", SUNWARD_MEANS(~a)},
      {"seqz", SUNWARD_MEANS(a == 0)},
      {"snez", SUNWARD_MEANS(a != 0)},
      {"sltz", SUNWARD_MEANS(a < 0)},
      {"sgtz", SUNWARD_MEANS(a > 0)},
      {"sext.b", SUNWARD_MEANS(static_cast<int8_t>(a))},
      {"sext.h", SUNWARD_MEANS(static_cast<int16_t>(a))},
      {"sext.w", SUNWARD_MEANS(as_i32(a))},
      {"zext.b", SUNWARD_MEANS(a & 0xff)},
      {"zext.h", SUNWARD_MEANS(a & 0xffff)},
      {"zext.w", SUNWARD_MEANS(as_u32(a))},

      {"sh1add", SUNWARD_MEANS((as_u64(a) << 1) + b)},
      {"sh2add", SUNWARD_MEANS((as_u64(a) << 2) + b)},
      {"sh3add", SUNWARD_MEANS((as_u64(a) << 3) + b)},
      {"add.uw", SUNWARD_MEANS(as_u32(a) + b)},
      {"sh1add.uw", SUNWARD_MEANS((as_u32(a) << 1) + b)},
      {"sh2add.uw", SUNWARD_MEANS((as_u32(a) << 2) + b)},
      {"sh3add.uw", SUNWARD_MEANS((as_u32(a) << 3) + b)},
      {"slli.uw", SUNWARD_MEANS(as_u32(a) << (b & 63))},
      {"andn", SUNWARD_MEANS(a & ~b)},
      {"orn", SUNWARD_MEANS(a | ~b)},
      {"xnor", SUNWARD_MEANS(~(a ^ b))},
      {"min", SUNWARD_MEANS(std::min(a, b))},
      {"max", SUNWARD_MEANS(std::max(a, b))},
      {"minu", SUNWARD_MEANS(std::min(as_u64(a), as_u64(b)))},
      {"maxu", SUNWARD_MEANS(std::max(as_u64(a), as_u64(b)))},
      {"bset", SUNWARD_MEANS(a | as_u64(1) << (b & 63))},
      {"bclr", SUNWARD_MEANS(a & ~(as_u64(1) << (b & 63)))},
      {"binv", SUNWARD_MEANS(a ^ as_u64(1) << (b & 63))},
      {"bext", SUNWARD_MEANS(a >> (b & 63) & 1)},
      {"czero.eqz", SUNWARD_MEANS(b == 0 ? 0 : a)},
      {"czero.nez", SUNWARD_MEANS(b != 0 ? 0 : a)}};
  return kTable;
}

const Table& comparisons() {
  static const Table kTable{{"beq", SUNWARD_MEANS(a == b)},
                            {"bne", SUNWARD_MEANS(a != b)},
                            {"blt", SUNWARD_MEANS(a < b)},
                            {"bge", SUNWARD_MEANS(a >= b)},
                            {"bgt", SUNWARD_MEANS(a > b)},
                            {"ble", SUNWARD_MEANS(a <= b)},
                            {"bltu", SUNWARD_MEANS(as_u64(a) < as_u64(b))},
                            {"bgeu", SUNWARD_MEANS(as_u64(a) >= as_u64(b))}};
  return kTable;
}

#undef SUNWARD_MEANS

IntegerFunction find_in(const Table& table, std::string_view name) {
  const auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

}  // namespace

IntegerFunction find_arithmetic(std::string_view mnemonic) {
  if (const IntegerFunction own = find_in(arithmetic(), mnemonic)) return own;
  // The form with an immediate has an "i" in its name: addi, slliw, sltiu.
  std::string with_register(mnemonic);
  const size_t letter = with_register.rfind('i');
  if (letter == std::string::npos) return nullptr;
  return find_in(arithmetic(), with_register.erase(letter, 1));
}

IntegerFunction find_comparison(std::string_view mnemonic) {
  if (mnemonic.ends_with('z')) mnemonic.remove_suffix(1);
  return find_in(comparisons(), mnemonic);
}

IntegerFunction find_extension(std::string_view load_mnemonic) {
  static const std::map<std::string_view, std::string_view> kLoads{
      {"ld", "mv"},      {"lw", "sext.w"}, {"lwu", "zext.w"}, {"lh", "sext.h"},
      {"lhu", "zext.h"}, {"lb", "sext.b"}, {"lbu", "zext.b"}};
  const auto found = kLoads.find(load_mnemonic);
  return found == kLoads.end() ? nullptr : find_arithmetic(found->second);
}

}  // namespace sunward::rvv
