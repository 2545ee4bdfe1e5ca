// Arithmetic, comparisons and conversions to numbers.

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cmath>

#include "sunward/systems/agent/language/fault.h"
#include "sunward/systems/agent/language/functions.h"
#include "sunward/systems/agent/language/text.h"

namespace sunward::agent {
namespace {

Value narrowed_integer(__int128 exact) {
  if (exact < INT64_MIN || exact > INT64_MAX) throw PlanFault("an int does not fit in 64 bits");
  return static_cast<int64_t>(exact);
}

Value whole_part(double real) {
  constexpr double kFarPastInt64 = 1e30;
  return narrowed_integer(static_cast<__int128>(std::clamp(real, -kFarPastInt64, kFarPastInt64)));
}

void expect_numbers(Arguments in, std::string_view mark) {
  if (!in[0].is_number() || !in[1].is_number())
    throw TypeFault("{} cannot take {} and {}", mark, name_of(in[0].kind()), name_of(in[1].kind()));
}

template <class Operation>
Value arithmetic(Arguments in, std::string_view mark, Operation operation) {
  expect_numbers(in, mark);
  if (!in[0].is_whole() || !in[1].is_whole()) return operation(in[0].real(), in[1].real());
  return narrowed_integer(operation(__int128{in[0].integer()}, __int128{in[1].integer()}));
}

Value plus(Arguments in) {
  if (in[0].is(Kind::text) && in[1].is(Kind::text)) return in[0].text() + in[1].text();
  if (!in[0].is(Kind::list) || !in[1].is(Kind::list)) return arithmetic(in, "+", std::plus());
  for (const Value& item : in[1].items()) in[0].append(item);
  return std::move(in[0]);
}

Value times(Arguments in) {
  if (in[0].is_whole() && (in[1].is(Kind::text) || in[1].is(Kind::list))) std::swap(in[0], in[1]);
  if (!in[1].is_whole() || !(in[0].is(Kind::text) || in[0].is(Kind::list)))
    return arithmetic(in, "*", std::multiplies());
  const int64_t count = in[0].is_true() ? in[1].integer() : 0;
  check_weight(static_cast<double>(in[0].weight()) * static_cast<double>(count));
  std::string text;
  Value::List items;
  for (int64_t i = 0; i < count; ++i) {
    if (in[0].is(Kind::text)) {
      text += in[0].text();
    } else {
      items.insert(items.end(), in[0].items().begin(), in[0].items().end());
    }
  }
  return in[0].is(Kind::text) ? Value(text) : Value::list(std::move(items));
}

void expect_divisor(Arguments in, std::string_view mark) {
  expect_numbers(in, mark);
  if (!in[1].is_true()) throw PlanFault("this divides by zero");
}

/// The quotient rounds down, so the remainder has the divisor's sign.
std::pair<Value, Value> floored_division(Arguments in, std::string_view mark) {
  expect_divisor(in, mark);
  if (in[0].is_whole() && in[1].is_whole()) {
    const __int128 top = in[0].integer();
    const __int128 bottom = in[1].integer();
    const __int128 rest = ((top % bottom) + bottom) % bottom;
    return {narrowed_integer((top - rest) / bottom), narrowed_integer(rest)};
  }
  const double top = in[0].real();
  const double bottom = in[1].real();
  double rest = std::fmod(top, bottom);
  if (rest != 0 && (rest < 0) != (bottom < 0)) rest += bottom;
  const double quotient = std::round((top - rest) / bottom);
  return {std::copysign(quotient, top / bottom), std::copysign(rest, bottom)};
}

Value power(Arguments in) {
  expect_numbers(in, "**");
  const double estimate = std::pow(in[0].real(), in[1].real());
  if (!in[0].is_whole() || !in[1].is_whole()) return estimate;
  if (in[1].integer() < 0) throw PlanFault("a negative power needs a float as its base");
  if (std::abs(in[0].real()) <= 1) return whole_part(estimate);
  Value product = 1;
  for (int64_t i = 0; i < in[1].integer(); ++i)
    product = narrowed_integer(__int128{product.integer()} * in[0].integer());
  return product;
}

Value negative(Arguments in) {
  return in[0].is_whole() ? narrowed_integer(-__int128{in[0].integer()}) : Value(-in[0].real());
}

Value positive(Arguments in) {
  return in[0].is_whole() ? Value(in[0].integer()) : Value(in[0].real());
}

Value rounded(Arguments in) {
  if (in.size() == 1)
    return in[0].is_whole() ? positive(in) : whole_part(std::nearbyint(in[0].real()));
  const double real = in[0].real();
  constexpr int64_t kMostDigits = 400;
  if (in[1].integer() < 0) throw PlanFault("round takes no negative number of digits");
  if (in[0].is_whole()) return positive(in);
  // Through decimal text, so that the exact value decides a tie.
  const std::string digits = fmt::format("{:.{}f}", real, std::min(in[1].integer(), kMostDigits));
  double nearest = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), nearest);
  return nearest;
}

template <class Number>
Value parsed_number(const Value& text, std::string_view pattern, std::string_view wanted) {
  const std::vector<Span> match = first_match(pattern, text.text());
  Number number{};
  if (!match.empty()) {
    const char* first = text.text().data();
    if (std::from_chars(first + match[1].begin, first + match[1].end, number).ec == std::errc())
      return number;
  }
  throw PlanFault("{} is no {}", shown(text), wanted);
}

Value to_integer(Arguments in) {
  if (in[0].is(Kind::text))
    return parsed_number<int64_t>(in[0], R"(^\s*(?:\+(?!-))?(-?\d+)\s*$)", "int");
  return in[0].is_whole() ? positive(in) : whole_part(in[0].real());
}

Value to_real(Arguments in) {
  if (!in[0].is(Kind::text)) return in[0].real();
  return parsed_number<double>(
      in[0], R"(^\s*(?:\+(?!-))?(-?inf|-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*$)", "float");
}

Value total(Arguments in) {
  std::array<Value, 2> pair{in.size() > 1 ? in[1] : Value(0)};
  const Value terms = sequence_of(in[0]);
  for (const Value& term : terms.items()) {
    pair[1] = term;
    pair[0] = arithmetic(pair, "sum", std::plus());
  }
  return pair[0];
}

constexpr auto kNumberFunctions = std::to_array<Function>({
    {"+", 2, 2, plus},
    {"-", 2, 2, [](Arguments in) { return arithmetic(in, "-", std::minus()); }},
    {"*", 2, 2, times},
    {"/", 2, 2,
     [](Arguments in) -> Value {
       expect_divisor(in, "/");
       return in[0].real() / in[1].real();
     }},
    {"//", 2, 2, [](Arguments in) { return floored_division(in, "//").first; }},
    {"%", 2, 2, [](Arguments in) { return floored_division(in, "%").second; }},
    {"**", 2, 2, power},
    {"-x", 1, 1, negative},
    {"+x", 1, 1, positive},
    {"not", 1, 1, [](Arguments in) -> Value { return !in[0].is_true(); }},
    {"==", 2, 2, [](Arguments in) -> Value { return in[0] == in[1]; }},
    {"is", 2, 2, [](Arguments in) -> Value { return same(in[0], in[1]); }},
    {"<", 2, 2, [](Arguments in) -> Value { return is_less(in[0], in[1]); }},
    {"abs", 1, 1,
     [](Arguments in) { return std::signbit(in[0].real()) ? negative(in) : positive(in); }},
    {"round", 1, 2, rounded},
    {"int", 1, 1, to_integer},
    {"float", 1, 1, to_real},
    {"bool", 1, 1, [](Arguments in) -> Value { return in[0].is_true(); }},
    {"sum", 1, 2, total},
});

}  // namespace

std::span<const Function> number_functions() { return kNumberFunctions; }

}  // namespace sunward::agent
