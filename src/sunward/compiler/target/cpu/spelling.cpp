#include "sunward/compiler/target/cpu/spelling.h"

#include <fmt/format.h>

#include <cmath>
#include <map>

namespace sunward::cpu {
namespace {

using Kind = ExprNode::Kind;
using Names = std::vector<std::string>;

/// Needs converting between memory and registers.
bool is_encoded(DType type) { return is_short_float(type) || bits_of(type) < 8; }

/// The prelude's function that converts it, after "from_" or "to_".
std::string codec_of(DType type) {
  if (size_of(type) == 2) return std::string(name_of(type));
  if (!is_float(type)) return fmt::format("nibble<{}, {}>", scalar_type(type), bits_of(type));
  const FloatFormat format = format_of(type);
  return fmt::format("minifloat<{}, {}, {}, Specials({}), {}>", format.bits, format.fraction_bits,
                     format.bias, static_cast<int>(format.specials), format.largest_code());
}

bool is_single(DType type) { return is_float(type) && type != DType::f64; }

/// Whether each element of its vectors is widened to an i32.
bool is_narrow_integer(DType type) { return is_integer(type) && bits_of(type) < 32; }
bool lies_in_i32(DType type) { return is_narrow_integer(type) || type == DType::i32; }

std::string wrapped(DType type, const std::string& lanes) {
  if (!is_narrow_integer(type)) return lanes;
  return fmt::format("wrap<{}, {}>({})", scalar_type(type), bits_of(type), lanes);
}

/// Whether `wide` has all the values of the integers `type`.
bool holds(DType wide, DType type) {
  return bits_of(wide) > bits_of(type) && (is_signed_integer(wide) || !is_signed_integer(type));
}

/// What C++ writes the same way for scalars and for vectors.
std::optional<std::string> shared_formula(const ExprNode& node, const Names& operands) {
  static const std::map<Op, std::string_view> infix{
      {Op::add, "+"},     {Op::sub, "-"},    {Op::mul, "*"},
      {Op::equal, "=="},  {Op::less, "<"},   {Op::less_equal, "<="},
      {Op::bit_and, "&"}, {Op::bit_or, "|"}, {Op::bit_xor, "^"}};
  const std::string& a = operands.front();
  const std::string& b = operands.back();
  if (const auto found = infix.find(node.op); found != infix.end()) {
    return fmt::format("{} {} {}", a, found->second, b);
  }
  if (node.op == Op::neg) return "-" + a;
  if (node.op == Op::div && is_float(node.type)) return a + " / " + b;
  if (node.op != Op::min && node.op != Op::max) return std::nullopt;
  // Against a number, one comparison keeps a NaN too.
  const ExprNode& limit = *node.operands[1];
  if (limit.kind == Kind::constant && !(is_float(limit.type) && std::isnan(limit.value.real))) {
    return fmt::format("at_{}({}, {})", node.op == Op::min ? "most" : "least", a, b);
  }
  return fmt::format("op_{}({}, {})", info(node.op).name, a, b);
}

/// Whether the prelude has its own approximation of it.
bool is_approximated(const ExprNode& node) {
  return is_single(node.type) && node.op >= Op::exp && node.op <= Op::erfc;
}

std::string library_call(const ExprNode& node, const Names& operands) {
  static const std::map<Op, std::string_view> renamed{
      {Op::abs, "fabs"}, {Op::round, "nearbyint"}, {Op::rem, "fmod"}};
  const std::string_view name = info(node.op).name;
  const std::string arguments = fmt::to_string(fmt::join(operands, ", "));
  if (!is_float(node.type)) {
    return fmt::format("integer_{}<{}>({})", name, scalar_type(node.type), arguments);
  }
  if (is_approximated(node)) return fmt::format("on_scalar({}, {})", name, arguments);
  return fmt::format("__builtin_{}{}({})", renamed.contains(node.op) ? renamed.at(node.op) : name,
                     is_single(node.type) ? "f" : "", arguments);
}

std::string scalar_cast(DType from, DType to, const std::string& value) {
  if (is_float(from) && is_integer(to)) {
    return fmt::format("to_integer<{}, {}>({})", scalar_type(to), bits_of(to), value);
  }
  if (is_encoded(to)) return from_memory(to, to_memory(to, value));
  return fmt::format("{}({})", scalar_type(to), value);
}

std::string converted(const std::string& vector, const std::string& type) {
  return fmt::format("__builtin_convertvector({}, {})", vector, type);
}

std::optional<std::string> vector_cast(DType from, DType to, const std::string& value) {
  if (is_single(from) && (to == DType::bf16 || to == DType::f16))
    return fmt::format("round_to_{}({})", name_of(to), value);
  if (is_single(from) && lies_in_i32(to))
    return fmt::format("to_integers<{}, {}>({})", scalar_type(to), bits_of(to), value);
  if (is_short_float(to) || (is_float(from) && is_integer(to))) return std::nullopt;
  if (to == DType::boolean) return converted(value + " != 0", "i32x");
  if (from == DType::boolean) return converted("-" + value, vector_type(to));
  const std::string lanes = converted(value, vector_type(to));
  return is_integer(from) && holds(to, from) ? lanes : wrapped(to, lanes);
}

std::optional<std::string> vector_operation(const ExprNode& node, const Names& operands) {
  const DType type = node.operands[0].type();
  const bool bitwise = node.op >= Op::bit_and && node.op <= Op::bit_xor;
  if (node.op == Op::bit_not) return wrapped(type, "~" + operands[0]);
  if (type == DType::boolean && !bitwise) return std::nullopt;
  if (const auto shared = shared_formula(node, operands)) {
    if (is_comparison(node.op)) return is_single(type) ? shared : converted(*shared, "i32x");
    return bitwise || node.op == Op::min || node.op == Op::max ? shared : wrapped(type, *shared);
  }
  const std::string call =
      fmt::format("vector_{}({})", info(node.op).name, fmt::join(operands, ", "));
  if (is_approximated(node) || (node.op >= Op::abs && node.op <= Op::round && is_single(type)))
    return call;
  if (node.op == Op::shift_right && lies_in_i32(type)) return call;
  if (node.op == Op::shift_left && lies_in_i32(type)) return wrapped(type, call);
  return std::nullopt;
}

}  // namespace

std::string scalar_type(DType type) {
  if (is_single(type)) return "f32";
  if (bits_of(type) < 8) return is_signed_integer(type) ? "i8" : "u8";
  return std::string(name_of(type));
}

std::string vector_type(DType type) {
  return type == DType::boolean || is_narrow_integer(type) ? "i32x" : scalar_type(type) + "x";
}

std::string memory_type(DType type) {
  if (is_encoded(type)) return size_of(type) == 2 ? "u16" : "u8";
  return type == DType::boolean ? "u8" : scalar_type(type);
}

bool is_stored_as_is(DType type) { return size_of(type) >= 4; }

std::optional<std::string> narrow_load(DType type, const std::string& from,
                                       const std::string& count) {
  if (type == DType::f16) return fmt::format("load_f16({}, {})", from, count);
  const std::string bits = fmt::format("load_narrow({}, {})", from, count);
  if (type == DType::bf16) return "from_bf16(" + bits + ")";
  if (type == DType::boolean) return "(" + bits + " != 0)";
  if (!is_narrow_integer(type)) return std::nullopt;
  return is_encoded(type) ? wrapped(type, bits) : bits;
}

std::optional<std::string> narrow_store(DType type, const std::string& to, const std::string& value,
                                        const std::string& count) {
  if (type == DType::f16) return fmt::format("store_f16({}, {}, {});", to, value, count);
  std::string bits = value;
  if (type == DType::bf16) {
    bits = "bits_of_bf16(" + value + ")";
  } else if (type == DType::boolean || (is_narrow_integer(type) && is_encoded(type))) {
    bits += fmt::format(" & {}", type == DType::boolean ? 1 : (1 << bits_of(type)) - 1);
  } else if (!is_narrow_integer(type)) {
    return std::nullopt;
  }
  return fmt::format("store_narrow({}, {}, {});", to, bits, count);
}

std::string literal(DType type, Scalar value) {
  const std::string name = scalar_type(type);
  if (!is_float(type)) {
    const bool plain = value.integer >= 0;
    return plain ? fmt::format("{}({})", name, value.integer)
                 : fmt::format("{}({:#x})", name, static_cast<uint64_t>(value.integer));
  }
  const double real = is_single(type) ? static_cast<float>(value.real) : value.real;
  if (std::isnan(real)) return name + "(__builtin_nan(\"\"))";
  if (std::isinf(real)) return fmt::format("{}({}__builtin_inf())", name, real < 0 ? "-" : "");
  return fmt::format("{}({:#.{}g})", name, real, is_single(type) ? 9 : 17);
}

std::string from_memory(DType type, const std::string& stored) {
  if (is_encoded(type)) return fmt::format("from_{}({})", codec_of(type), stored);
  return type == DType::boolean ? from_lane(type, stored) : stored;
}

std::string to_memory(DType type, const std::string& value) {
  return is_encoded(type) ? fmt::format("to_{}({})", codec_of(type), value) : value;
}

std::string from_lane(DType type, const std::string& lane) {
  const bool is_widened = type == DType::boolean || is_narrow_integer(type);
  return is_widened ? fmt::format("{}({})", scalar_type(type), lane) : lane;
}

std::string to_lane(DType type, const std::string& value) {
  if (is_narrow_integer(type)) return fmt::format("i32({})", from_lane(type, value));
  return type == DType::boolean ? "-bool(" + value + ")" : value;
}

std::string scalar_formula(const ExprNode& node, const Names& operands) {
  if (node.kind == Kind::cast) return scalar_cast(node.operands[0].type(), node.type, operands[0]);
  if (node.kind == Kind::select) {
    return fmt::format("{} ? {} : {}", operands[0], operands[1], operands[2]);
  }
  if (node.op == Op::bit_not) return (node.type == DType::boolean ? "!" : "~") + operands[0];
  return shared_formula(node, operands).value_or(library_call(node, operands));
}

std::optional<std::string> vector_formula(const ExprNode& node, const Names& operands) {
  if (node.kind == Kind::cast) return vector_cast(node.operands[0].type(), node.type, operands[0]);
  if (node.kind != Kind::select) return vector_operation(node, operands);
  const std::string mask = size_of(node.type) == 8 ? converted(operands[0], "i64x") : operands[0];
  return fmt::format("{} ? {} : {}", mask, operands[1], operands[2]);
}

}  // namespace sunward::cpu
