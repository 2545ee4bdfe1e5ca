#include <cmath>

#include "sunward/systems/tables/expressions/kernels.h"

namespace sunward::tables {
namespace {

std::string name_for_users(const Type& type) {
  if (type.id == TypeId::decimal) return fmt::format("decimal({}, {})", type.precision, type.scale);
  if (type.format[0] == 't')
    return type.format[1] == 'd'   ? "date"
           : type.format[1] == 's' ? "datetime"
           : type.format[1] == 'D' ? "duration"
                                   : "time";
  return fmt::format("{}{}",
                     type.is_float()     ? "float"
                     : type.lowest() < 0 ? "int"
                                         : "uint",
                     type.bits());
}

[[noreturn]] void refuse_cast(const Call& call, int64_t row) {
  const Type& from = call.type_of(0);
  std::string text;
  if (from.is_float()) {
    text = fmt::format("{}", call.arguments[0].as<double>()[row]);
  } else {
    const Wide value = call.wide(0)[row];
    text =
        fmt::format("{}{:0{}}", value < 0 ? "-" : "", value < 0 ? -value : value, from.scale + 1);
    if (from.scale > 0) text.insert(text.size() - from.scale, ".");
  }
  throw ValueError(
      "conversion failed: the {} value {} does not fit {}; a cast that is not strict gives null",
      name_for_users(from), text, name_for_users(call.type()));
}

/// `convert(i)` gives a row's value, if it has one. A strict cast throws where another gives null.
template <class Convert>
Vector converted(const Call& call, Convert convert) {
  const Wide lowest = call.type().lowest();
  const Wide highest = call.type().highest();
  uint8_t* valid = filled_mask(true, call.n, call.arena);
  Vector result = call.each<Wide>([&](int64_t i) -> Wide {
    const std::optional<Wide> value = convert(i);
    if (value && *value >= lowest && *value <= highest) return *value;
    if (call.expression.function == "cast" && call.matters(i)) refuse_cast(call, i);
    return valid[i] = 0;
  });
  result.valid = both(result.valid, valid, call.n, call.arena);
  return result;
}

Vector exact_to_exact(const Call& call) {
  const Type& from = call.type_of(0);
  const Type& to = call.type();
  const Vector& input = call.arguments[0];
  const Wide factor = power_of_ten(std::max(to.scale - from.scale, 0));
  const Wide divisor = power_of_ten(std::max(from.scale - to.scale, 0));
  if (from.scale == to.scale && to.lowest() <= from.lowest() && from.highest() <= to.highest())
    return input;
  if (input.lane == Lane::integer && divisor == 1 && factor >> 62 == 0) {
    const auto* values = input.as<int64_t>();
    const Range range = range_of(values, nullptr, call.n);
    if (range.low * factor >= std::max<Wide>(to.lowest(), Range{}.high) &&
        range.high * factor <= std::min<Wide>(to.highest(), Range{}.low))
      return factor == 1 ? input
                         : call.map<int64_t>([=, by = static_cast<int64_t>(factor)](int64_t i) {
                             return values[i] * by;
                           });
  }
  return converted(call, [&, values = call.wide(0)](int64_t i) {
    return to.is_integer() ? values[i] / divisor : scaled_product(values[i], factor, divisor);
  });
}

Vector exact_to_float(const Call& call) {
  const auto divisor = static_cast<double>(power_of_ten(call.type_of(0).scale));
  if (call.type().id == TypeId::float32 &&
      call.type_of(0).is_integer())  // It must round only once.
    return call.each<double>([values = call.wide(0)](int64_t i) {
      const auto narrow = static_cast<int64_t>(values[i]);
      return narrow == values[i] ? static_cast<float>(narrow) : static_cast<float>(values[i]);
    });
  if (call.arguments[0].lane == Lane::wide)
    return rounded_to_type(call, call.each<double>([=, values = call.wide(0)](int64_t i) {
      return static_cast<double>(values[i]) / divisor;
    }));
  const auto* values = call.arguments[0].as<int64_t>();
  if (divisor == 1)
    return rounded_to_type(
        call, call.map<double>([=](int64_t i) { return static_cast<double>(values[i]); }));
  return rounded_to_type(
      call, call.map<double>([=](int64_t i) { return static_cast<double>(values[i]) / divisor; }));
}

Vector float_to_integer(const Call& call) {
  return converted(
      call, [values = call.arguments[0].as<double>()](int64_t i) -> std::optional<Wide> {
        if (std::fabs(values[i]) < 0x1p63) return static_cast<int64_t>(values[i]);
        return std::fabs(values[i]) < 0x1p64 ? std::optional(static_cast<Wide>(values[i]))
                                             : std::nullopt;
      });
}

Vector float_to_float(const Call& call) { return rounded_to_type(call, call.arguments[0]); }
Vector wrap_integers(const Call& call) { return wrapped(call, low_bits(call, 0)); }

Vector boolean_to_number(const Call& call) {
  const auto* values = call.arguments[0].as<uint8_t>();
  if (call.type().is_float()) return call.each<double>([=](int64_t i) { return values[i]; });
  return call.map<int64_t>([=](int64_t i) { return values[i]; });
}

Vector integer_to_text(const Call& call) {
  return call.each<Text>([&, values = call.wide(0)](int64_t i) {
    char digits[48];
    const std::string_view text(digits, fmt::format_to(digits, "{}", values[i]));
    if (text.size() <= Text::kMostInline) return Text::of(text);
    char* kept = call.strings.make<char>(std::ssize(text));
    return Text::of({kept, text.copy(kept, text.size())});
  });
}

bool bind_cast(Expression& e) {
  const Type& from = e.arguments[0]->type;
  const Type& to = e.type;
  if (from.id == TypeId::boolean)
    return use(e, boolean_to_number, 0.1, to.is_integer() || to.is_float());
  if (to.is_float())
    return use(e, from.is_float() ? float_to_float : exact_to_float, 0.2, from.id != TypeId::text);
  if (to.id == TypeId::text) return use(e, integer_to_text, 15, from.is_integer());
  const bool always_fits = from.is_exact() && to.is_exact() && to.scale >= from.scale &&
                           from.highest() <= to.highest() / power_of_ten(to.scale - from.scale) &&
                           (from.lowest() == 0 || to.lowest() < 0);
  e.may_fail |= e.function == "cast" && !always_fits;
  if (from.is_float()) return use(e, float_to_integer, 2, to.is_integer());
  return use(e, exact_to_exact, 0.1, from.is_exact() && to.is_exact());
}

bool bind_wrap(Expression& e) {
  return use(e, wrap_integers, 0.1, e.type.is_integer() && e.arguments[0]->type.is_integer());
}

struct CivilDate {
  int32_t year;
  int32_t month;
  int32_t day;
};

/// Counts in years that start in March, so that a leap day comes last, and from a year long ago, so
/// that no division is of a negative number. It holds for five million years either way.
CivilDate civil_date(int64_t days_since_1970) {
  constexpr uint32_t kDaysInEra = 146097;  // 400 years.
  constexpr uint32_t kErasBack = 14000;
  const uint32_t days = static_cast<uint32_t>(days_since_1970) + 719468 + kErasBack * kDaysInEra;
  const uint32_t of_era = days % kDaysInEra;
  const uint32_t century = (4 * of_era + 3) / kDaysInEra;
  const uint32_t of_century = of_era - century * 36524;
  const uint32_t year = (4 * of_century + 3) / 1461;
  const uint32_t of_year = of_century - 1461 * year / 4;
  const uint32_t month = (5 * of_year + 2) / 153;
  return {static_cast<int32_t>((days / kDaysInEra - kErasBack) * 400 + century * 100 + year +
                               (month >= 10)),
          static_cast<int32_t>(month < 10 ? month + 3 : month - 9),
          static_cast<int32_t>(of_year - (153 * month + 2) / 5 + 1)};
}

Vector date_part(const Call& call) {
  const auto* days = call.arguments[0].as<int64_t>();
  const std::string_view part = call.expression.function;
  const int32_t of_year = part == "year" ? -1 : 0;
  const int32_t of_month = part == "month" ? -1 : 0;
  const int32_t of_day = part == "day" ? -1 : 0;
  Vector result = call.map<int64_t>([=](int64_t i) {
    const CivilDate date = civil_date(days[i]);
    return (date.year & of_year) | (date.month & of_month) | (date.day & of_day);
  });
  // Polars' calendar has the years from -262143 to 262142.
  constexpr Range kCalendar{-96465292, 95026236};
  if (!kCalendar.contains(range_of(days, nullptr, call.n)))
    result.valid =
        both(result.valid,
             call.each<uint8_t>([&](int64_t i) { return kCalendar.contains({days[i], days[i]}); })
                 .as<uint8_t>(),
             call.n, call.arena);
  return result;
}

bool bind_date_part(Expression& e) {
  const Type& days = e.arguments[0]->type;
  return use(e, date_part, 1, days.is_integer() && !days.may_be_wide() && e.type.is_integer());
}

}  // namespace

const int64_t* low_bits(const Call& call, size_t argument) {
  const Vector& values = call.arguments[argument];
  if (values.lane == Lane::integer) return values.as<int64_t>();
  return call.each<int64_t>([&](int64_t i) { return static_cast<int64_t>(values.as<Wide>()[i]); })
      .as<int64_t>();
}

Vector wrapped(const Call& call, const int64_t* values) {
  const Type& type = call.type();
  if (type.id == TypeId::int64) return call.result(values);
  if (type.id == TypeId::uint64)
    return call.each<Wide>([=](int64_t i) { return static_cast<uint64_t>(values[i]); });
  const auto lowest = static_cast<uint64_t>(type.lowest());
  const uint64_t bits = (uint64_t{1} << type.bits()) - 1;
  return call.map<int64_t>([=](int64_t i) { return ((values[i] - lowest) & bits) + lowest; });
}

Vector rounded_to_type(const Call& call, const Vector& values) {
  if (call.type().id == TypeId::float64) return values;
  return call.map<double>(
      [a = values.as<double>()](int64_t i) { return static_cast<float>(a[i]); });
}

std::span<const Function> cast_functions() {
  static constexpr Function kAll[] = {{"cast", 1, bind_cast},       {"try_cast", 1, bind_cast},
                                      {"wrap", 1, bind_wrap},       {"year", 1, bind_date_part},
                                      {"month", 1, bind_date_part}, {"day", 1, bind_date_part}};
  return kAll;
}

}  // namespace sunward::tables
