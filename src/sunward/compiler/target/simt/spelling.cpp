#include "sunward/compiler/target/simt/spelling.h"

#include <fmt/format.h>

#include <cmath>
#include <map>

namespace sunward::simt {
namespace {

using Names = std::vector<std::string>;

std::string minifloat_call(std::string_view way, DType type, const std::string& value) {
  const FloatFormat format = format_of(type);
  return fmt::format("{}_minifloat({}, {}, {}, {}, {}, {})", way, value, format.bits,
                     format.fraction_bits, format.bias, static_cast<int>(format.specials),
                     format.largest_code());
}

/// Truncates and saturates. NaN gives 0.
std::string real_to_integer(DType from, DType to, const std::string& value) {
  const auto limit = [&](double side) { return convert({.real = side}, DType::f64, to); };
  const auto as_real = [&](double side) {
    return literal(from, convert(limit(side), to, DType::f64));
  };
  return fmt::format("{0} != {0} ? 0 : {0} >= {1} ? {2} : {0} <= {3} ? {4} : ({5}){0}", value,
                     as_real(INFINITY), literal(to, limit(INFINITY)), as_real(-INFINITY),
                     literal(to, limit(-INFINITY)), scalar_type(to));
}

std::string cast_formula(DType from, DType to, const std::string& value) {
  if (is_float(from) && is_integer(to)) return real_to_integer(from, to, value);
  if (to == DType::boolean) return value + " != 0";
  const std::string converted = fmt::format("({}){}", scalar_type(to), value);
  return cpu::is_stored_as_is(to) ? converted : from_memory(to, to_memory(to, converted));
}

std::optional<std::string_view> infix_of(Op op) {
  static const std::map<Op, std::string_view> symbols{
      {Op::add, "+"},     {Op::sub, "-"},    {Op::mul, "*"},
      {Op::equal, "=="},  {Op::less, "<"},   {Op::less_equal, "<="},
      {Op::bit_and, "&"}, {Op::bit_or, "|"}, {Op::bit_xor, "^"}};
  const auto found = symbols.find(op);
  return found == symbols.end() ? std::nullopt : std::optional(found->second);
}

std::string real_formula(const Dialect& dialect, Op op, DType type, const Names& operands) {
  static const std::map<Op, std::string_view> renamed{
      {Op::abs, "fabs"}, {Op::round, "rint"}, {Op::rem, "fmod"}};
  if (const auto symbol = op == Op::div ? "/" : infix_of(op))
    return fmt::format("{} {} {}", operands[0], *symbol, operands[1]);
  if (op == Op::neg) return "-" + operands[0];
  const std::string_view name = renamed.contains(op) ? renamed.at(op) : info(op).name;
  const bool is_extreme = op == Op::min || op == Op::max;
  return fmt::format("{}({})",
                     is_extreme ? fmt::format("{}_{}", name, type == DType::f64 ? "real" : "f32")
                                : dialect.math(name, type),
                     fmt::join(operands, ", "));
}

/// Unsigned arithmetic wraps, where signed overflow would be undefined.
std::string integer_formula(Op op, DType type, const Names& operands) {
  const std::string& a = operands.front();
  const std::string& b = operands.back();
  const std::string name = scalar_type(type);
  const std::string wraps = size_of(type) == 8 ? "(u64)" : "(u32)";
  switch (op) {
    case Op::add:
    case Op::sub:
    case Op::mul: return fmt::format("({0})({1}{2} {3} {1}{4})", name, wraps, a, *infix_of(op), b);
    case Op::neg: return fmt::format("({})(0 - {}{})", name, wraps, a);
    case Op::abs:
      return fmt::format("{0} < 0 ? {1} : {0}", a, integer_formula(Op::neg, type, operands));
    case Op::min: return fmt::format("{0} < {1} ? {0} : {1}", a, b);
    case Op::max: return fmt::format("{0} > {1} ? {0} : {1}", a, b);
    case Op::bit_not: return (type == DType::boolean ? "!" : "~") + a;
    default: break;
  }
  if (const auto symbol = infix_of(op)) return fmt::format("{} {} {}", a, *symbol, b);
  return fmt::format("({}){}_{}({}, {})", name, is_signed_integer(type) ? "signed" : "unsigned",
                     info(op).name, a, b);
}

}  // namespace

std::string literal(DType type, Scalar value) {
  if (!is_float(type)) {
    const bool is_small = value.integer >= 0 && value.integer <= INT32_MAX;
    return is_small ? fmt::format("({}){}", scalar_type(type), value.integer)
                    : fmt::format("({}){:#x}UL", scalar_type(type),
                                  static_cast<uint64_t>(value.integer));
  }
  const bool is_double = type == DType::f64;
  const double real = is_double ? value.real : static_cast<float>(value.real);
  std::string text =
      is_double ? fmt::format("{:#.17g}", std::abs(real)) : fmt::format("{:#.9g}f", std::abs(real));
  if (!std::isfinite(real))
    text = fmt::format("{}F32_{}", is_double ? "(f64)" : "", std::isnan(real) ? "NAN" : "INFINITY");
  return std::signbit(real) ? "(-" + text + ")" : text;
}

std::string from_memory(DType type, const std::string& stored) {
  if (type == DType::boolean) return fmt::format("({} != 0)", stored);
  if (is_short_float(type)) {
    return size_of(type) == 2 ? fmt::format("from_{}({})", name_of(type), stored)
                              : minifloat_call("from", type, stored);
  }
  if (bits_of(type) >= 8) return stored;
  return fmt::format("(({0})(({1}) << {2}) >> {2})", scalar_type(type), stored, 8 - bits_of(type));
}

std::string to_memory(DType type, const std::string& value) {
  if (type == DType::boolean) return fmt::format("(u8)({})", value);
  if (is_short_float(type)) {
    return size_of(type) == 2 ? fmt::format("to_{}({})", name_of(type), value)
                              : minifloat_call("to", type, value);
  }
  return bits_of(type) >= 8 ? value
                            : fmt::format("(u8)(({}) & {})", value, (1 << bits_of(type)) - 1);
}

std::string formula(const Dialect& dialect, const ExprNode& node, const Names& operands) {
  const DType type = node.operands[0].type();
  if (node.kind == ExprNode::Kind::cast) return cast_formula(type, node.type, operands[0]);
  if (node.kind == ExprNode::Kind::select)
    return fmt::format("{} ? {} : {}", operands[0], operands[1], operands[2]);
  return is_float(type) ? real_formula(dialect, node.op, type, operands)
                        : integer_formula(node.op, type, operands);
}

}  // namespace sunward::simt
