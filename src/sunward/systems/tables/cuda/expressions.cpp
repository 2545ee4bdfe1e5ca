#include "sunward/systems/tables/cuda/expressions.h"

#include <cmath>

#include "sunward/systems/tables/expressions/kernels.h"

// The functions of expressions/, which has checked their types, with the same answers.

namespace sunward::tables::gpu {
namespace {

using enum TypeId;

/// A call, whose arguments are terms already.
struct Use {
  const Type& type() const { return expression.type; }
  const Type& type_of(size_t argument) const { return expression.arguments[argument]->type; }
  bool is(std::string_view function) const { return expression.function == function; }
  TermPtr gives(std::string value, std::vector<Constant> constants = {},
                std::string valid = "") const {
    return term(type().id, std::move(value), arguments, std::move(constants), std::move(valid));
  }

  Context& context;
  const Expression& expression;
  Terms arguments;
};

/// What the GPU's form of an exact type can hold.
std::pair<Wide, Wide> stored_range(const Type& type) {
  if (type.id != decimal) return {type.lowest(), type.highest()};
  return {std::max<Wide>(type.lowest(), INT64_MIN), std::min<Wide>(type.highest(), INT64_MAX)};
}

/// It is in the text, since dividing by a known number is far quicker.
std::string ten_to(int exponent) {
  if (exponent > 18) throw_too_wide();
  return "1" + std::string(std::max(exponent, 0), '0') + "LL";
}

TermPtr real_term(TypeId id, double value) {
  return term(id, "as_double(#0)", {}, {std::bit_cast<uint64_t>(value)});
}

TermPtr text_term(Context& context, std::string_view string) {
  Text sent = Text::of(string);
  context.send_strings({&sent, 1});
  return term(text, "Text{#0, #1}", {}, {sent.head, sent.tail});
}

TermPtr scalar_term(Context& context, TypeId id, const Scalar& value) {
  if (const auto* string = std::get_if<std::string>(&value)) return text_term(context, *string);
  if (const auto* real = std::get_if<double>(&value)) return real_term(id, *real);
  const Wide* exact = std::get_if<Wide>(&value);
  if (!exact) return null_term(id);
  if (id == decimal && *exact != static_cast<int64_t>(*exact)) throw_too_wide();
  return term(id, "#0", {}, {static_cast<uint64_t>(*exact)});
}

TermPtr scaled_up(const TermPtr& value, int digits) {
  if (digits <= 0) return as_signed(value);
  return term(int64, fmt::format("checked_product($0, {}, $s)", ten_to(digits)),
              {as_signed(value)});
}

TermPtr decimal_arithmetic(const Use& use) {
  const int left = use.type_of(0).scale, right = use.type_of(1).scale, own = use.type().scale;
  const Terms both{as_signed(use.arguments[0]), as_signed(use.arguments[1])};
  if (use.is("multiply"))
    return term(decimal, fmt::format("scaled_product($0, $1, {}, $s)", ten_to(left + right - own)),
                both);
  if (use.is("divide"))
    return term(decimal, fmt::format("scaled_product($0, {}, $1, $s)", ten_to(own - left + right)),
                both);
  return term(decimal,
              use.is("add") ? "checked_sum($0, $1, $s)"
                            : "checked_sum($0, checked_product($1, -1, $s), $s)",
              {scaled_up(both[0], own - left), scaled_up(both[1], own - right)});
}

TermPtr arithmetic(const Use& use, const char* sign) {
  if (use.type().id == decimal) return decimal_arithmetic(use);
  if (use.type().is_float()) return use.gives(fmt::format("$0 {} $1", sign));
  return use.gives(
      fmt::format("({0})$0 {1} ({0})$1", use.type().bits() > 32 ? "u64" : "u32", sign));
}

TermPtr division(const Use& use, const char*) {
  if (use.type().is_float()) return use.gives("fmod((f64)$0, (f64)$1)");
  const std::string quotient =
      fmt::format("quotient(({0})$0, ({0})$1, {1})", use.type().id == uint64 ? "u64" : "i64",
                  use.is("floor_divide") || use.is("modulo"));
  const bool gives_rest = use.is("modulo") || use.is("remainder");
  return use.gives(gives_rest ? "(u64)$0 - (u64)$1 * " + quotient : quotient, {},
                   "?0 && ?1 && $1 != 0");
}

TermPtr sign_change(const Use& use, const char*) {
  if (use.type().is_float()) return use.gives(use.is("abs") ? "fabs((f64)$0)" : "-$0");
  const std::string negated =
      use.type().id == decimal ? "checked_product($0, -1, $s)" : "(i64)(0 - (u64)$0)";
  return use.gives(use.is("abs") ? fmt::format("$0 < 0 ? {} : (i64)$0", negated) : negated);
}

TermPtr plain(const Use& use, const char* value) { return use.gives(value); }

TermPtr comparison(const Use& use, const char* value) {
  Terms both = use.arguments;
  const int finer = use.type_of(1).scale - use.type_of(0).scale;
  if (use.type_of(0).is_exact() && (finer != 0 || both[0]->id != both[1]->id))
    both = {scaled_up(both[0], finer), scaled_up(both[1], -finer)};
  if (use.type_of(0).is_float() && both[0]->id != both[1]->id)
    both = {converted(both[0], float64), converted(both[1], float64)};
  return term(boolean, value, both);
}

TermPtr within(const Use& use, const char*) {
  const auto [lowest, highest] = stored_range(use.type_of(0));
  const Wide low = std::max(lowest, constant<Wide>(use.expression, 0));
  const Wide high = std::min(highest, constant<Wide>(use.expression, 1));
  if (low > high) return use.gives("false");
  return use.gives("(u64)$0 - #0 <= #1",
                   {static_cast<uint64_t>(low), static_cast<uint64_t>(high - low)});
}

/// Sorts the members, of which there is at least one, and searches them.
template <class T, class Precedes>
TermPtr search(const Use& use, std::vector<T> members, const char* type, Precedes precedes) {
  std::ranges::sort(members, precedes);
  if constexpr (std::is_same_v<T, Text>) use.context.send_strings(members);
  return use.gives(
      fmt::format("keeps && is_among(({})$0, #1, [&](i64 i) {{ return {}(#0, i); }})", type,
                  std::is_same_v<T, Text> ? "load_text" : fmt::format("load<{}>", type)),
      {use.context.upload(members.data(), members.size() * sizeof(T)), members.size()});
}

TermPtr search_members(const Use& use, const std::vector<Scalar>& members) {
  const auto all = [&](auto convert) {
    std::vector<decltype(convert(members[0]))> values;
    for (const Scalar& member : members) values.push_back(convert(member));
    return values;
  };
  const Type& type = use.type_of(0);
  if (type.id == text)
    return search(use, all([](const Scalar& one) { return Text::of(std::get<std::string>(one)); }),
                  "Text", std::less());
  if (type.is_float())
    return search(use, all([](const Scalar& one) { return std::get<double>(one); }), "f64",
                  [](double a, double b) { return !std::isnan(a) && (std::isnan(b) || a < b); });
  const auto numbers =
      all([](const Scalar& one) { return static_cast<uint64_t>(std::get<Wide>(one)); });
  if (type.id == uint64) return search(use, numbers, "u64", std::less());
  return search(use, numbers, "i64", std::less<int64_t>());
}

TermPtr membership(const Use& use, const char*) {
  constexpr size_t kFewMembers = 8;
  const Type& type = use.type_of(0);
  std::vector<Scalar> members = use.expression.constants;
  if (type.is_exact())
    std::erase_if(members, [range = stored_range(type)](const Scalar& member) {
      return std::get<Wide>(member) < range.first || std::get<Wide>(member) > range.second;
    });
  if (members.size() > kFewMembers) return search_members(use, members);
  const TypeId id = type.is_float() ? float64 : type.id;
  Terms all{converted(use.arguments[0], id)};
  std::string value = "false";
  for (const Scalar& member : members) {
    value += fmt::format(" || same($0, ${})", all.size());
    all.push_back(scalar_term(use.context, id, member));
  }
  return term(boolean, value, all);
}

/// Kleene's logic: one known argument may settle the result.
TermPtr connective(const Use& use, const char* value) {
  if (!use.arguments[0]->is_nullable && !use.arguments[1]->is_nullable) return use.gives(value);
  return use.gives(
      value, {},
      fmt::format("(?0 && ?1) || (?0 && {0}$0) || (?1 && {0}$1)", use.is("or") ? "" : "!"));
}

TermPtr nullness(const Use& use, const char*) { return use.gives("!?0", {}, "true"); }

TermPtr choice(const Use& use, const char*) {
  const bool is_nullable = use.arguments[1]->is_nullable || use.arguments[2]->is_nullable;
  return term({use.type().id,
               "?0 && $0 ? $1 : $2",
               use.arguments,
               {},
               is_nullable ? "?0 && $0 ? ?1 : ?2" : "true",
               Term::Kind::choice});
}

/// Where the value does not fit, a strict cast fails and another gives null.
TermPtr if_it_fits(const Use& use, const TermPtr& value, const char* fits,
                   std::vector<Constant> constants) {
  return term(use.type().id,
              fmt::format("{} ? ({})$0 : ({}, 0)", fits, spelling_of(use.type().id),
                          use.is("cast") ? "$s |= kBadCast" : "$n = false"),
              {value}, std::move(constants));
}

TermPtr exact_to_exact_term(const Use& use) {
  const Type &from = use.type_of(0), &to = use.type();
  const auto [lowest, highest] = stored_range(to);
  TermPtr value = use.arguments[0];
  if (from.id == uint64 && to.is_integer())
    return if_it_fits(use, value, "$0 <= #0", {static_cast<uint64_t>(highest)});
  value = scaled_up(value, to.scale - from.scale);
  if (from.scale > to.scale)
    value = term(
        int64,
        fmt::format(fmt::runtime(to.is_integer() ? "$0 / {}" : "scaled_product($0, 1, {}, $s)"),
                    ten_to(from.scale - to.scale)),
        {value});
  if (from.scale == to.scale && to.lowest() <= from.lowest() && from.highest() <= to.highest())
    return converted(value, to.id);
  return if_it_fits(
      use, value, "$0 >= (i64)#0 && $0 <= (i64)#1",
      {static_cast<int64_t>(lowest), static_cast<int64_t>(std::min<Wide>(highest, INT64_MAX))});
}

TermPtr cast(const Use& use, const char*) {
  const Type &from = use.type_of(0), &to = use.type();
  const auto bits = [](Wide value) { return std::bit_cast<uint64_t>(static_cast<double>(value)); };
  if (to.id == text) throw Lack("casts to strings");
  if (from.id == decimal && to.is_float())
    return use.gives("(f64)$0 / as_double(#0)", {bits(power_of_ten(from.scale))});
  if (from.id == boolean || to.is_float()) return converted(use.arguments[0], to.id);
  if (from.is_exact()) return exact_to_exact_term(use);
  return if_it_fits(use, term(float64, "trunc((f64)$0)", use.arguments),
                    "$0 >= as_double(#0) && $0 < as_double(#1)",
                    {bits(to.lowest()), bits(to.highest() + 1)});
}

TermPtr part_of_date(const Use& use, const char* value) {
  // Polars' calendar has the years from -262143 to 262142.
  return use.gives(value, {}, "?0 && (i64)$0 >= -96465292 && (i64)$0 <= 95026236");
}

TermPtr pattern_match(const Use& use, const char*) {
  const std::string& written = constant<std::string>(use.expression, 0);
  std::string pattern;
  for (size_t i = 0; i < written.size(); ++i) {
    if (written[i] == '%' || written[i] == '_') {
      pattern += static_cast<char>(written[i] == '%' ? kAnyText : kAnyCharacter);
    } else {
      i += written[i] == '\\' && i + 1 < written.size();
      pattern += written[i];
    }
  }
  const Terms both{use.arguments[0], text_term(use.context, pattern)};
  if (use.is("like")) return term(boolean, "keeps && is_like($0, 0, size_of($0), $1)", both);
  return term(boolean, "keeps && has_line_like($0, $1, #0, #1)", both,
              {constant<Wide>(use.expression, 1) != 0, constant<Wide>(use.expression, 2) != 0});
}

TermPtr substring(const Use& use, const char* value) {
  return use.gives(value, {static_cast<int64_t>(constant<Wide>(use.expression, 0)),
                           static_cast<int64_t>(constant<Wide>(use.expression, 1))});
}

TermPtr category_name(const Use& use, const char*) {
  std::vector<Text> names;
  for (const Scalar& name : use.expression.constants)
    names.push_back(Text::of(std::get<std::string>(name)));
  use.context.send_strings(names);
  return use.gives("(u64)$0 < #1 ? load_text(#0, $0) : ($s |= kNoCategory, Text{})",
                   {use.context.upload(names.data(), names.size() * sizeof(Text)), names.size()});
}

TermPtr literal_term(const Use& use, const char*) {
  return scalar_term(use.context, use.type().id, use.expression.constants[0]);
}

struct Rule {
  std::string_view function;
  TermPtr (*apply)(const Use&, const char*);
  const char* text = "";
};

constexpr Rule kRules[] = {{"literal", literal_term},
                           {"add", arithmetic, "+"},
                           {"subtract", arithmetic, "-"},
                           {"multiply", arithmetic, "*"},
                           {"divide", arithmetic, "/"},
                           {"bit_and", arithmetic, "&"},
                           {"bit_or", arithmetic, "|"},
                           {"bit_xor", arithmetic, "^"},
                           {"floor_divide", division},
                           {"modulo", division},
                           {"truncate_divide", division},
                           {"remainder", division},
                           {"negate", sign_change},
                           {"abs", sign_change},
                           {"power", plain, "pow((f64)$0, (f64)$1)"},
                           {"sqrt", plain, "sqrt((f64)$0)"},
                           {"floor", plain, "floor((f64)$0)"},
                           {"ceil", plain, "ceil((f64)$0)"},
                           {"round", plain, "rint((f64)$0)"},
                           {"exp", plain, "exp((f64)$0)"},
                           {"log", plain, "log((f64)$0)"},
                           {"equal", comparison, "same($0, $1)"},
                           {"not_equal", comparison, "!same($0, $1)"},
                           {"less", comparison, "precedes($0, $1)"},
                           {"less_equal", comparison, "!precedes($1, $0)"},
                           {"greater", comparison, "precedes($1, $0)"},
                           {"greater_equal", comparison, "!precedes($0, $1)"},
                           {"between", within},
                           {"is_in", membership},
                           {"and", connective, "$0 && $1"},
                           {"or", connective, "$0 || $1"},
                           {"not", plain, "!$0"},
                           {"is_null", nullness},
                           {"choose", choice},
                           {"position", plain, "$r"},
                           {"cast", cast},
                           {"try_cast", cast},
                           {"wrap", plain, "$0"},
                           {"year", part_of_date, "civil_date($0).year"},
                           {"month", part_of_date, "civil_date($0).month"},
                           {"day", part_of_date, "civil_date($0).day"},
                           {"like", pattern_match},
                           {"like_line", pattern_match},
                           {"bytes", plain, "size_of($0)"},
                           {"characters", plain, "count_characters($0)"},
                           {"slice", substring, "slice($0, #0, #1)"},
                           {"decode", category_name}};

}  // namespace

TermPtr as_signed(const TermPtr& value) {
  return value->id == uint64 ? term(int64, "checked_signed($0, $s)", {value})
                             : converted(value, int64);
}

TermPtr Translator::operator()(const ExpressionPtr& expression) {
  if (expression->is_column()) return columns_[expression->column];
  if (const auto known = known_.find(expression); known != known_.end()) return known->second;
  const Rule* rule = std::ranges::find(kRules, expression->function, &Rule::function);
  if (rule == std::end(kRules)) throw Lack("the function {}", expression->function);
  Use use{context_, *expression};
  for (const ExpressionPtr& argument : expression->arguments)
    use.arguments.push_back((*this)(argument));
  return known_[expression] = rule->apply(use, rule->text);
}

Terms Translator::predicates(const ExpressionPtr& predicate) {
  Terms all;
  for (const ExpressionPtr& one : terms_of(predicate)) all.push_back((*this)(one));
  return all;
}

}  // namespace sunward::tables::gpu
